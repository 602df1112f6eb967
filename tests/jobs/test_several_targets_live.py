"""Several targets on real agents, from the asker's side."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, InMemory
from sklearn import metrics
from soils import INPUTS, LABELS, METALS, alone, samples, soil_sites

import peerfuse

SITES, TEST = soil_sites("ridge", METALS), samples(200, 10)
ROWS = TEST[INPUTS]


@pytest.fixture(scope="module")
def swarm():
    with peerfuse.LocalSwarm(SITES, target=METALS) as running:
        yield running


@pytest.fixture(scope="module")
def model(swarm):
    return swarm.distill(surrogate="glm", use_labels=True)


def test_a_result_has_a_column_for_each_target(swarm):
    result = swarm.predict(TEST)
    assert result.targets == METALS
    for place, target in enumerate(METALS):
        expected = InMemory(alone(SITES, METALS, target), target).predict(ROWS)
        np.testing.assert_allclose(result.prediction[:, place], expected["mean"])
        np.testing.assert_allclose(result.upper[:, place], expected["upper"])
        np.testing.assert_allclose(result.to_frame()[f"{target}_std"], expected["std"])
    assert pickle.loads(pickle.dumps(result)).about("tin").contributors == ["s0", "s1", "s2"]


def test_a_row_that_no_site_takes_says_so_once(swarm):
    result = swarm.predict(ROWS[:2].assign(a=[np.nan, 1]))
    assert result.status[0].startswith("too few voters: 0 of the 2 needed")
    assert "(for " not in result.status[0]
    assert list(result.voters) == [0, 3]


def test_an_evaluation_scores_each_target(swarm, tmp_path):
    evaluation, predicted = swarm.evaluate(TEST), swarm.predict(ROWS).prediction
    expected = metrics.root_mean_squared_error(TEST[METALS], predicted, multioutput="raw_values")
    np.testing.assert_allclose(evaluation.to_frame().rmse.xs("fusion", level="predictor")[METALS], expected)
    evaluation.save(tmp_path / "e.json")
    assert list(json.loads((tmp_path / "e.json").read_text())["targets"]) == METALS

    of_one = swarm.evaluate((ROWS, TEST[METALS].to_numpy()), target="zinc")
    assert of_one.verdict == evaluation.targets["zinc"].verdict


def test_the_sites_score_each_target_on_their_holdouts(swarm):
    site = SITES["s1"]
    error = metrics.root_mean_squared_error(site.holdout_data.tin, site.model.predict(site.holdout_data[INPUTS])[:, 2])
    assert swarm.evaluate().to_frame().own["tin", "s1"] == pytest.approx(error)


def test_a_calibration_sets_each_target_s_intervals(swarm, tmp_path):
    swarm.calibrate(TEST, "mean").save(tmp_path / "c.json")
    fresh = samples(600, 13)
    result = swarm.predict(fresh, coverage=0.5, calibration=tmp_path / "c.json")
    covered = (result.lower <= fresh[METALS]) & (fresh[METALS] <= result.upper)
    np.testing.assert_allclose(covered.mean(), 0.5, atol=0.1)
    with pytest.raises(peerfuse.InputError, match="calibrates one target, but the swarm has several"):
        swarm.predict(ROWS, calibration=FORMATS / "2/calibration-by-size.json")


def test_a_distilled_model_is_each_target_s_pooled_fit(model, tmp_path):
    pooled = pd.concat(site.train_data for site in SITES.values())
    weights = np.linalg.lstsq(pooled[INPUTS].assign(one=1), pooled[METALS], rcond=None)[0]
    model.save(tmp_path / "m.npz")
    loaded = peerfuse.load(tmp_path / "m.npz")
    assert loaded.targets == METALS
    np.testing.assert_allclose(loaded.predict(TEST), ROWS.assign(one=1) @ weights, 1e-4)
    np.testing.assert_array_equal(loaded.to_frame(ROWS).tin_prediction, loaded.about("tin").predict(ROWS))


def test_a_description_has_every_target(swarm):
    pooled = pd.concat(site.train_data for site in SITES.values())
    np.testing.assert_allclose(swarm.describe()["mean"][INPUTS + METALS].astype(float), pooled.mean(), 1e-6)


@pytest.mark.parametrize(
    "ask",
    [
        lambda swarm: swarm.ensemble(),
        lambda swarm: swarm.as_estimator(),
        lambda swarm: swarm.predict(ROWS, solver="cigar"),
        lambda swarm: swarm.distill(use_labels=True, epsilon=1.0),
    ],
)
def test_what_is_for_one_target_says_so(swarm, ask):
    with pytest.raises(peerfuse.InputError, match="for one target"):
        ask(swarm)


@pytest.mark.slow
def test_yes_or_no_labels_under_masks():
    sites = soil_sites("one against the rest", LABELS)
    mean = np.mean([site.model.predict_proba(ROWS) for site in sites.values()], axis=0)
    with peerfuse.LocalSwarm(sites, target=LABELS, masked=True) as swarm:
        result = swarm.predict(ROWS, "mean", threshold=0.3)
        np.testing.assert_allclose(result.proba, mean)
        np.testing.assert_array_equal(result.prediction, mean >= 0.3)

        table = swarm.predict(ROWS, calibration=swarm.calibrate()).to_frame()
        assert set(table.wet_label_set) <= {"0", "1", "0|1"}
        assert np.abs(swarm.distill(surrogate="glm", use_labels=True).predict_proba(ROWS) - mean).mean() < 0.05
