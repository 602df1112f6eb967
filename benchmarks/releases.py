"""Today's code beside earlier commits. `python benchmarks/releases.py COMMIT... [--agents 100] [--busy 4]`.

Each runs a swarm of ridges in its own process. They take turns, so that a slow spell of the machine hits all alike.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from common import closed_form, report, ridge, rows, seconds  # isort: skip
import numpy as np

ROOT = Path(__file__).parent.parent
SPIN = "import time; end = time.time() + 1200\nwhile time.time() < end: pass"  # it ends by itself, if this can't end it
WARM_SECONDS = 4


def measure(agents):
    """In the process of one version, by its public names alone."""
    from peerfuse import LocalSwarm

    models, x = {f"s{number:03}": ridge(number) for number in range(agents)}, rows(1)
    began = time.perf_counter()
    with LocalSwarm(models, rule="poe") as swarm:
        result = swarm.predict(x)
        first = time.perf_counter() - began
        np.testing.assert_allclose(result.prediction, closed_form(models.values(), x), 1e-9)

        took, results, end = [], [], time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < end or len(took) < 20:
            took.append(seconds(lambda: results.append(swarm.predict(x))))
    trees = {frozenset(map(frozenset, result.tree.edges)) for result in results}
    print(json.dumps({"first": first, "warm": 1e3 * np.median(took), "trees": len(trees)}))


def lay_out(commit, folder):
    """As the package is installed: `api` is its top, and the other folders lie inside that."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "source", filter="data")
    package = (folder / "source/api").rename(folder / "peerfuse")
    for marker in folder.glob("source/*/__init__.py"):
        marker.parent.rename(package / marker.parent.name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=True)
    return folder


def compare(commits, agents, busy, turns):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        paths = {"today": ""} | {commit: lay_out(commit, scratch / commit) for commit in commits}
        for _ in range(busy):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN])).kill)

        runs = {version: [] for version in paths}
        for _ in range(turns):
            for version, path in paths.items():
                command = [sys.executable, __file__, "--measure", "--agents", str(agents)]
                said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(path)})
                runs[version].append(json.loads(said))

    for version, own in runs.items():
        for key, what, unit in (("first", "from the start to a first answer", "s"), ("warm", "a warm row", "ms")):
            figures = [run[key] for run in own]
            spread = f"{min(figures):.1f} to {max(figures):.1f}"
            report(f"{version}, {agents} agents: {what}", np.median(figures), f"{unit} ({spread})")
        report(f"{version}, {agents} agents: the most trees in one run", max(run["trees"] for run in own))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*")
    parser.add_argument("--agents", type=int, default=100)
    parser.add_argument("--busy", type=int, default=0, help="processes that keep a core busy meanwhile")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.agents)
    else:
        compare(args.commits, args.agents, args.busy, args.turns)
