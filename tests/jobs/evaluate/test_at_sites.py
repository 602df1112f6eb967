"""Evaluating and calibrating on the sites' holdouts, in memory."""

from dataclasses import replace

import numpy as np
import pytest
from clinics import clinics, patients, risk
from helpers import InMemory, regression_table
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

from peerfuse import InputError, Site
from peerfuse.fusion.rules.table import RULES
from peerfuse.fusion.runtime import encoding
from peerfuse.fusion.tasks import Numbers
from peerfuse.jobs.calibrate.caution import is_safely_better
from peerfuse.jobs.calibrate.job import CALIBRATE_AT_SITES, CalibrateOptions
from peerfuse.jobs.calibrate.minimise import run_by_oneself
from peerfuse.jobs.evaluate.job import EVALUATE_AT_SITE, HoldoutOptions
from peerfuse.jobs.evaluate.scores import Standard
from peerfuse.jobs.predict.calibration.adjustment import Adjustment

TEST = patients(4000, 99)


def evaluated(swarm, host, rule="mean"):
    standard = Standard(task=swarm.facts.task)
    return swarm.ask(EVALUATE_AT_SITE, HoldoutOptions(host=host, rule=rule, adjustment=Adjustment(), standard=standard))


def calibrated(swarm, rule="auto"):
    return swarm.ask(CALIBRATE_AT_SITES, CalibrateOptions(hosts=tuple(swarm.sites), rule=rule))


def answers(swarm, learned, rows):
    said = swarm.predict(rows, rule=learned.rule, weighting=learned.weighting)["said"]
    return Adjustment(calibration=learned).apply(said, swarm.facts.task.classes)


@pytest.mark.parametrize("masked", [False, True])
def test_a_host_reports_what_its_labels_say_of_the_models(masked):
    sites = clinics()
    scores = evaluated(InMemory(sites, "y", masked=masked), "s2").scores
    holdout = sites["s2"].holdout_data
    each = np.array([site.model.predict_proba(holdout) for site in sites.values()])

    assert scores.fusion.rows == 300
    assert scores.own.scores.values["log_loss"] == pytest.approx(log_loss(holdout.y, each[2]))
    assert scores.fusion.values["log_loss"] == pytest.approx(log_loss(holdout.y, each.mean(axis=0)))
    assert scores.fusion.values["auc"] == pytest.approx(roc_auc_score(holdout.y, each.mean(axis=0)[:, 1]))
    if masked:
        assert not scores.without
    else:
        without = scores.without["s0"].scores.values["log_loss"]
        assert without == pytest.approx(log_loss(holdout.y, each[1:].mean(axis=0)))


@pytest.mark.parametrize("rule", [rule.name for rule in RULES])
def test_a_host_scores_the_very_answer_that_an_asker_would_get(rule):
    sites = clinics(holdout_rows=40)
    swarm, holdout = InMemory(sites, "y"), sites["s1"].holdout_data
    asked = swarm.predict(holdout.drop(columns="y"), rule=rule)["proba"]
    assert evaluated(swarm, "s1", rule).scores.fusion.values["log_loss"] == pytest.approx(log_loss(holdout.y, asked))


def test_each_disclosure_needs_its_permission():
    allow = {"s0": {"allow": ["predict"]}, "s1": {"allow": ["predict", "share_holdout"]}}
    swarm = InMemory(clinics(**allow, s2={"holdout_data": patients(4, 0)}, s3={"holdout_data": None}), "y")
    assert evaluated(swarm, "s0").why == "it doesn't allow share_holdout"
    assert "under 5 people" in evaluated(swarm, "s2").why
    assert evaluated(swarm, "s3").why == "it has no holdout_data"

    scores = evaluated(swarm, "s1").scores
    assert scores.own and not scores.silent and not scores.without
    outcome = calibrated(swarm)
    assert outcome.calibration.holdouts == ("s1",) and not outcome.could_weight
    assert outcome.calibration.weighting.weights == dict.fromkeys(swarm.sites, 1)


def test_a_lost_quorum_is_explained():
    sites = clinics(s0={"allow": []})
    assert "3 of the 4 sites needed" in evaluated(InMemory(sites, "y", quorum=4), "s1").why


def test_masks_refuse_a_rule_that_shows_single_votes():
    swarm = InMemory(clinics(holdout_rows=20), "y", masked=True)
    for ask in (lambda: evaluated(swarm, "s0", "robust"), lambda: calibrated(swarm, "robust")):
        with pytest.raises(InputError, match="the robust rule needs single sites' values"):
            ask()


