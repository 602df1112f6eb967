"""Rows far outside every site's data."""

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from sklearn.linear_model import Ridge

from peerfuse import Site
from peerfuse.fusion.runtime import sums
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.jobs.predict.share import divide
from peerfuse.tables.rows import Rows


def weather(count, seed):
    """With a long tail, a rare flag and a constant, none of which may pass for drift."""
    draws = np.random.default_rng(seed)
    columns = {"pressure": draws.normal(1013, 6, count), "rain": draws.lognormal(0, 1.5, count)}
    return pd.DataFrame(columns | {"hail": draws.random(count) < 0.02, "height": 0.1}).astype(float)


def swarm_of(masked=False, holds="train_data", **settings):
    sites = {}
    for seed, name in enumerate("abc"):
        x = weather(300, seed)
        y = x.pressure + np.random.default_rng(seed).normal(size=len(x))
        sites[name] = Site(Gapless().fit(x, y), **{holds: (x, y)}, **settings)
    return InMemory(sites, masked=masked)


class Gapless(Ridge):
    def predict(self, rows):
        return super().predict(rows.fillna(0))


def flags(swarm, rows):
    by_column = swarm.predict(rows)["unfamiliar"]
    return by_column, np.logical_or.reduce([np.zeros(len(rows), bool), *by_column.values()])


@pytest.fixture(scope="module")
def swarm():
    return swarm_of(na_values={"pressure": [-1]})


@pytest.mark.parametrize("masked, holds", [(False, "holdout_data"), (True, "train_data")])
def test_another_unit_is_flagged_and_ordinary_rows_seldom_are(masked, holds):
    swarm, rows = swarm_of(masked, holds), weather(2000, 9)
    assert flags(swarm, rows)[1].mean() <= 0.02
    by_column, _ = flags(swarm, rows.assign(pressure=rows.pressure / 10))
    assert by_column["pressure"].all()


def test_the_ranges_are_those_of_the_pooled_rows(swarm):
    pooled = pd.concat([weather(300, seed) for seed in range(3)]).rain
    z = (pooled - pooled.mean()) / pooled.std(ddof=0)
    reach = ((z**4).mean() * 3 / 0.02) ** 0.25
    (rain,) = [each for each in swarm.facts.familiar if each.column == "rain"]
    assert rain.high == pytest.approx(pooled.mean() + reach * pooled.std(ddof=0))


def test_gaps_and_a_constant_that_moves_are_not_far_out(swarm):
    rows = pd.DataFrame({"pressure": [np.nan, -1, 1010, -2], "rain": 1, "hail": 0, "height": [0.1, 0.1, 0.2, 0.1]})
    assert flags(swarm, rows)[1].tolist() == [False, False, False, True]


def test_it_takes_no_further_sum(swarm, monkeypatch):
    encode, shapes = sums.encode, []
    monkeypatch.setattr(sums, "encode", lambda values, *rest, **how: shapes.append(1) or encode(values, *rest, **how))
    swarm.predict(weather(5, 9).assign(pressure=101), rule="gpoe")
    with_ranges = len(shapes)
    monkeypatch.setattr(swarm, "facts", swarm.facts.model_copy(update={"familiar": ()}))
    swarm.predict(weather(5, 9).assign(pressure=101), rule="gpoe")
    assert len(shapes) == 2 * with_ranges > 0


def test_jobs_that_share_an_attempt_each_keep_their_own_flags(swarm):
    rows = weather(3, 9).assign(pressure=[1010, 1010, 101], rain=1, hail=0)
    near, far = divide(swarm.ask(PREDICT, PredictOptions(rows=Rows.of(rows))), [1, 2], ())
    assert near.unfamiliar == {}
    assert far.unfamiliar["pressure"].tolist() == [False, True]
