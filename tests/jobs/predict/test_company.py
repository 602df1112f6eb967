"""A row's answer alone is its answer in any company."""

import time

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from peerfuse import InputError, LocalSwarm, NoQuorum, Site
from peerfuse.experts.site import load_site
from peerfuse.experts.vote import ModelFailure
from peerfuse.tables.rows import Rows

CELLS = {
    "dose": [0.5, 2, 7.25, np.nan, np.inf, -1, "3", "1,5", "1,234", "lots"],
    "ward": ["red", "blue", "RED ", "green", None, 7],
    "town": ["Ely", "York", "Hull", None],
    "seen": ["2024-03-25", "25/03/2024", "03/25/2024", "03/04/2024", "2024-03-04 10:00", "2024-03-04T10+02:00"],
}
CELLS["seen"] += ["2024-03-04 10:00 UTC", "2024-03-04T10:00:00-05:00", None, "soon"]


class Fussy:
    """It takes a gap in the dose, and no negative one. Nothing says what its columns hold."""

    feature_names_in_ = ("dose", "seen")

    def predict(self, rows):
        if (rows.dose < 0).any():
            raise ValueError("a dose can't be negative")
        return (rows.dose * 2).astype(float).fillna(0) + rows.seen.dt.hour + rows.seen.dt.month


def sites():
    draws = np.random.default_rng(0)
    own = pd.DataFrame(
        {"dose": draws.uniform(0, 9, 40), "ward": ["red", "blue"] * 20, "town": ["Ely"] * 20 + ["York"] * 20}
    )
    steps = (SimpleImputer(), ["dose"]), (OneHotEncoder(), ["ward"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    model = make_pipeline(make_column_transformer(*steps), Ridge()).fit(own, own.dose + (own.ward == "red"))
    typed = {"dose": "number", "seen": "datetime"}
    return {"pipeline": Site(model), "typed": Site(Fussy(), types=typed), "open": Site(Fussy())}


def drawn(seed, count):
    draws = np.random.default_rng(seed)
    return [{name: cells[draws.integers(len(cells))] for name, cells in CELLS.items()} for _ in range(count)]


@pytest.mark.parametrize("name", ["pipeline", "typed", "open"])
def test_a_site_votes_on_a_row_as_it_does_alone(name):
    expert, rows = load_site(name, sites()[name]).expert, drawn(1, 30)

    def said(some):
        try:
            vote = expert.vote(Rows.of(some))
        except ModelFailure:
            return [np.nan] * len(some)
        return np.where(vote.ok, vote.values[:, 0], np.nan)

    together = said(rows)
    np.testing.assert_allclose(together, [said([row])[0] for row in rows])
    assert 0 < np.isnan(together).sum() < len(rows)


@pytest.mark.parametrize("masked", [False, True])
def test_a_swarm_answers_a_row_as_it_does_alone(masked):
    swarm = InMemory({name: sites()["typed"] for name in "abc"} | {"d": sites()["pipeline"]}, masked=masked)
    rows = drawn(2, 16)

    def said(some):
        try:
            return swarm.predict(some, rule="mean")["mean"]
        except NoQuorum:
            return [np.nan] * len(some)

    together = said(rows)
    np.testing.assert_allclose(together, [said([row])[0] for row in rows])
    assert 0 < np.isnan(together).sum() < len(rows)


def test_a_model_that_takes_no_gap_is_not_asked_about_each_row_that_has_one():
    class Strict:
        calls = 0

        def predict(self, rows):
            self.calls += 1
            return np.asarray_chkfinite(rows).sum(axis=1)

    rows = np.where(np.arange(600).reshape(300, 2) % 7 == 0, np.nan, 1.0)
    vote = load_site("a", Site(model := Strict())).expert.vote(Rows.of(rows))
    assert vote.ok.tolist() == (~np.isnan(rows).any(axis=1)).tolist()
    assert model.calls <= 10


def test_each_record_may_spell_its_keys_in_its_own_way():
    assert Rows.of([{"heart_rate": 70}, {"Heart Rate": 80}]).frame().to_dict("list") == {"heart_rate": [70, 80]}
    assert Rows.of([{"t": 1, "T": 2}]).names == ("t", "T")
    with pytest.raises(InputError, match="spell each key one way"):
        Rows.of([{"t": 1, "T": 2}, {"T": 3}])


class SlowToRefuse:
    """A search for its bad row takes five calls or more, which is longer than the test's `within`."""

    def predict(self, rows):
        time.sleep(0.25)
        if (np.asarray(rows) < 0).any():
            raise ValueError("a dose can't be negative")
        return np.asarray(rows)[:, 0]


@pytest.mark.slow
def test_under_within_a_bad_row_costs_no_other_its_answer():
    doses = np.array([1, 2, 3, -1, 5, 6, 7, 8], float)
    with LocalSwarm({"a": SlowToRefuse()}) as swarm:
        said = swarm.predict(doses[:, None], within=1).prediction
    np.testing.assert_allclose(said, np.where(doses < 0, np.nan, doses))
