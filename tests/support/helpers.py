"""Black boxes with known answers, and ways to run things as a user would."""

import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy import stats
from warm import run_command

from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import Site, load_site
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Cigar, PredictOptions
from peerfuse.tables.rows import Rows

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests/released/formats"
COMMAND = [sys.executable, "-P", "-m", "peerfuse"]


class Gaussian:
    def __init__(self, number, unit=1.0):
        self.slope, self.offset, self.spread = np.random.default_rng(number).uniform([-2, -3, 0.5], [2, 3, 2]) * unit

    def predict(self, rows, return_std=False):
        x = np.asarray(rows)[:, 0].astype(float)
        mean = self.slope * x + self.offset
        return (mean, self.spread * (1 + x**2 / 10)) if return_std else mean


class OnlyDensity:
    """A Gaussian that shows nothing but its log-density and a range."""

    def __init__(self, number, unit=1.0):
        self._inner, self.y_range = Gaussian(number, unit), (-30 * unit, 30 * unit)

    def log_density(self, rows, y):
        return stats.norm.logpdf(y, *self._inner.predict(rows, return_std=True))


class Mean:
    def predict(self, rows):
        return np.mean(rows, axis=1)


def gaussians(count, kind=Gaussian, **options):
    return {f"s{number:02}": kind(number, **options) for number in range(count)}


def product(models, x):
    """Eq. 1 in closed form."""
    means, stds = np.array([model.predict(x, return_std=True) for model in models]).transpose(1, 0, 2)
    precision = (stds**-2.0).sum(axis=0)
    return (means / stds**2).sum(axis=0) / precision, precision**-0.5


def some_rows(count=5, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 2))


def regression_table(count, seed=0):
    draws = np.random.default_rng(seed)
    frame = pd.DataFrame(draws.uniform(-3, 3, (count, 3)), columns=["a", "b", "c"])
    return frame.assign(y=3 * np.sin(frame.a) + frame.b**2 / 2 + frame.c + 0.3 * draws.normal(size=count))


class InMemory(InMemorySwarm):
    """Takes sites as LocalSwarm does."""

    def __init__(self, sites, target=None, **settings):
        given = {name: site if isinstance(site, Site) else Site(site) for name, site in sites.items()}
        super().__init__({name: load_site(name, site, target) for name, site in given.items()}, **settings)

    def predict(self, rows, solver="auto", **options):
        """The outcome's fields, and those of its predictions, by name."""
        cigar = Cigar() if solver == "cigar" else None
        fusion = self.ask(PREDICT, PredictOptions(rows=Rows.of(rows), cigar=cigar, **options))
        return dict(fusion) | vars(fusion.said)


def cli(*args, code=0, **options):
    done = run_command(list(map(str, args)), **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


_held = []


def free_port():
    """Stays bound, though not listening, so that no other test's connection is given it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _held.append(holder) if sys.platform == "linux" else holder.close()
    return port


def with_test_modules():
    return os.environ | {"PYTHONPATH": str(ROOT / "tests/support"), "OMP_NUM_THREADS": "1"}
