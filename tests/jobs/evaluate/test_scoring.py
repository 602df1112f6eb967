import json

import numpy as np
import pytest
from helpers import FORMATS
from sklearn import metrics

from peerfuse import InputError
from peerfuse.fusion.rules.base import UNWEIGHTED
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.tasks import Classification, Numbers, Probabilities, Regression, task_of
from peerfuse.jobs.calibrate.conformal import CONFORMAL
from peerfuse.jobs.calibrate.minimise import minimise, run_by_oneself
from peerfuse.jobs.evaluate.scores import Standard, compare, score
from peerfuse.jobs.predict.calibration.adjustment import Adjustment, Cutoff
from peerfuse.jobs.predict.calibration.file import Calibration
from peerfuse.jobs.predict.calibration.label_sets import class_thresholds, in_label_sets

SAMPLE = FORMATS / "2/calibration-by-size.json"
TWO, THREE = Classification(classes=("no", "yes")), Classification(classes=("a", "b", "c"))


def yes_or_no(p):
    return Probabilities(np.column_stack([1 - p, p]))


def rare_outcome(count, seed):
    """True probabilities, and labels drawn from them."""
    draws = np.random.default_rng(seed)
    p = 1 / (1 + np.exp(4 - 1.5 * draws.normal(size=count)))
    return p, (draws.uniform(size=count) < p).astype(int)


def test_scores_for_two_classes_equal_scikit_learn_s():
    p, y = rare_outcome(2000, 0)
    standard = Standard(task=TWO, positive="yes", cutoff=Cutoff(threshold=0.1, positive="yes"))
    said = p >= 0.1
    assert score(yes_or_no(p), y, standard).values == pytest.approx(
        {
            "log_loss": metrics.log_loss(y, p),
            "error": metrics.zero_one_loss(y, said),
            "accuracy": metrics.accuracy_score(y, said),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, said),
            "auc": metrics.roc_auc_score(y, p),
            "average_precision": metrics.average_precision_score(y, p),
            "brier": metrics.brier_score_loss(y, p),
            "precision": metrics.precision_score(y, said),
            "recall": metrics.recall_score(y, said),
            "specificity": metrics.recall_score(y, said, pos_label=0),
        }
    )


def test_scores_for_three_classes_leave_out_the_rows_with_no_prediction():
    draws = np.random.default_rng(0)
    proba, y = draws.dirichlet([1, 1, 1], 300), draws.integers(0, 3, 300)
    proba[:10] = np.nan
    scores = score(Probabilities(proba), y, Standard(task=THREE))
    proba, y = proba[10:], y[10:]
    assert scores.rows == 290
    assert scores.values["log_loss"] == pytest.approx(metrics.log_loss(y, proba))
    assert scores.values["auc"] == pytest.approx(metrics.roc_auc_score(y, proba, multi_class="ovr"))
    assert scores.values["average_precision"] == pytest.approx(metrics.average_precision_score(np.eye(3)[y], proba))


def test_scores_for_numbers_and_the_constant_guess():
    draws = np.random.default_rng(0)
    y = draws.normal(size=500)
    mean, standard = y + draws.normal(0, 0.5, 500), Standard(task=Regression(), metric_name="mae")
    fused = Numbers(mean, np.full(500, 0.5))
    values = score(fused, y, standard).values
    assert values["error"] == values["rmse"] == pytest.approx(np.sqrt(np.mean((mean - y) ** 2)))
    assert values["r2"] == pytest.approx(1 - np.mean((mean - y) ** 2) / y.var())
    assert values["coverage"] == np.mean(np.abs(mean - y) <= 1.644854 * 0.5)

    constant = compare(fused, Regression().constant_guess(y), y, standard)
    assert constant.scores.values["r2"] == pytest.approx(0)
    assert constant.gain.middle == pytest.approx(1 - values["rmse"] / y.std())
    assert constant.metric_gain.middle == pytest.approx(1 - np.abs(mean - y).mean() / np.abs(y - y.mean()).mean())


def test_the_interval_of_a_gain_in_auc_is_as_wide_as_the_gain_varies():
    standard, gains = Standard(task=TWO, metric_name="auc"), []
    for seed in range(30):
        p, y = rare_outcome(1500, seed)
        blurred = p * np.random.default_rng(seed + 100).uniform(size=len(p)) ** 3
        gains.append(metrics.roc_auc_score(y, p) - metrics.roc_auc_score(y, blurred))
    gain = compare(yes_or_no(p), yes_or_no(blurred), y, standard).metric_gain
    assert gain.middle == pytest.approx(gains[-1])
    assert gain.high - gain.middle == pytest.approx(2 * np.std(gains), rel=0.5)


@pytest.mark.parametrize(("name", "theirs"), [("auc", metrics.roc_auc_score), ("ap", metrics.average_precision_score)])
def test_the_ranking_metrics_equal_scikit_learn_s_with_ties(name, theirs):
    draws = np.random.default_rng(0)
    proba, y = draws.multinomial(4, [0.5, 0.3, 0.2], 200) / 4, draws.integers(-1, 3, 200)
    measured = THREE.find_metric(name).measure(Standard(task=THREE).pair(Probabilities(proba), y))
    assert measured == pytest.approx(theirs(y[:, None] == np.arange(3), proba))


def test_a_metric_is_found_as_people_spell_it():
    assert TWO.find_metric("Log-Loss").name == TWO.find_metric(None).name == "log_loss"
    assert Regression().find_metric("error").name == "rmse"
    with pytest.raises(InputError, match="no metric 'auc' for regression; choose from rmse, mae, r2"):
        Regression().find_metric("auc")


