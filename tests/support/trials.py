"""A made-up trial at four sites, and studies of it with no process or socket."""

import shutil
import subprocess
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import Site, load_site
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.survey.job import SURVEY
from peerfuse.jobs.study.ask import open_study

SITES = ["east", "north", "south", "west"]


@cache
def _trial(rows, seed):
    draws = np.random.default_rng(seed)
    site = draws.integers(len(SITES), size=rows)
    frame = pd.DataFrame(
        {
            "site": np.array(SITES)[site],
            "age": draws.normal(60 + 3 * site, 10).round(1),
            "sex": draws.choice(["F", "M"], rows),
            "stage": draws.choice(["I", "II", "III"], rows),
            "dose": draws.uniform(1, 9, rows),
            "w": draws.uniform(0.5, 3, rows),
            "lab": np.where(draws.random(rows) < 0.1, np.nan, draws.lognormal(0, 0.5, rows)),
        }
    )
    frame.loc[(frame.site == "west") & (frame.stage == "I"), "stage"] = "II"  # one site lacks the reference level
    frame["arm"] = np.where(draws.random(rows) < 1 / (1 + np.exp((64 - frame.age) / 15)), "drug", "control")
    score = 0.03 * (frame.age - 60) - 0.5 * (frame.arm == "drug") + 0.4 * (frame.stage == "III") + 0.5 * site - 1
    frame["y"] = 100 + 10 * score + draws.normal(0, 8, rows)
    frame["died"] = (draws.random(rows) < 1 / (1 + np.exp(-score))).astype(int)
    frame["visits"] = draws.poisson(frame.dose * np.exp(score))

    ends, censorings = draws.exponential(20 * np.exp(-score)), draws.uniform(0, 60, rows)
    frame["exact"] = np.minimum(ends, censorings)
    frame["time"] = np.ceil(frame.exact)  # with many ties
    frame["event"] = (ends <= censorings).astype(int)
    frame["entry"] = np.floor(frame.time * draws.uniform(0, 0.8, rows)) + 0.5
    frame["cause"] = frame.event * draws.integers(1, 3, rows)
    return frame


def trial(rows=600, seed=0):
    return _trial(rows, seed).copy()


def by_site(frame, column="site"):
    return {str(name): own.drop(columns=column).reset_index(drop=True) for name, own in frame.groupby(column)}


class Unsurveyed(InMemorySwarm):
    """A survey costs as much as ten fits, and a study needs only its `min_count`."""

    def ask(self, job, options, opener=None):
        if job is SURVEY:
            return SimpleNamespace(facts=Facts(min_count=max(site.min_count for site in self.sites.values())))
        return super().ask(job, options, opener)


class Sites:
    """Stands in for a session. `settings` are every site's."""

    def __init__(self, tables, target=None, swarm=Unsurveyed, **settings):
        tables = by_site(tables) if isinstance(tables, pd.DataFrame) else tables
        sites = {name: load_site(name, Site(None, train_data=own, **settings), target) for name, own in tables.items()}
        self.swarm, self.connection = swarm(sites, masked=True), self
        self.outcomes = []

    def ask(self, job, options, route):
        self.outcomes.append(self.swarm.ask(job, options))
        return self.outcomes[-1], SimpleNamespace(missing={})

    def study(self, file=None, *, where=None, derive=None):
        return open_study(self, file, where, derive)


def assert_same_fit(fit, expected, tolerance=1e-7):
    """Of the terms that `fit` has."""
    terms = fit.params.index
    np.testing.assert_allclose(fit.params, expected.params[terms], tolerance, tolerance / 100)
    np.testing.assert_allclose(fit.bse, expected.bse[terms], tolerance)


def in_r(script, frame, library):
    """The numbers that the script's last expression gives, with the table as `d`. Without R, the test is skipped."""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    program = f"""if (!requireNamespace("{library}", quietly=TRUE)) quit(status=9); suppressMessages(library({library}))
        d <- read.csv(file("stdin")); cat(format(unlist(local({{ {script} }})), digits=15))"""
    done = subprocess.run(["Rscript", "-e", program], input=frame.to_csv(), capture_output=True, text=True)
    if done.returncode == 9:
        pytest.skip(f"R lacks {library}")
    assert done.returncode == 0, done.stderr
    return np.array(done.stdout.split(), float)
