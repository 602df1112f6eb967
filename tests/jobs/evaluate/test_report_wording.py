"""What an evaluation says of scores that are made up for the purpose."""

import numpy as np
import pytest

from peerfuse.client.display.figures import new_figure
from peerfuse.fusion.tasks import Classification, Numbers, Regression
from peerfuse.jobs.evaluate.job import HoldoutScores
from peerfuse.jobs.evaluate.results import figures
from peerfuse.jobs.evaluate.results.at_sites import EvaluationAtSites
from peerfuse.jobs.evaluate.results.on_rows import EvaluationOnRows
from peerfuse.jobs.evaluate.results.standings import Predicted, Standings
from peerfuse.jobs.evaluate.scores import Gain, Rival, Scores, Standard, describe_gain

CLASSES = Classification(classes=("no", "yes"))
RMSE, AUC = Regression().find_metric("rmse"), CLASSES.find_metric("auc")


def scores(**values):
    return Scores(rows=50, values=values)


@pytest.mark.parametrize(
    ("gain", "metric", "words"),
    [
        (Gain(0.04, 0.02, 0.06), RMSE, "4.0% lower (2.0% to 6.0%)"),
        (Gain(-0.04, -0.06, -0.02), RMSE, "4.0% higher (2.0% to 6.0%)"),
        (Gain(-0.015, -0.07, 0.04), RMSE, "1.5% higher (7.0% higher to 4.0% lower)"),
        (Gain(-0.015, -0.07, 0.04), AUC, "0.015 lower (0.070 lower to 0.040 higher)"),
    ],
)
def test_an_interval_says_which_way_each_end_lies(gain, metric, words):
    assert describe_gain(gain, metric) == words


@pytest.mark.parametrize(("metric", "words"), [(RMSE, "7%\nhigher"), (AUC, "0.07\nlower")])
def test_the_figure_s_axis_speaks_as_the_table_does(metric, words):
    _, axes = new_figure(3, 1)
    figures._draw_gains(axes, [Gain(-0.015, -0.07, 0.04)], metric)
    assert axes.xaxis.get_major_formatter()(-0.07, 0) == words


def test_every_group_is_compared_with_the_one_site_that_is_best_overall():
    def standings(**errors):
        sites = {name: Rival(scores=scores(rmse=error)) for name, error in errors.items()}
        return Standings(scores(rmse=1.0), Rival(scores=scores(rmse=9.0)), Rival(scores=scores(rmse=5.0)), sites)

    evaluation = EvaluationOnRows(
        standard=Standard(task=Regression()),
        rule="mean",
        predicted=Predicted(np.zeros(1), Numbers(np.zeros(1), np.ones(1)), None, {}, None),
        overall=standings(a=2.0, b=3.0),
        by="ward",
        groups={"east": standings(a=2.5, b=0.5)},
    )
    table = evaluation.group_table()
    assert dict(zip(table.header, table.rows[0], strict=True))["a, the best site overall"] == 2.5


def at_sites(**aucs):
    sites = {
        name: HoldoutScores(fusion=scores(auc=fused), own=Rival(scores=scores(auc=own)))
        for name, (own, fused) in aucs.items()
    }
    return EvaluationAtSites(standard=Standard(task=CLASSES, metric_name="auc"), rule="mean", sites=sites, tuned_on=())


def test_a_site_with_no_auc_is_named_and_not_counted():
    evaluation = at_sites(a=(0.7, 0.8), b=(0.9, 0.8), c=(None, None))
    assert "1 of 2 sites do better" in evaluation.verdict
    assert "The verdict leaves out c, where the AUC is not defined." in evaluation.notes


def test_with_no_auc_anywhere_there_is_no_verdict():
    assert "not defined on any site's holdout" in at_sites(a=(None, None)).verdict
