"""The checks of `chaos`, on answers from swarms in memory: right ones pass, and planted faults don't."""

import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import OnlyDensity, gaussians
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from peerfuse import Site
from peerfuse.agents.config.roster import Peer, Roster
from peerfuse.agents.simulation.in_memory import InMemorySwarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.rules import adaptive, distance, poe
from peerfuse.fusion.survey import knee
from peerfuse.fusion.tasks import Classification, Regression
from peerfuse.fusion.tasks import holdout_terms as adapting
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.launcher.chaos.check import FromModels, judge_answer
from peerfuse.tables.rows import Rows

RULES = ["poe", "gpoe", "mean", "support", "adaptive"]


def table(seed, count, centre=0.0):
    """With gaps, a constant, and a text that has gaps too."""
    draws = np.random.default_rng(seed)
    x = pd.DataFrame({"a": draws.normal(centre, 1, count), "b": draws.normal(size=count).round(1), "same": 7.0})
    x["town"] = draws.choice(["north", "south", f"only {seed}"], count).astype(object)
    y = x.a + np.sin(2 * x.b) + (x.town == "north") + draws.normal(0, 0.4, count)
    x.loc[draws.random(count) < 0.1, "b"] = np.nan
    x.loc[draws.random(count) < 0.1, "town"] = np.nan
    return x, y.to_numpy()


@cache
def sites(task, train=True, holdouts=4, fill=None):
    loaded = {}
    for number in range(4):
        x, y = table(number, 750 if number == 0 else 200, centre=number / 2)
        if task == "classes":  # the last site lacks one, and the first two weight theirs
            y = np.array(["low", "mid", "high"])[np.digitize(y, [-0.5, 0.5]).clip(number // 3)]
            model = LogisticRegression(solver="newton-cg", class_weight={"high": 0.02} if number < 2 else None)
        else:
            model = BayesianRidge() if task == "mixed" and number % 2 else Ridge()

        columns = (SimpleImputer(), ["a", "b", "same"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
        model = make_pipeline(make_column_transformer(*columns), model).fit(x[100:], y[100:])
        if fill:
            x.loc[150, "a"] = fill
        data = {"train_data": (x[100:], y[100:])} if train else {}
        if number < holdouts:
            data["holdout_data"] = x[:100], y[:100]
        loaded[f"site{number}"] = load_site(f"site{number}", Site(model, **data))
    return loaded


ROWS = Rows.of(table(9, 30, centre=1)[0])


def verdict(loaded, rule, rows=ROWS, **settings):
    for site in loaded.values():
        site.cache.clear()
    roster = Roster({name: Peer("nowhere:1", name) for name in loaded}, quorum=2, **settings)
    swarm = InMemorySwarm(loaded, 2, roster.masked, target_range=roster.target_range, seed=1)
    reply = swarm.ask(PREDICT, PredictOptions(rows=rows, rule=rule)), SimpleNamespace(members=list(loaded))
    return tuple(judge_answer(FromModels(loaded, roster, [rows]), roster, 0, [reply]))


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("task", "holdouts", "settings"),
    [
        ("mixed", 4, {}),
        ("mixed", 4, {"masked": True, "target_range": (0.0, 2.0)}),
        ("mixed", 2, {}),
        ("points", 0, {}),
        ("classes", 4, {}),
        ("classes", 2, {"masked": True}),
    ],
    ids=str,
)
def test_a_right_answer_meets_the_definition(task, holdouts, settings, rule):
    assert verdict(sites(task, holdouts=holdouts), rule, **settings) == (True, "definition")


@pytest.mark.parametrize("task", ["mixed", "classes"])
def test_so_does_adaptive_without_distances(task):
    assert verdict(sites(task, train=False), "adaptive") == (True, "definition")


def test_what_is_out_of_reach_gets_the_other_check_and_says_so():
    assert verdict(sites("mixed"), "robust") == (True, "in_memory")
    assert verdict(sites("classes"), "robust") == (True, "in_memory")
    assert verdict(sites("mixed", fill=999999), "support") == (True, "in_memory")

    densities = {name: load_site(name, Site(model)) for name, model in gaussians(3, OnlyDensity).items()}
    assert verdict(densities, "gpoe", Rows.of(np.ones((2, 2)))) == (True, "in_memory")


@pytest.mark.parametrize(
    ("task", "rule", "module", "name", "value"),
    [
        ("mixed", "support", Regression, "distance_exponent", 3.9),
        ("classes", "support", Classification, "distance_exponent", 4.0),
        ("mixed", "support", distance, "UNEQUAL_TEXTS", 1.0),
        ("mixed", "adaptive", adaptive, "GENTLE_EXPONENT", 2.0),
        ("mixed", "adaptive", knee, "PAIRED_ROWS", 499),
        ("mixed", "adaptive", adapting, "WINDOW", 0.13),
        ("classes", "adaptive", adapting, "BIASED", 400.0),
        ("classes", "poe", poe, "PROBABILITY_FLOOR", 1e-2),
    ],
)
def test_a_fault_planted_in_the_fusion_code_is_caught(task, rule, module, name, value, monkeypatch):
    monkeypatch.setattr(module, name, value)
    assert verdict(sites(task), rule) == (False, "definition")


class Says:
    def __init__(self, number):
        self.number = number

    def predict(self, rows, return_std=False):
        return np.full(len(rows), self.number), np.ones(len(rows))


@pytest.mark.slow
def test_a_count_of_unequal_texts_that_wraps_at_256_is_caught(monkeypatch):
    def texts(seed):
        words = np.random.default_rng(seed).choice(list("abcdefgh"), (12, 292))  # about 256 of two rows' differ
        return pd.DataFrame(words, dtype=object).add_prefix("column")

    wide = {name: load_site(name, Site(Says(n), train_data=(texts(n), np.arange(12.0)))) for n, name in enumerate("ab")}
    assert verdict(wide, "support", Rows.of(texts(2))) == (True, "definition")

    in_bytes = SimpleNamespace(**vars(np) | {"min_scalar_type": lambda _: np.uint8})
    monkeypatch.setattr(distance, "np", in_bytes)
    assert verdict(wide, "support", Rows.of(texts(2))) == (False, "definition")


def test_the_oracle_imports_none_of_the_fusion_code():
    code = """
import sys, peerfuse
before = set(sys.modules)
import peerfuse.agents.simulation.oracle.rules
print([name for name in set(sys.modules) - before if name.startswith("peerfuse.fusion")])
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == "[]"
