"""Many askers, slow sites, wide-area links, large files and a busy machine. `python benchmarks/load.py [PART...]`.

With `--swarm FOLDER`, the sites and rows.csv come from there; by default they are made from a synthetic table.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from common import COMMAND, report, ridge, rows, run_parts, seconds  # isort: skip
import joblib
import numpy as np
import pandas as pd
import psutil
from wide_area import BYTES_PER_SECOND, ROUND_TRIP, wide_area

import peerfuse
from peerfuse.async_swarm import AsyncSwarm


class Slow:
    def __init__(self, call_seconds):
        self.call_seconds = call_seconds

    def predict(self, x, return_std=False):
        time.sleep(self.call_seconds)
        return np.asarray(x)[:, 0], np.ones(len(x))


def askers(_):
    with peerfuse.LocalSwarm({name: Slow(0.02) for name in "abcde"}) as swarm:

        def ask(number):
            assert swarm.predict([[float(number)]]).prediction[0] == number

        def a_second(threads, calls):
            with ThreadPoolExecutor(threads) as pool:
                return calls / seconds(lambda: list(pool.map(ask, range(calls))))

        ask(0)
        one, many = a_second(1, 100), a_second(64, 4000)
        report("models of 20 ms: 1 thread", one, "rows a second")
        report("models of 20 ms: 64 threads", many, f"rows a second, {many / one:.1f} times that of one")

        async def all_at_once():
            before = psutil.Process().num_fds(), threading.active_count()
            waiting = AsyncSwarm(swarm)
            results = await asyncio.gather(*(waiting.predict([[float(number)]]) for number in range(1000)))
            assert [result.prediction[0] for result in results] == list(range(1000))
            assert (psutil.Process().num_fds(), threading.active_count()) == before

        report(
            "1,000 async callers, with no new thread or descriptor", seconds(lambda: asyncio.run(all_at_once())), "s"
        )


def within(_):
    with peerfuse.LocalSwarm({name: Slow(2 if name == "a" else 0) for name in "abcde"}) as swarm:

        def ask():
            assert list(swarm.predict([[1.0]], within=0.2).missing) == ["a"]

        ask()
        report("one site of five takes 2 s: within=0.2, the worst of 20", max(seconds(ask) for _ in range(20)), "s")


def far_apart(folder):
    table = pd.read_csv(folder / "rows.csv")
    row, many = table[:1], table.sample(100_000, replace=True, random_state=0)

    def round_trips(call):
        return seconds(call) / ROUND_TRIP

    def beside(swarm, work):
        with ThreadPoolExecutor(1) as pool:
            job, took = pool.submit(work), []
            while not job.done():
                took.append(round_trips(lambda: swarm.predict(row)))
            job.result()
        return np.quantile(took, 0.9)

    with wide_area(folder) as connect, connect() as swarm:
        report("100 ms, 10 Mbit/s: a first answer", round_trips(lambda: swarm.predict(row)), "round trips")
        for via in [None, *swarm.status()["up"]]:
            warm = np.median([round_trips(lambda via=via: swarm.predict(row, via=via)) for _ in range(9)])
            report(f"a warm row, through {via or 'any agent'}", warm, "round trips")
        bytes_alone = many.to_numpy(float).nbytes / BYTES_PER_SECOND
        took = seconds(lambda: swarm.predict(many))
        report("100,000 rows", took, f"s, {took / bytes_alone:.2f} times what their bytes need")
        report("beside those, nine rows in ten", beside(swarm, lambda: swarm.predict(many)), "round trips")
        report("beside distill, nine rows in ten", beside(swarm, lambda: swarm.distill(table)), "round trips")


def large_files(_):
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(ridge(0), f"{folder}/model.joblib")
        Path(folder, "swarm.toml").write_text('[agents.a]\nmodel = "model.joblib"\n')
        header, block = pd.DataFrame(rows(10_000)).add_prefix("x").round(5).to_csv(index=False).split("\n", 1)
        peaks = {}
        for count in (500_000, 5_000_000):
            with open(f"{folder}/rows.csv", "w") as file:
                file.writelines([header + "\n", *[block] * (count // 10_000)])
            command = [*COMMAND, "predict", "swarm.toml", "rows.csv", "-o", "out.parquet"]
            _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL).pid, 0)
            assert status == 0
            peaks[count] = usage.ru_maxrss / 1e3
            report(
                f"{count:,} rows from CSV: the asker's peak", peaks[count], f"MB, {peaks[count] / peaks[500_000]:.2f}"
            )


def partitions(folder):
    import dask.dataframe
    from dask.distributed import Client

    table = pd.read_csv(folder / "rows.csv").sample(40_000, replace=True, random_state=0, ignore_index=True)
    with peerfuse.LocalSwarm(folder / "swarm.toml") as swarm, Client(n_workers=2, dashboard_address=None):
        estimator = swarm.as_estimator()
        scored = dask.dataframe.from_pandas(table, npartitions=8).map_partitions(
            lambda part: pd.Series(estimator.predict(part), part.index), meta=(None, float)
        )
        began, by_workers = time.monotonic(), scored.compute()
        report("40,000 rows in 8 partitions, by two Dask workers", time.monotonic() - began, "s")
        np.testing.assert_allclose(by_workers, swarm.predict(table).prediction, 1e-9)


def starved(folder):
    """The busy processes end by themselves if this one doesn't end them."""
    spin = "import time; end = time.time() + 600\nwhile time.time() < end: pass"
    with peerfuse.LocalSwarm(folder / "swarm.toml", deadline=500) as swarm, ExitStack() as stack:
        for _ in range(20):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)
        for name, work in {"distill": swarm.distill, "ensemble": swarm.ensemble}.items():
            began, missing = time.monotonic(), work().missing
            given_up = [site for site, why in missing.items() if "no answer" in why or "link" in why]
            report(f"beside 20 busy processes: {name}", time.monotonic() - began, f"s, {len(given_up)} sites given up")


if __name__ == "__main__":
    run_parts(__doc__, [askers, within, far_apart, large_files, partitions, starved], [far_apart, partitions, starved])