def test_a_threshold_falls_back_on_the_likeliest_other_class():
    proba = np.array([[0.5, 0.3, 0.2], [0.2, 0.7, 0.1], [0.85, 0.05, 0.1]])
    assert list(Probabilities(proba).choose(THREE.classes, THREE.cutoff(0.2, "C"))) == [2, 1, 0]
    assert list(Probabilities(proba).choose(THREE.classes, THREE.cutoff(0.8, "a"))) == [1, 1, 0]
    assert task_of(("0", "1")).cutoff(0.2, None).positive == task_of(("0", "1")).cutoff(0.2, 1.0).positive == "1"


@pytest.mark.parametrize(
    ("threshold", "positive", "classes", "complaint"),
    [
        (0.2, None, ("ill", "well"), "needs `positive`"),
        (None, "ill", ("ill", "well"), "needs a `threshold`"),
        (20, "ill", ("ill", "well"), "between 0 and 1"),
        (float("nan"), "ill", ("ill", "well"), "between 0 and 1"),
        (0.2, "sick", ("ill", "well"), "the classes are ill, well"),
        (0.2, None, (), "the target is a number"),
    ],
)
def test_a_threshold_that_makes_no_sense_is_refused(threshold, positive, classes, complaint):
    with pytest.raises(InputError, match=complaint):
        task_of(classes).cutoff(threshold, positive)


@pytest.mark.parametrize("pooled", [False, True])
def test_label_sets_cover_the_rare_class_where_one_threshold_would_not(pooled):
    p, y = rare_outcome(20_000, 99)
    test, covered = yes_or_no(p).proba[y == 1], []
    for seed in range(20):
        p, labels = rare_outcome(2000, seed)
        arguments = yes_or_no(p), labels, TWO.classes
        scores = (
            run_by_oneself(CONFORMAL["classification"].pooled(*arguments, Gate()))
            if pooled
            else CONFORMAL["classification"].exact(*arguments)
        )
        covered.append(in_label_sets(test, class_thresholds(scores.by_class, TWO.classes, 0.9))[:, 1].mean())
    assert np.sort(covered)[1] > 0.85 and 0.9 < np.mean(covered) < 0.95
    assert in_label_sets(test, scores.of_all[1800])[:, 1].mean() < 0.5


def test_scarce_classes_share_a_threshold_or_are_in_every_set():
    scores = {"a": np.linspace(0, 0.1, 500), "b": [0.2] * 5, "c": [0.3] * 5}
    assert list(class_thresholds(scores, ("a", "b", "c"), 0.9)[1:]) == [0.3, 0.3]
    assert list(class_thresholds(scores, ("a", "b", "new"), 0.9)[1:]) == [np.inf, np.inf]


def test_pooled_scores_are_the_same_whichever_row_of_a_group_has_the_class():
    said = yes_or_no(np.linspace(0.05, 0.95, 20))
    first, second = (
        run_by_oneself(
            CONFORMAL["classification"].pooled(said, np.isin(range(20), [*range(5), row]) * 1, TWO.classes, Gate())
        )
        for row in (10, 14)
    )
    assert first == second
    assert len(first.by_class["yes"]) == 6


@pytest.mark.parametrize("pooled", [False, True])
def test_intervals_hold_at_every_size_though_the_rule_s_spread_ignores_it(pooled):
    def counts(rows, seed):
        draws = np.random.default_rng(seed)
        mean = np.exp(draws.normal(3, 1, rows))
        return Numbers(mean, np.ones(rows)), draws.poisson(mean)

    scores = (
        run_by_oneself(CONFORMAL["regression"].pooled(*counts(2000, 0), (), Gate()))
        if pooled
        else CONFORMAL["regression"].exact(*counts(2000, 0), ())
    )
    learned = Calibration.read(SAMPLE).model_copy(update={"scores": scores.of_all, "size_scores": scores.by_size})
    said, y = counts(20_000, 1)
    said = Adjustment(calibration=learned).apply(said, ())
    covered = ((said.lower <= y) & (y <= said.upper))[np.argsort(said.mean)]
    np.testing.assert_allclose(covered.reshape(4, -1).mean(axis=1), 0.9, atol=0.04)


def test_stored_scores_by_size_keep_their_meaning():
    stored, learned = json.loads(SAMPLE.read_text()), Calibration.read(SAMPLE)
    (first, second), scores = stored["size_scores"].values()
    said = Numbers(np.array([first - 1, first, second + 1]), np.ones(3))
    assert Adjustment(calibration=learned).apply(said, ()).upper - said.mean == pytest.approx(
        [own[80] for own in scores]
    )
    assert Adjustment(calibration=learned, coverage=0.99).apply(said, ()).upper - said.mean == pytest.approx(
        [stored["scores"][264]] * 3
    )


def test_calibrated_intervals_stay_inside_the_target_s_range():
    learned = Calibration(task="regression", rule="mean", weighting=UNWEIGHTED, fingerprints={}, scores=(2.0,) * 20)
    said = Adjustment(calibration=learned, target_range=(0, 10)).apply(Numbers(np.array([1.0, 5, 9]), np.ones(3)), ())
    assert (list(said.lower), list(said.upper)) == ([0, 3, 7], [3, 7, 10])


def test_minimise_finds_what_logistic_regression_finds():
    from sklearn.linear_model import LogisticRegression

    draws = np.random.default_rng(0)
    x = draws.normal(size=(1000, 3))
    y = np.where(draws.uniform(size=1000) < 1 / (1 + np.exp(-x @ [2, -1, 0])), 1, -1)
    theta = run_by_oneself(minimise(lambda theta: np.logaddexp(0, -y * (x @ theta)), np.full(3, 10), prior=1))
    np.testing.assert_allclose(theta, LogisticRegression(fit_intercept=False, tol=1e-8).fit(x, y).coef_[0], atol=2e-3)
