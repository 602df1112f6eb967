"""Speed, memory and scale. `python benchmarks/speed.py [PART...] [--swarm FOLDER]`.

FOLDER has a swarm.toml whose sites have train_data, and a rows.csv; by default one is made from a synthetic table.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from common import COMMAND, closed_form, medians, report, ridge, rows, run_parts, seconds  # isort: skip
import joblib
import numpy as np
import pandas as pd
import psutil
from floor import floor

import peerfuse
from peerfuse.agents.protocol.codec import decode
from peerfuse.agents.protocol.links.link import HEADER, WHOLE
from peerfuse.agents.protocol.messages import Term
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.jobs.predict.errands import predicting
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.launcher.simulate.trial import check_answer
from peerfuse.tables.rows import Rows
from peerfuse.topology.tree import Tree

HERE = Path(__file__).parent


def ridges(count):
    return {f"s{number:03}": ridge(number) for number in range(count)}


def latency(_):
    models, ours = ridges(10), {}
    with floor(10) as bare, peerfuse.LocalSwarm(models, rule="poe") as swarm:
        for count, repeats in ((1, 1000), (10_000, 100)):
            x = rows(count)
            np.testing.assert_allclose(
                [bare(x), swarm.predict(x).prediction], [closed_form(models.values(), x)] * 2, 1e-9
            )
            ms = medians({"floor": lambda x=x: bare(x), "ours": lambda x=x: swarm.predict(x)}, repeats)
            report(f"{count:,} rows: bare sockets", ms["floor"], "ms")
            report(f"{count:,} rows: peerfuse", ms["ours"], f"ms, {ms['ours'] / ms['floor']:.2f} times the floor")
            ours[count] = ms["ours"]
    if (python := HERE.parent / ".venv-flower/bin/python").exists() and "--no-flower" not in sys.argv:
        done = subprocess.run([python, HERE / "flower_peer.py"], capture_output=True, text=True, check=True)
        for count, ms in json.loads(done.stdout.splitlines()[-1]).items():
            report(f"{int(count):,} rows: Flower", ms, f"ms, {ms / ours[int(count)]:.2f} times ours")


def start(_):
    for count in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            for name, model in (models := ridges(count)).items():
                joblib.dump(model, f"{folder}/{name}.joblib")
            Path(folder, "swarm.toml").write_text(
                "".join(f'[agents.{name}]\nmodel = "{name}.joblib"\n' for name in models)
            )
            pd.DataFrame(rows(1)).add_prefix("x").to_csv(f"{folder}/rows.csv", index=False)
            command = [*COMMAND, "predict", "swarm.toml", "rows.csv", "--rule", "poe", "-o", "out.csv"]
            took = seconds(lambda command=command: subprocess.run(command, cwd=folder, capture_output=True, check=True))
            assert pd.read_csv(f"{folder}/out.csv").voters[0] == count
            report(f"{count} agents: from the command to the first answer", took, "s")


def scale(_):
    x, calls = rows(1), {}
    with ExitStack() as stack:
        for count in (10, 100):
            swarm = stack.enter_context(peerfuse.LocalSwarm(models := ridges(count), rule="poe"))
            np.testing.assert_allclose(swarm.predict(x).prediction, closed_form(models.values(), x), 1e-9)
            calls[count] = partial(swarm.predict, x)
        time.sleep(6)  # links that only served the start are closed by now
        warm = medians(calls, 400)
    for count, ms in warm.items():
        report(f"{count} agents: 1 row", ms, f"ms, {ms / warm[10]:.1f} times that of 10")


def footprint(_):
    for count in (10, 100):
        with peerfuse.LocalSwarm(ridges(count), rule="poe") as swarm:
            for _ in range(3000 // count):
                swarm.predict(rows(1))
            agents = [psutil.Process(pid) for pid in swarm.pids.values()]
            report(
                f"{count} agents: memory (PSS) of each", np.mean([a.memory_full_info().pss for a in agents]) / 1e6, "MB"
            )
            time.sleep(6)
            before = busy_seconds(agents)
            time.sleep(10)
            report(f"{count} agents: idle", 10 * (busy_seconds(agents) - before), "% of one core")


def busy_seconds(processes):
    """The scheduler's own count, which unlike the clock ticks doesn't miss short wake-ups."""
    threads = [path for process in processes for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def many_rows(_):
    with peerfuse.LocalSwarm(ridges(10), rule="poe") as swarm:
        agents = [psutil.Process(pid) for pid in swarm.pids.values()]
        calls = {count: partial(swarm.predict, rows(count)) for count in (100_000, 1_000_000)}
        for count, call in calls.items():
            call()
            largest = max(agent.memory_info().rss for agent in agents)
            report(f"the largest agent after {count:,} rows (resident)", largest / 1e6, "MB")
        took = medians(calls, 5, 5)
    for count, ms in took.items():
        report(f"{count:,} rows", ms, f"ms, {ms / took[100_000]:.1f} times that of 100,000")


def masks(folder):
    tables = {
        "ridges": (ridges(10), rows(1000), "poe"),
        "mixed models": (folder / "swarm.toml", pd.read_csv(folder / "rows.csv")[:1000], "auto"),
    }
    for name, (sites, x, rule) in tables.items():
        with (
            peerfuse.LocalSwarm(sites, rule=rule) as plain,
            peerfuse.LocalSwarm(sites, rule=rule, masked=True) as masked,
        ):
            ms = medians({"plain": lambda x=x: plain.predict(x), "masked": lambda x=x: masked.predict(x)}, 100)
            report(f"1,000 rows, {name}: masked", ms["masked"], f"ms, {ms['masked'] / ms['plain']:.2f} times plain")
            apart = (
                np.abs(plain.predict(x).prediction - masked.predict(x).prediction).max()
                / plain.predict(x).prediction.std()
            )
            print(f"  the answers differ by {apart:.0e} of their spread")


def support(folder):
    x = pd.read_csv(folder / "rows.csv")
    with peerfuse.LocalSwarm(folder / "swarm.toml") as swarm:
        ms = medians({rule: lambda rule=rule: swarm.predict(x, rule) for rule in ("auto", "gpoe")}, 30)
        result = swarm.predict(x)
    report(
        f"{len(x):,} rows, rule {result.rule}, {result.iterations} sum",
        ms["auto"],
        f"ms, {ms['auto'] / ms['gpoe']:.2f} times gpoe",
    )


def simulated(_):
    x = np.array([-1.0])
    for count in (10, 100, 1000):
        sim, job = line_swarm(count, 0), PredictOptions(rows=Rows.of(x[:, None]), rule="poe")
        for name in sim.roster.agents:
            sim.start(name)
        sim.run(1.9)
        sim.ask(PREDICT, job)
        sim.run(0.5)
        frames = []
        sim.on_frame = lambda _, __, frame, frames=frames: frames.append(frame)
        answer = sim.ask(PREDICT, job)
        sim.run(0.5)
        assert len(check_answer(predicting(x, "poe"), answer, sim.roster)[0]) == count
        sent = sum(isinstance(decode(f[HEADER.size :]), Term) for f in frames if HEADER.unpack_from(f)[2] == WHOLE)
        tree = Tree(answer.report.root, answer.report.edges)
        report(f"{count:,} simulated agents: one sum", sent, f"messages, on a tree of diameter {tree.diameter}")


if __name__ == "__main__":
    parts = [latency, start, scale, footprint, many_rows, masks, support, simulated]
    run_parts(__doc__, parts, need_sites=[masks, support], flags=["--no-flower"])
