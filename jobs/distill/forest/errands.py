"""A forest's jobs in the simulator."""

import random

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.jobs.distill.forest.bins import Binner, Quantiles
from peerfuse.jobs.distill.forest.finish import FOREST_FINISH, Finish, FinishOptions
from peerfuse.jobs.distill.forest.model import Form
from peerfuse.jobs.distill.forest.settings import Settings
from peerfuse.jobs.distill.forest.stage import FOREST_STAGE, Stage, StageOptions
from peerfuse.jobs.distill.forest.start import FOREST_START, Setup, StartOptions
from peerfuse.jobs.distill.forest.trees import Trees
from peerfuse.jobs.distill.objective import Objective

CUTS = (-4.0, -3.0, -2.0)
BINNER = Binner(columns=(InputColumn(name="0", kind="number"),), features=(Quantiles(column=0, cuts=CUTS, middle=1),))
UNIT = 4.0  # of the target, in the forests that are given a setup
EIGHT_BITS = 2.0**-7  # a setup's centre and unit are rounded
HALF_PRECISION = 1e-3  # that of a leaf


def _start_forest(draws: random.Random, roster: Roster) -> Errand[Setup]:
    def check(setup: Setup, scene: Scene) -> Verdict:
        _, y = pooled_rows(list(scene.lines))
        found = np.array([setup.objective.centre, setup.objective.unit])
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
        setup=Setup(binner=BINNER, objective=_objective(centre)),
        settings=Settings(levels=1, width=1, candidates=2, least_rows=5, rate=0.5, ridge=1.0),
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
    return Errand(FOREST_FINISH, FinishOptions(use_labels=True, form=form, trees=Trees.none(1)), check)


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
    Kind(_start_forest, "model and rows", most_agents=5),
    Kind(_grow_forest, "model and rows", most_agents=5),
    Kind(_finish_forest, "model and rows", most_agents=5),
]