def test_nothing_that_a_host_sends_before_its_scores_depends_on_its_labels(monkeypatch):
    def sent(swarm):
        steps, encoded_sum = [], encoding._encoded_sum

        def spy(step, *arguments):
            values = None if step.values is None else step.values.tobytes()
            steps.append((values, None if step.note is None else encoding.parcel(step.note).tobytes()))
            return encoded_sum(step, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(encoding, "_encoded_sum", spy)
            evaluated(swarm, "s0")
        return set(steps)

    swarm = InMemory(clinics(holdout_rows=50), "y")
    before, host = sent(swarm), swarm.sites["s0"]
    swarm.sites["s0"] = replace(host, holdout=replace(host.holdout, y=host.holdout.y[::-1]))
    (different,) = sent(swarm) - before
    assert b"log_loss" in different[1]


@pytest.mark.parametrize("masked", [False, True])
def test_calibrating_deflates_probabilities_and_covers_the_rare_class(masked):
    swarm = InMemory(clinics(bias=1.5, holdout_rows=500), "y", masked=masked)
    learned = calibrated(swarm, "mean").calibration
    said = answers(swarm, learned, TEST.drop(columns="y"))
    assert swarm.predict(TEST.drop(columns="y"), rule="mean")["proba"][:, 0].mean() > 2 * risk(TEST).mean()
    assert said.proba[:, 0].mean() == pytest.approx(risk(TEST).mean(), rel=0.15)

    sets = Adjustment(calibration=learned).label_sets(said, ("ill", "well"))
    assert 0.85 < sets[TEST.y == "ill", 0].mean() < 0.97 and sets[TEST.y == "well", 1].mean() > 0.88


def test_calibrating_silences_a_bad_site_and_sets_the_coverage():
    sites, test = {}, regression_table(3000, 99)
    for number in range(4):
        data = regression_table(600, number)
        model = KNeighborsRegressor() if number else LinearRegression()
        model.fit(data[:400].drop(columns="y"), data.y[:400] + (0 if number else 3))
        sites[f"s{number}"] = Site(model, holdout_data=data[400:] if number < 3 else None)
    swarm = InMemory(sites, "y")

    outcome = calibrated(swarm, "mean")
    weights = outcome.calibration.weighting.weights
    assert outcome.hosts_absent == {"s3": "it has no holdout_data"} and weights["s0"] < 0.2 * weights["s1"]
    said = answers(swarm, outcome.calibration, test.drop(columns="y"))
    assert np.mean((said.lower <= test.y) & (test.y <= said.upper)) == pytest.approx(0.9, abs=0.04)


def test_calibrating_chooses_a_better_rule_than_the_default():
    """The errors cancel in the log-odds, so only the geometric mean is right."""
    bare = {f"s{number}": {"train_data": None} for number in range(4)}
    swarm = InMemory(clinics((3, -3, 2.5, -2.5), **bare), "y")
    learned = calibrated(swarm).calibration
    assert learned.rule in ("gpoe", "poe")
    assert np.abs(answers(swarm, learned, TEST.drop(columns="y")).proba[:, 0] - risk(TEST)).mean() < 0.025


def test_a_slightly_better_mean_is_not_bought_with_spreads_that_ignore_the_row():
    draws = np.random.default_rng(0)
    std = np.exp(draws.normal(size=1000))
    y = draws.normal(0, std)
    old = Numbers(y * 0.0, std)
    assert run_by_oneself(is_safely_better(Numbers(y * 0.05, std), old, y, y.var()))
    assert not run_by_oneself(is_safely_better(Numbers(y * 0.05, np.ones(1000)), old, y, y.var()))


@pytest.mark.slow
@pytest.mark.parametrize("holdout_rows", [10, 25, 100])
def test_few_rows_never_make_it_much_worse_than_the_default(holdout_rows):
    rows, ratios = TEST.drop(columns="y"), []
    for seed in range(10):
        holdouts = {f"s{n}": {"holdout_data": patients(holdout_rows, 100 + 4 * seed + n)} for n in range(4)}
        swarm = InMemory(clinics(**holdouts), "y")
        said = answers(swarm, calibrated(swarm).calibration, rows)
        ratios.append(log_loss(TEST.y, said.proba) / log_loss(TEST.y, swarm.predict(rows)["proba"]))
    assert max(ratios) < 1.05 and np.mean(ratios) < 1.01, ratios


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match=r"needs 30 labelled rows .* got 20"):
        calibrated(InMemory(clinics((1, -1), holdout_rows=10), "y"))
    with pytest.raises(InputError, match=r"no site could share its holdout; site s0: .* under 10 people"):
        calibrated(InMemory(clinics(holdout_rows=9), "y"))
