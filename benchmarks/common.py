"""The models and rows that every contender gets, and timing."""

import os
import time

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

import numpy as np
from sklearn.linear_model import BayesianRidge

COLUMNS = 10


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
