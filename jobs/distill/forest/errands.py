"""The jobs that work on all sites' training rows as if they were pooled: `describe`, a glm and a forest."""

import random

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.closed_forms import agree
from peerfuse.agents.simulation.errands import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.fusion.describe.describe import DESCRIBE, DescribeOptions, Description
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.distill.counting import COUNT, Counted
from peerfuse.fusion.distill.distill import Distilled
from peerfuse.fusion.distill.sources import Teaching
from peerfuse.fusion.forest.bins import Binner, Quantiles
from peerfuse.fusion.forest.finishing import FOREST_FINISH, Finish, FinishOptions
from peerfuse.fusion.forest.model import Form
from peerfuse.fusion.forest.objective import Objective
from peerfuse.fusion.forest.recipe import Recipe
from peerfuse.fusion.forest.stage import FOREST_STAGE, Stage, StageOptions
from peerfuse.fusion.forest.starting import FOREST_START, Plan, StartOptions
from peerfuse.fusion.forest.trees import Trees
from peerfuse.fusion.glm.job import GLM, GlmOptions

CUTS = (-4.0, -3.0, -2.0)
BINNER = Binner(columns=(InputColumn(name="0", kind="number"),), features=(Quantiles(column=0, cuts=CUTS, middle=1),))
UNIT = 4.0  # of the target, in the forests that are given a plan
EIGHT_BITS = 2.0**-7  # a plan's centre and unit are rounded
HALF_PRECISION = 1e-3  # that of a leaf


def _describe(draws: random.Random, roster: Roster) -> Errand[Description]:
    def check(description: Description, scene: Scene) -> Verdict:
        present = list(scene.without(description.absent))
        right = sorted(description.sites) == sorted(present)
        for summary, values in zip(description.columns, pooled_rows(present), strict=True):
            found = np.array([summary.count, summary.mean, summary.std], float)
            right &= agree(found, np.array([len(values), values.mean(), values.std(ddof=1)]), values.std())
        return Verdict(right, description.absent)

    return Errand(DESCRIBE, DescribeOptions(), check)


def _count(draws: random.Random, roster: Roster) -> Errand[Counted]:
    def check(counted: Counted, scene: Scene) -> Verdict:
        x, _ = pooled_rows(list(scene.lines))
        return Verdict(counted.own_rows == len(x))

    return Errand(COUNT, Teaching(use_labels=True), check)


def _glm(draws: random.Random, roster: Roster) -> Errand[Distilled]:
    def check(distilled: Distilled, scene: Scene) -> Verdict:
        """It is least squares on the pooled rows."""
        model = distilled.model
        slope, intercept = np.polyfit(*pooled_rows(list(scene.without(model.info.missing))), deg=1)
        return Verdict(agree(model.arrays["estimates"], np.array([intercept, slope]), 1.0), model.info.missing)

    return Errand(GLM, GlmOptions(use_labels=True, family="gaussian"), check)


def _start_forest(draws: random.Random, roster: Roster) -> Errand[Plan]:
    def check(plan: Plan, scene: Scene) -> Verdict:
        _, y = pooled_rows(list(scene.lines))
        found = np.array([plan.objective.centre, plan.objective.unit])
        return Verdict(agree(found, np.array([y.mean(), y.std()]), y.std(), EIGHT_BITS))

    return Errand(FOREST_START, StartOptions(use_labels=True, family="gaussian"), check)


def _grow_forest(draws: random.Random, roster: Roster) -> Errand[Stage]:
    centre = draws.uniform(-8, 0)

    def check(stage: Stage, scene: Scene) -> Verdict:
        """The losses are those on the pooled holdouts, before the new trees and after."""
        x, y = pooled_rows(stage.took_part, holdout=True)
        targets = (y - centre) / UNIT
        losses = np.array([np.mean(targets**2), np.mean((targets - _scores(stage.trees, x)) ** 2)])
        right = agree(stage.losses, losses, losses, HALF_PRECISION)
        return Verdict(right and stage.took_part == list(scene.without(stage.missing)), stage.missing)

    options = StageOptions(
        use_labels=True,
        plan=Plan(binner=BINNER, objective=_objective(centre)),
        recipe=Recipe(levels=1, width=1, candidates=2, least_rows=5, rate=0.5, ridge=1.0),
        done=0,
        rounds=1,
        digest="",
        gains=np.zeros(1),
    )
    return Errand(FOREST_STAGE, options, check)


def _finish_forest(draws: random.Random, roster: Roster) -> Errand[Finish]:
    centre = draws.uniform(-8, 0)

    def check(finish: Finish, scene: Scene) -> Verdict:
        """A forest with no trees always says its centre."""
        _, y = pooled_rows(list(scene.without(finish.info.missing)), holdout=True)
        error = np.sqrt(np.mean((y - centre) ** 2))
        return Verdict(agree(np.array(finish.verdict.holdout_error, float), error, error), finish.info.missing)

    form = Form(binner=BINNER, objective=_objective(centre))
    return Errand(FOREST_FINISH, FinishOptions(use_labels=True, form=form, trees=Trees.none(1), kernel=None), check)


def _objective(centre: float) -> Objective:
    return Objective(link="identity", start=(0.0,), centre=centre, unit=UNIT)


def _scores(trees: Trees, x: Array) -> Array:
    """What one round's trees add for each row. Each split adds two nodes, and the leaves are in the nodes' order."""
    bins = np.searchsorted(CUTS, x)
    rows_at = [np.ones(len(x), bool)] * len(trees)
    for node, _, threshold in trees.splits:
        rows_at += [rows_at[node] & (bins <= threshold), rows_at[node] & (bins > threshold)]

    at_leaves = np.delete(rows_at, trees.splits[:, 0], axis=0)
    return np.asarray(trees.leaves[:, 0].astype(float) @ at_leaves)


KINDS = [
    Kind(_describe, "model and rows", most_agents=5),
    Kind(_count, "model and rows"),
    Kind(_glm, "model and rows", most_agents=5),
    Kind(_start_forest, "model and rows", most_agents=5),
    Kind(_grow_forest, "model and rows", most_agents=5),
    Kind(_finish_forest, "model and rows", most_agents=5),
]
