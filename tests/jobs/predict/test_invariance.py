"""Shifting or rescaling the target or a column, or permuting columns, rows or sites, changes no answer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import InMemory
from scipy.special import expit

from peerfuse import Site
from peerfuse.fusion.rules.table import RULES

COLUMNS = ["a", "b", "c"]
SITES = 4
SEEDS = 2


@dataclass(frozen=True)
class View:
    """The same world, in other units and another order."""

    x_unit: np.ndarray
    x_zero: np.ndarray
    y_unit: float = 1.0
    y_zero: float = 0.0
    order_seed: int | None = None

    @classmethod
    def drawn(cls, seed, largest_power):
        """Offsets of up to 1e8 spreads leave about eight digits of each value."""
        draws = np.random.default_rng(seed)
        units = draws.choice([-1, 1], 4) * 10 ** draws.uniform(-largest_power, largest_power, 4)
        zeros = units * draws.choice([-1, 0, 1], 4) * 10 ** draws.uniform(0, 8, 4)
        return cls(units[:3], zeros[:3], abs(units[3]), zeros[3], seed)

    def order(self, count):
        if self.order_seed is None:
            return np.arange(count)
        return np.random.default_rng(self.order_seed).permutation(count)

    def table(self, x, y=None):
        frame = pd.DataFrame(x * self.x_unit + self.x_zero, columns=COLUMNS)
        if y is not None:
            frame["y"] = y if y.dtype.kind == "U" else y * self.y_unit + self.y_zero
        return frame.iloc[self.order(len(frame)), self.order(frame.shape[1])]


AS_IT_IS = View(np.ones(3), np.zeros(3))


class Model:
    def __init__(self, view, number):
        self.view, self.slopes = view, np.random.default_rng(number).normal(1, 0.2, 3)
        self.feature_names_in_ = np.array(COLUMNS)[np.roll(view.order(3), number)]

    def score(self, rows):
        return (rows[COLUMNS].to_numpy() - self.view.x_zero) / self.view.x_unit @ self.slopes


class Point(Model):
    def predict(self, rows):
        return self.score(rows) * self.view.y_unit + self.view.y_zero


class Gaussian(Point):
    def predict(self, rows, return_std=False):
        return super().predict(rows), (1 + self.score(rows) ** 2 / 20) * self.view.y_unit


class Density(Point):
    def log_density(self, rows, y):
        return -2.5 * np.log1p(((y - self.predict(rows)) / self.view.y_unit) ** 2 / 4)


class Classifier(Model):
    classes_ = ("high", "low")

    def predict_proba(self, rows):
        high = expit(self.score(rows))
        return np.c_[high, 1 - high]


FAMILIES = {
    "numbers": [Point, Gaussian, Point, Gaussian],
    "densities": [Density, Gaussian, Point, Density],
    "classes": [Classifier] * SITES,
}


def swarm_in(view, family, files, masked):
    sites = {}
    for number, kind in enumerate(FAMILIES[family]):
        draws = np.random.default_rng(number)
        x = draws.normal([number / 2, 0, 0], size=(120, 3))
        y = x.sum(axis=1) + draws.normal(size=120)
        if family == "classes":
            y = np.where(y > 2, "high", "low")  # rarer than the models say, so they are rebased
        data = {"train_data": view.table(x[:60], y[:60]), "holdout_data": view.table(x[60:], y[60:])}
        sites[f"s{view.order(SITES)[number]}"] = Site(kind(view, number), **{key: data[key] for key in files})
    return InMemory(sites, "y", masked=masked, seed=view.order_seed or 0)


def answers(view, family, files, masked):
    """By rule, in the first view's units and order."""
    swarm, rows = swarm_in(view, family, files, masked), view.table(np.random.default_rng(9).normal(size=(6, 3)))
    ways = {rule.name: {"rule": rule.name} for rule in RULES}
    if family != "classes":
        ways["cigar"] = {"solver": "cigar"}
    if masked:
        ways = {name: how for name, how in ways.items() if name not in ("robust", "cigar")}
    if "train_data" not in files:
        del ways["support"]

    found, back = {}, np.argsort(rows.index)
    for name, how in ways.items():
        said = swarm.predict(rows, **how)
        if family == "classes":
            found[name] = said["proba"][back]
        else:
            places = np.array([said["mean"], said["lower"], said["upper"]]) - view.y_zero
            found[name] = np.vstack([places, said["std"]]).T[back] / view.y_unit
    return found


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("files", [("train_data", "holdout_data"), ("train_data",), ("holdout_data",), ()], ids=str)
@pytest.mark.parametrize("family", ["numbers", "classes", pytest.param("densities", marks=pytest.mark.slow)])
def test_no_answer_depends_on_units_offsets_or_order(family, files, masked):
    expected = answers(AS_IT_IS, family, files, masked)
    largest_power = 9 if masked and not files else 30  # masked sums then have no scale to go by
    for seed in range(1, 1 + SEEDS):
        for name, got in answers(View.drawn(seed, largest_power), family, files, masked).items():
            tolerance = (
                5e-3 if family == "densities" or name == "cigar" else 1e-5
            )  # these search, and stop near the peak
            np.testing.assert_allclose(got, expected[name], 0, tolerance, err_msg=f"{name}, seed {seed}")
