"""`evaluate`, `calibrate` and `as_estimator` on real agents."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from clinics import Clinic, clinics, patients, risk
from helpers import FORMATS
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import permutation_importance

import peerfuse
from peerfuse.client.display.figures import new_figure
from peerfuse.jobs.predict.calibration.file import Calibration

LABELLED, TEST = patients(1500, 50), patients(3000, 51)
ROWS = TEST.drop(columns="y")
EACH = np.array([site.model.predict_proba(LABELLED) for site in clinics(bias=1).values()])


@pytest.fixture(scope="module")
def swarm():
    sites = clinics(bias=1, s3={"allow": ["predict", "evaluate", "calibrate"]})
    with peerfuse.LocalSwarm(sites, target="y", name="<b>clinics") as running:
        yield running


def test_an_evaluation_agrees_with_scikit_learn_on_the_models(swarm):
    ward = np.where(LABELLED.c > 0, "east", "<i>west")
    evaluation = swarm.evaluate(LABELLED.assign(Ward=ward), by="ward", rule="mean")
    summary, y = evaluation.to_dict(), LABELLED.y

    assert (summary["metric"], summary["positive"]) == ("log_loss", "ill")
    assert summary["fusion"]["log_loss"] == pytest.approx(metrics.log_loss(y, EACH.mean(axis=0)))
    assert summary["sites"]["s1"]["average_precision"] == pytest.approx(
        metrics.average_precision_score(y == "ill", EACH[1, :, 0])
    )
    assert summary["constant"]["error"] == pytest.approx(np.mean(y == "ill"))
    assert summary["without"]["s0"]["log_loss"] == pytest.approx(metrics.log_loss(y, EACH[1:].mean(axis=0)))

    east = ward == "east"
    assert evaluation.to_frame().log_loss["east", "s2"] == pytest.approx(metrics.log_loss(y[east], EACH[2, east]))
    assert "by log loss" in evaluation.verdict and "<i>" not in evaluation._repr_html_()

    # As in the first release, `gain` is about the error rate.
    site, fusion = summary["sites"]["s0"], summary["fusion"]
    assert site["gain"][0] == pytest.approx(1 - fusion["error"] / site["error"])
    assert site["metric_gain"][0] == pytest.approx(1 - fusion["log_loss"] / site["log_loss"])


def test_an_evaluation_is_saved_in_the_form_that_the_name_says(swarm, tmp_path):
    ward = np.where(LABELLED.c[:300] > 0, "east", "<i>west")
    evaluation = swarm.evaluate((LABELLED[:300].assign(y=ward), LABELLED.y[:300]), "auc", "y")
    for name in ("e.html", "e.json", "e.csv"):
        evaluation.save(tmp_path / name)

    page = (tmp_path / "e.html").read_text()
    assert page.count("<img") == 5 and "<i>" not in page and "&lt;i&gt;west" in page and "http" + ":" not in page
    assert evaluation.date[:10] in page and all(each in page for each in evaluation.fingerprints.values())
    assert json.loads((tmp_path / "e.json").read_text())["verdict"] == evaluation.verdict
    np.testing.assert_allclose(pd.read_csv(tmp_path / "e.csv").auc, evaluation.to_frame().auc)
    with pytest.raises(peerfuse.InputError, match=r"the formats are \.html"):
        evaluation.save(tmp_path / "e.pdf")


def test_a_threshold_means_the_same_to_predict_and_evaluate(swarm):
    how = {"threshold": 0.2, "positive": "ill"}
    result = swarm.predict(LABELLED, **how)
    assert list(result.to_frame().prediction) == list(np.where(result.proba[:, 0] >= 0.2, "ill", "well"))
    recall = metrics.recall_score(LABELLED.y, result.prediction, pos_label="ill")
    assert swarm.evaluate(LABELLED, **how).to_frame().recall["fusion"] == pytest.approx(recall)


def test_each_site_that_allows_it_scores_the_swarm_on_its_holdout(swarm, tmp_path):
    evaluation = swarm.evaluate()
    frame = evaluation.to_frame()
    assert list(frame.index) == ["s0", "s1", "s2"] and evaluation.missing == {"s3": "it doesn't allow share_holdout"}

    holdout = patients(300, 11)
    assert frame.own["s1"] == pytest.approx(metrics.log_loss(holdout.y, Clinic(-1.2, 1).predict_proba(holdout)))
    assert frame.fusion["s1"] == pytest.approx(metrics.log_loss(holdout.y, swarm.predict(holdout).proba))
    assert (frame.gain > 0).all() and frame.tuned_it.all() and not swarm.evaluate(rule="mean").to_frame().tuned_it.any()

    evaluation.save(tmp_path / "e.html")
    page = (tmp_path / "e.html").read_text()
    assert "went to every site" in page and "also tuned the rule" in page and page.count("<img") == 2
    with pytest.raises(peerfuse.InputError, match="each site is a group"):
        swarm.evaluate(by="a")


@pytest.mark.filterwarnings("ignore:the holdout of site s3 is not in the calibration")
@pytest.mark.parametrize("labelled", [LABELLED, None], ids=["on rows", "at the sites"])
def test_a_calibration_gives_true_probabilities_and_sets_that_cover_each_class(swarm, labelled, tmp_path):
    learned = swarm.calibrate(labelled, "mean")
    learned.save(tmp_path / "c.json")
    result = swarm.predict(ROWS, calibration=tmp_path / "c.json")
    np.testing.assert_allclose(result.proba, swarm.predict(ROWS, calibration=learned).proba)
    assert result.proba[:, 0].mean() == pytest.approx(risk(ROWS).mean(), rel=0.2)

    held = pd.Series([label in labels for label, labels in zip(TEST.y, result.label_sets, strict=True)])
    assert held.groupby(TEST.y).mean().min() > 0.85 and np.mean(list(map(len, result.label_sets))) < 1.7
    fusion = swarm.evaluate(TEST, calibration=learned).to_dict()["fusion"]
    assert fusion["class_coverage"] == pytest.approx(held.groupby(TEST.y).mean().to_dict())


@pytest.mark.filterwarnings("ignore:the model of site .* has changed")
def test_both_versions_of_a_calibration_file_keep_their_meaning(swarm, tmp_path):
    sample = json.loads((FORMATS / "2/calibration.json").read_text())
    newer = ("class_scores", "size_scores", "tempering", "holdouts", "missing")
    first = {key: value for key, value in sample.items() if key not in newer} | {"version": 1}
    (tmp_path / "first.json").write_text(json.dumps(first))
    weights, rows = np.array(list(sample["weighting"]["weights"].values())), LABELLED[:200]
    plain = np.average(EACH[:, :200], axis=0, weights=weights)

    def sets(proba, thresholds):
        inside = (1 - proba <= thresholds) | (proba == proba.max(axis=1, keepdims=True))
        return [tuple(np.array(["ill", "well"])[row]) for row in inside]

    result = swarm.predict(rows, calibration=tmp_path / "first.json", coverage=0.95)
    np.testing.assert_allclose(result.proba, plain)
    assert result.label_sets == sets(plain, sample["scores"][int(np.ceil(0.95 * (len(sample["scores"]) + 1))) - 1])

    result = swarm.predict(rows, calibration=FORMATS / "2/calibration.json")
    odds = np.exp(list(sample["tempering"]["shifts"].values())) * (plain + 1e-5) ** sample["tempering"]["power"]
    np.testing.assert_allclose(result.proba, odds / odds.sum(axis=1, keepdims=True))
    ill, well = sample["class_scores"].values()
    assert result.label_sets == sets(result.proba, [ill[54], well[344]])


@pytest.mark.parametrize("classes", [("cat", "dog"), ("ill", "cured")])
def test_a_calibration_of_other_classes_is_refused(swarm, classes):
    learned = Calibration.read(FORMATS / "2/calibration.json")
    other = learned.model_copy(update={"class_scores": dict.fromkeys(classes, learned.scores)})
    with pytest.raises(peerfuse.InputError, match="but the swarm's are ill, well; calibrate again"):
        swarm.predict(ROWS[:1], calibration=other)


def test_the_estimator_works_with_scikit_learn_s_tools(swarm):
    estimator, rows, y = swarm.as_estimator("gpoe"), ROWS[:600], TEST.y[:600]
    expected = swarm.predict(rows, "gpoe")
    np.testing.assert_allclose(estimator.predict_proba(rows.to_numpy()), expected.proba)
    assert estimator.score(rows, y) == np.mean(expected.prediction == y)

    # The clinics' errors along c cancel under this rule.
    a, b, c = permutation_importance(
        estimator, rows, y, scoring="roc_auc", n_repeats=2, random_state=0
    ).importances_mean
    assert a > b > 0.02 and abs(c) < 0.005

    display = CalibrationDisplay.from_estimator(estimator, rows, y, pos_label="ill", ax=new_figure(3, 3)[1])
    np.testing.assert_allclose(display.y_prob, expected.proba[:, 0])


def test_the_estimator_pickles_with_its_calibration_and_threshold(swarm):
    how = {"calibration": swarm.calibrate(LABELLED[:400]), "threshold": 0.1, "positive": "ill"}
    copy, expected = pickle.loads(pickle.dumps(swarm.as_estimator(**how))), swarm.predict(ROWS[:50], **how)
    np.testing.assert_allclose(copy.predict_proba(ROWS[:50]), expected.proba)
    assert list(copy.predict(ROWS[:50])) == list(expected.prediction)


@pytest.mark.slow
def test_another_process_asks_through_the_pickled_estimator(swarm):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict_proba([[1.0, 2.0, 0.0]])[0, 0])"
    said = subprocess.check_output([sys.executable, "-P", "-c", program], input=pickle.dumps(swarm.as_estimator()))
    assert float(said) == pytest.approx(swarm.predict([[1.0, 2.0, 0.0]]).proba[0, 0])


@pytest.mark.slow
def test_shap_recovers_the_slopes_of_the_fused_log_odds(swarm):
    shap = pytest.importorskip("shap")
    estimator, background, rows = swarm.as_estimator("gpoe"), ROWS[:30] / 2, ROWS[30:35] / 2
    expected = estimator.predict_proba(rows)[:, 0] - estimator.predict_proba(background)[:, 0].mean()
    for explainer in (shap.Explainer, shap.KernelExplainer):
        values = explainer(estimator.predict_proba, background)(rows).values[:, :, 0]
        np.testing.assert_allclose(values.sum(axis=1), expected, atol=1e-6)

    def log_odds(some):
        return np.log(np.divide(*estimator.predict_proba(some).T))

    values = shap.KernelExplainer(log_odds, background).shap_values(rows, silent=True)
    np.testing.assert_allclose(values, (rows - background.mean()) * [1.5, 1, 0], atol=1e-6)


def test_results_and_swarms_show_as_tables(swarm):
    shown = swarm.predict(ROWS)._repr_html_()
    assert "p_ill" in shown and "3,000 rows" in shown and shown.count("<tr") < 30
    shown = swarm._repr_html_()
    assert shown.count("classifier") == 4 and "&lt;b&gt;clinics" in shown
