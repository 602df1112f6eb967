"""Files as released versions wrote them. Samples are only ever added. Their keys guard nothing."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, regression_table
from sklearn.linear_model import BayesianRidge, SGDRegressor

import peerfuse
from peerfuse.agents.config.settings import read_settings
from peerfuse.agents.config.setup import deployed_setup
from peerfuse.jobs.predict.calibration.file import Calibration, read_calibration
from peerfuse.launcher.chaos.scenario import Scenario

FOLDER = FORMATS / "1"
EXPECTED = pd.read_csv(FOLDER / "expected.csv")


@pytest.mark.parametrize("name", ["distilled", "ensemble-s0", "trained"])
def test_a_model_predicts_as_it_did(name):
    model = peerfuse.load(FOLDER / f"{name}.npz")
    np.testing.assert_allclose(model.predict(EXPECTED), EXPECTED[name], 1e-5)
    assert model.contributors == ["s0", "s1", "s2"]


@pytest.mark.parametrize("name", ["blend", "classes", "counts", "glm", "kernel"])
def test_a_model_of_version_2_predicts_as_it_did(name):
    expected = pd.read_csv(FOLDER / "../2/expected.csv", parse_dates=["day"], keep_default_na=False, na_values="")
    model = peerfuse.load(FOLDER / f"../2/{name}.npz")
    if model.info["classes"]:
        np.testing.assert_allclose(model.predict_proba(expected)[:, 0], expected[name], 1e-5)
    else:
        np.testing.assert_allclose(model.predict(expected, return_std=True), expected[[name, f"{name}_std"]].T, 1e-5)


def test_penalised_models_of_version_4_predict_as_they_did():
    folder = FORMATS / "4"
    expected = pd.read_csv(folder / "expected-penalised.csv")
    np.testing.assert_allclose(peerfuse.load(folder / "text-blend.npz").predict(expected), expected["text-blend"], 1e-5)
    of_classes = peerfuse.load(folder / "penalised.npz")
    np.testing.assert_allclose(of_classes.predict_proba(expected)[:, 0], expected.penalised, 1e-5)


def test_the_files_of_several_targets_open():
    folder = FORMATS / "several-targets"
    expected, model = pd.read_csv(folder / "expected.csv"), peerfuse.load(folder / "model.npz")
    np.testing.assert_allclose(model.predict(expected), expected[["lead", "zinc"]], 1e-5)
    assert list(read_calibration(folder / "calibrations.json").targets) == model.targets


def test_settings_keys_and_calibrations_open(monkeypatch):
    # The site's model is in `helpers`, which is read afresh. Other tests pickle classes of the first reading.
    monkeypatch.setitem(sys.modules, "helpers", sys.modules["helpers"])
    setup = deployed_setup(FOLDER / "swarm.toml", "north", FOLDER / "site.toml")
    assert setup.site.expert.inputs.columns == ("a", "b", "c") and setup.keys.public == setup.roster.agents["north"].key
    calibration = Calibration.read(setup.roster.calibration)
    assert calibration.threshold(0.9) == calibration.scores[22] and set(calibration.weighting.weights) == {
        "s0",
        "s1",
        "s2",
    }
    assert read_settings(Scenario, FOLDER / "scenario.toml").step[0].job_step == 1


def test_a_calibration_knows_the_sites_data_from_version_3():
    assert Calibration.read(FORMATS / "2/calibration.json").data_fingerprints == {}
    assert set(Calibration.read(FORMATS / "3/calibration.json").data_fingerprints) == set("abc")


@pytest.mark.slow
def test_a_checkpoint_resumes_and_a_server_s_state_grows(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    data = [regression_table(50, seed) for seed in range(3)]
    sites = {f"s{i}": peerfuse.Site(SGDRegressor(), train_data=d[:40], holdout_data=d[40:]) for i, d in enumerate(data)}
    with peerfuse.LocalSwarm(sites, target="y") as swarm:
        model = swarm.train("average", iterations=2, checkpoint=tmp_path / "checkpoint.npz")
    np.testing.assert_allclose(model.predict(EXPECTED), EXPECTED.trained, 1e-3)
    site = peerfuse.Site(
        BayesianRidge().fit(data[0].drop(columns="y"), data[0].y), holdout_data=data[1], state_dir=tmp_path
    )
    with peerfuse.LocalSwarm({"s0": site, "new": site}, target="y") as swarm:
        assert swarm.ensemble("s0").contributors == ["new", "s0", "s1", "s2"]
