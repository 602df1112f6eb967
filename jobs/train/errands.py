"""Training in the simulator."""

import random

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.agents.simulation.sites import LEARNING_RATE, number_of, training_row
from peerfuse.experts.trainable import State
from peerfuse.jobs.train.job import TRAIN_FINISH, TRAIN_STAGE, TRAIN_START
from peerfuse.jobs.train.scaling import Scaling
from peerfuse.jobs.train.stages import (
    Advanced,
    Finished,
    Recipe,
    StageOptions,
    Started,
    StartOptions,
)

UNSCALED = Scaling(columns=("0",), classes=())


def _start_training(draws: random.Random, roster: Roster) -> Errand[Started]:
    def check(started: Started, scene: Scene) -> Verdict:
        y = np.array([training_row(number_of(name))[1] for name in scene.lines])
        return Verdict(agree(np.array(started.scaling.y_centre), np.array(y.mean()), 1.0))

    return Errand(TRAIN_START, StartOptions(recipe=Recipe(scheme="ring")), check)


def _train(draws: random.Random, roster: Roster) -> Errand[Advanced]:
    recipe = Recipe(scheme=draws.choice(["ring", "average"]), iterations=1)
    before = np.array([draws.random(), draws.random()])

    def check(advanced: Advanced, scene: Scene) -> Verdict:
        took_part, missing = advanced.stage.took_part, advanced.stage.missing
        after = before
        if recipe.scheme == "ring":
            for name in sorted(took_part):
                after = _learn(after, name)
        elif took_part:
            after = np.mean([_learn(before, name) for name in took_part], axis=0)
        got = np.array([advanced.state["weights0"].item(), advanced.state["bias0"].item()])
        return Verdict(agree(got, after, 1.0) and {*took_part, *missing} == {*scene.lines}, missing)

    return Errand(TRAIN_STAGE, _stage(recipe, before), check)


def _finish_training(draws: random.Random, roster: Roster) -> Errand[Finished]:
    slope, intercept = line = np.array([draws.random(), draws.random()])

    def check(finished: Finished, scene: Scene) -> Verdict:
        """Which sites' holdouts counted is not said, so the error need only lie among theirs."""
        misses = [abs(slope * x + intercept - y) for x, y in (training_row(number_of(name)) for name in scene.lines)]
        error = finished.holdout_error or 0
        return Verdict(min(misses) - 1e-9 <= error <= max(misses) + 1e-9 and finished.arrays["bias0"] == intercept)

    return Errand(TRAIN_FINISH, _stage(Recipe(scheme="ring"), line), check)


def _stage(recipe: Recipe, line: Array) -> StageOptions:
    state: State = {"optimiser.t": np.array(1), "weights0": line[None, :1], "bias0": line[1:]}
    return StageOptions(recipe=recipe, scaling=UNSCALED, state=state, done={}, iteration=0)


def _learn(line: Array, name: str) -> Array:
    """A step of gradient descent on each of the site's two rows."""
    x, y = training_row(number_of(name))
    for _ in range(2):
        line = line + LEARNING_RATE * (y - line @ [x, 1]) * np.array([x, 1])
    return line


KINDS = [
    Kind(_start_training, "rows to train on"),
    Kind(_train, "rows to train on"),
    Kind(_finish_training, "rows to train on"),
]
