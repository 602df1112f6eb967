"""The jobs that make one model, or score one."""

import importlib.util
import random

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.closed_forms import agree
from peerfuse.agents.simulation.errands import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.sites import LEARNING_RATE, number_of, training_row
from peerfuse.experts.trainable import State
from peerfuse.fusion.distill.details import DistilledDetails
from peerfuse.fusion.distill.distill import DISTILL, Distilled, DistillOptions
from peerfuse.fusion.ensemble.ensemble import ENSEMBLE, VISIT, Collected
from peerfuse.fusion.evaluate.score import SCORE, ScoreOptions, Scores
from peerfuse.fusion.formats.model_file import ModelInfo, Stored
from peerfuse.fusion.runtime.job import NoOptions
from peerfuse.fusion.train.recipe import Recipe
from peerfuse.fusion.train.scaling import Scaling
from peerfuse.fusion.train.stages import (
    Advanced,
    Finished,
    StageOptions,
    Started,
    StartOptions,
    TrainedLayers,
)
from peerfuse.fusion.train.train import TRAIN_FINISH, TRAIN_STAGE, TRAIN_START

UNSCALED = Scaling(columns=("0",), classes=())


def _distill(draws: random.Random, roster: Roster) -> Errand[Distilled]:
    def check(distilled: Distilled, scene: Scene) -> Verdict:
        """It is ridge regression on the pooled rows, in the units that the file states."""
        model = distilled.model
        details = model.details(DistilledDetails)
        x, y = pooled_rows(list(model.info.contributors))
        z = (x - details.encoder.centres[0]) / details.encoder.scales[0]
        y = (y - details.y[0]) / details.y[1]
        slope = np.sum((z - z.mean()) * y) / (np.sum((z - z.mean()) ** 2) + details.ridge)
        right = agree(model.arrays["weights"][:, 0], np.array([y.mean() - slope * z.mean(), slope]), 1.0)
        return Verdict(right and {*model.info.contributors, *model.info.missing} == {*scene.lines}, model.info.missing)

    return Errand(DISTILL, DistillOptions(surrogate="linear", use_labels=True), check)


def _collect(draws: random.Random, roster: Roster) -> Errand[Collected]:
    job = draws.choice([ENSEMBLE, VISIT])

    def check(collected: Collected, scene: Scene) -> Verdict:
        info = collected.model.info
        graphs = dict(zip(info.contributors, collected.model.arrays.values(), strict=True))
        present = {name: line for name, line in scene.lines.items() if name not in info.missing}
        right = all(name in graphs and graphs[name].tobytes() == line.to_onnx() for name, line in present.items())
        return Verdict(right and (job is VISIT or len(graphs) == len(present)), info.missing)

    return Errand(job, NoOptions(), check)


def _score(draws: random.Random, roster: Roster) -> Errand[Scores]:
    slope, intercept = draws.random(), draws.random()
    details = TrainedLayers(
        activation="identity",
        output="identity",
        holdout_error=None,
        recipe=Recipe(scheme="ring"),
        scaling=UNSCALED,
        history=[],
    )
    arrays = {"weights0": np.array([[slope]]), "bias0": np.array([intercept])}
    model = Stored.of(ModelInfo(kind="trained", columns=("0",), named=False), details, arrays)

    def check(scores: Scores, scene: Scene) -> Verdict:
        if {*scores.sites, *scores.absent} != {*scene.lines}:
            return Verdict(False)

        right = True
        for name, said in scores.sites.items():
            x, y = pooled_rows([name], holdout=True)
            misses = np.array([scene.lines[name].predict(x[:, None])[0], slope * x + intercept]) - y
            right &= agree(np.array([said.own, said.model]), np.sqrt(np.mean(misses**2, axis=1)), 1.0)
        return Verdict(right, scores.absent)

    return Errand(SCORE, ScoreOptions(model=model), check)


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
    Kind(_distill, "model and rows", most_agents=6, how_often=0.5),
    Kind(_score, "model and rows"),
    Kind(_start_training, "rows to train on"),
    Kind(_train, "rows to train on"),
    Kind(_finish_training, "rows to train on"),
]
if importlib.util.find_spec("onnxruntime"):
    KINDS.append(Kind(_collect, "model", most_agents=8, how_often=0.6))
