"""What the first release answered and pickled, through the public surface alone. These numbers never change."""

import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, regression_table

import peerfuse

FOLDER = FORMATS / "1"
RULES = ("poe", "gpoe", "mean", "support", "robust")


class Plane:
    """Least squares, so that no library's version can move the numbers."""

    feature_names_in_ = ("a", "b", "c")

    def __init__(self, data):
        self.slopes = np.linalg.lstsq(np.c_[np.ones(len(data)), data[["a", "b", "c"]]], data.y, rcond=None)[0]

    def predict(self, rows):
        return np.c_[np.ones(len(rows)), rows] @ self.slopes


class GaussianPlane(Plane):
    def predict(self, rows, return_std=False):
        return super().predict(rows), 1 + np.abs(rows.b.to_numpy()) / 3


class HeavyTailedPlane(Plane):
    def log_density(self, rows, y):
        return -2 * np.log1p((y - self.predict(rows)) ** 2 / 3)


class Centroids:
    feature_names_in_ = ("a", "b", "c")

    def __init__(self, data):
        means = data.groupby("y").mean()
        self.classes_, self.means = list(means.index), means.to_numpy()

    def predict_proba(self, rows):
        nearness = np.exp(-((rows.to_numpy()[:, None] - self.means) ** 2).sum(axis=2) / 4)
        return nearness / nearness.sum(axis=1, keepdims=True)


def sites(task):
    families = {
        "regression": [Plane, GaussianPlane, Plane, GaussianPlane],
        "densities": [HeavyTailedPlane, GaussianPlane, Plane, HeavyTailedPlane],
        "classes": [Centroids] * 4,
    }
    made = {}
    for index, family in enumerate(families[task]):
        data = regression_table(200, index).query(f"a > {index - 3}")
        if task == "classes":
            data = data.assign(y=np.array(["low", "mid", "high"])[np.digitize(data.y, [0, 3])])
            data = data[(data.y != "low") | (index < 3)]
        made[f"s{index}"] = peerfuse.Site(family(data[30:]), train_data=data[30:], holdout_data=data[:30])
    return made


def answers(task, masked):
    rows = regression_table(3, 9).drop(columns="y")
    ways = {rule: {"rule": rule} for rule in RULES if not (masked and rule == "robust")}
    if task != "classes" and not masked:
        ways["cigar"] = {"rule": "gpoe", "solver": "cigar"}
    with peerfuse.LocalSwarm(sites(task), target="y", masked=masked) as swarm:
        return {name: swarm.predict(rows, **how).to_frame().select_dtypes(float) for name, how in ways.items()}


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("task", ["regression", "densities", "classes"])
def test_each_named_rule_keeps_its_numbers(task, masked):
    released = json.loads((FOLDER / "rules.json").read_text())[task]
    for name, frame in answers(task, masked).items():
        tolerance = 1e-4 if task == "densities" or name == "cigar" else 1e-9  # these search, and stop near the peak
        pd.testing.assert_frame_equal(frame, pd.DataFrame(released[name]), rtol=tolerance, atol=tolerance, obj=name)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("name", ["distilled", "ensemble-s0", "trained"])
def test_a_pickled_model_opens_and_pickles_again(name, tmp_path):
    expected = pd.read_csv(FOLDER / "expected.csv")
    model = joblib.load(FOLDER / f"{name}.pkl")
    model.save(tmp_path / "model.npz")
    for same in (model, pickle.loads(pickle.dumps(model)), peerfuse.load(tmp_path / "model.npz")):
        np.testing.assert_allclose(same.predict(expected), expected[name], 1e-5)
        assert same.info == peerfuse.load(FOLDER / f"{name}.npz").info


def test_the_demo_s_sparse_gp_opens_in_a_program_that_has_not_imported_peerfuse():
    program = (
        "import joblib, pandas, sys; model = joblib.load(sys.argv[1]); "
        "print(model.predict(pandas.DataFrame(0.0, [0], model.feature_names_in_))[0])"
    )
    said = subprocess.check_output([sys.executable, "-P", "-c", program, FOLDER / "sparse-gp.joblib"], text=True)
    assert float(said) == pytest.approx(169.236262)
