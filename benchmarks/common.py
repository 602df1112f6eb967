"""The models and rows that every contender gets, and timing."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

import numpy as np
from sklearn.linear_model import BayesianRidge

COLUMNS = 10
COMMAND = [sys.executable, "-P", "-m", "peerfuse"]


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, COLUMNS))


def ridge(number):
    x = rows(100, 1 + number)
    return BayesianRidge().fit(x, x.sum(axis=1) + np.random.default_rng(number).normal(size=100))


def terms(model, x):
    mean, std = model.predict(x, return_std=True)
    precision = 1 / (std * std)
    return np.array([precision, precision * mean])


def closed_form(models, x):
    precision, weighted = sum(terms(model, x) for model in models)
    return weighted / precision


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def medians(calls, repeats, turns=10):
    """Milliseconds for each call. They take turns, so that a slow spell of the machine hits all alike."""
    times = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            call()
            times[name] += [seconds(call) for _ in range(max(1, repeats // turns))]
    return {name: 1e3 * float(np.median(own)) for name, own in times.items()}


def report(what, value, unit=""):
    print(f"{what:<68}{value:>10,.{0 if value >= 100 else 2}f} {unit}", flush=True)


def run_parts(description, parts, need_sites, flags=()):
    """Those named on the command line, or all. Each is given the folder of a local swarm whose sites have rows."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=", ".join(by_name))
    parser.add_argument("--swarm", type=Path)
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()

    chosen = [by_name[name] for name in args.parts] or parts
    with tempfile.TemporaryDirectory() as scratch:
        if not args.swarm and set(need_sites) & set(chosen):
            x = rows(10_000)
            header = ",".join([*(f"x{column}" for column in range(COLUMNS)), "y"])
            np.savetxt(f"{scratch}/t.csv", np.c_[x, np.sin(x).sum(axis=1)], delimiter=",", header=header, comments="")
            split = [*COMMAND, "split", "t.csv", "--target", "y", "--sites", "10", "-o", "swarm"]
            subprocess.run(split, cwd=scratch, capture_output=True, check=True)
        for part in chosen:
            part(args.swarm or Path(scratch, "swarm"))
