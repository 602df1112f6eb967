"""Verma et al.'s ways of training one model: round a ring (§4), or by fusing parameters (§5, second algorithm).

A job is one stage: some laps of the ring, or one iteration of fusion. The asker holds the state between stages,
as a checkpoint, so the model is never lost with a site.
"""

from collections import Counter
from typing import Any

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.adapters.pytorch import TorchModel
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.trainable import State, trainable
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.steps import Method, Receive, Seat, Send, compute, gather, query
from peerfuse.fusion.train.learner import Learner
from peerfuse.fusion.train.model import Scaling
from peerfuse.fusion.train.parameters import combine, least_squares_weights, signature
from peerfuse.fusion.train.recipe import Recipe

LAPS = 40  # in one stage
VALIDATION_ROWS = 5000
# Mixing updates that point different ways shortens the step, so the server also tries it this much longer.
STRETCHES = (0.0, 0.5, 1.0)


class TrainOptions(Frozen):
    recipe: Recipe
    scaling: Scaling | None = None  # fixed by the first stage, as is the state
    state: dict[str, np.ndarray[Any, Any]] | None = None
    done: dict[str, int] = Field(default_factory=dict)  # batches that each site has given to the ring
    iteration: int = Field(default=0, ge=0)
    finish: bool = False


def train(me: Seat, facts: Facts, job: TrainOptions) -> Method[dict[str, Any]]:
    me.refuse_masks("training on the sites' parameters")
    learner, note = None, dict[str, Any]()
    try:
        learner = yield from query(lambda: _learner(me, facts, job))
        holdout = len(me.site.holdout.rows) if me.site.holdout else 0
        note = {"shape": signature(learner.model.state()), "batches": learner.batches, "holdout": holdout}
    except ModelFailure as failure:
        note = {"failed": str(failure)}
    notes = yield from gather(note)
    missing = {name: str(note["failed"]) for name, note in notes.items() if "failed" in note}
    shapes = Counter(note["shape"] for note in notes.values() if "shape" in note).most_common()
    if not shapes:
        raise InputError("no site can train; site {}: {}".format(*next(iter(missing.items()))))
    if job.state is None and len(shapes) > 1 and shapes[0][1] == shapes[1][1]:
        first, second = (
            next(name for name, note in notes.items() if note.get("shape") == shape) for shape, _ in shapes[:2]
        )
        raise InputError(
            f"the models of {first} and {second} have different shapes; every site must name one architecture"
        )
    shape = shapes[0][0] if job.state is None else signature(job.state)
    missing |= {name: "its model has other shapes" for name, note in notes.items() if note.get("shape", shape) != shape}
    me.require_quorum(missing)
    able = {name: note for name, note in notes.items() if name not in missing}
    learner = learner if me.name in able else None
    leads = learner is not None and me.name == min(able)

    if job.state is None:
        result = (
            {"state": learner.model.state(), "scaling": learner.scaling.model_dump()} if learner and leads else None
        )
    elif job.finish:
        result = yield from _finish(me, learner, job.state, leads)
    elif job.recipe.scheme == "ring":
        result = yield from _ring(me, learner, job, job.state, {name: note["batches"] for name, note in able.items()})
    else:
        result = yield from _iteration(me, learner, job, job.state, able)
    outcome: dict[str, Any] = next(iter((yield from gather(result)).values()))  # one site has it
    return outcome | {"missing": missing | outcome.get("missing", {})}


def _learner(me: Seat, facts: Facts, job: TrainOptions) -> Learner:
    site, recipe = me.site, job.recipe
    if me.refusal or site.train is None or site.train.y is None:
        raise ModelFailure(me.refusal or "it has no train_data with the target in it")
    scaling = job.scaling or Scaling.of(facts, standardise=not isinstance(site.expert.model, TorchModel))
    if site.train.rows.texts or not scaling.columns or set(scaling.columns) != set(site.train.rows.names):
        raise ModelFailure("training needs the same numeric columns at every site")
    model = trainable(site.expert, len(scaling.columns), scaling.classes, recipe.learning_rate, recipe.seed)
    return Learner(model, scaling, site.train, recipe)


def _ring(
    me: Seat, learner: Learner | None, job: TrainOptions, state: State, batches: dict[str, int]
) -> Method[dict[str, Any] | None]:
    if learner is None:
        return None
    ring = sorted(batches)
    before, after = ring[ring.index(me.name) - 1], ring[(ring.index(me.name) + 1) % len(ring)]
    laps = min(LAPS, 1 + max(0, *(total - job.done.get(name, 0) for name, total in batches.items())))
    token: dict[str, Any] = {"state": state, "done": dict(job.done), "missing": {}, "updates": 0}
    for lap in range(laps):
        if lap or me.name != ring[0]:
            token = yield Receive(before)
        token["updates"] *= me.name != ring[0]  # it counts those of one lap
        if (at := token["done"].get(me.name, 0)) < learner.batches and me.name not in token["missing"]:
            try:
                token["state"] = yield from query(lambda at=at, state=token["state"]: learner.learn(state, at, at + 1))  # type: ignore[misc]
                token["done"][me.name], token["updates"] = at + 1, token["updates"] + 1
            except ModelFailure as failure:
                token["missing"][me.name] = str(failure)  # the model goes on as it came
        if lap == laps - 1 and me.name == ring[-1]:
            took_part = [name for name in ring if token["done"].get(name, 0) > job.done.get(name, 0)]
            progress = [sum(token["done"].get(name, 0) for name in ring), sum(batches.values())]
            return token | {"took_part": took_part, "over": token["updates"] == 0, "progress": progress}
        yield Send(after, token)
    return None


def _iteration(
    me: Seat, learner: Learner | None, job: TrainOptions, state: State, able: dict[str, Any]
) -> Method[dict[str, Any] | None]:
    recipe, weighted = job.recipe, job.recipe.scheme == "weighted"
    server = recipe.server or max(able, key=lambda name: able[name]["holdout"])
    if server not in able or (weighted and not able[server]["holdout"]):
        raise InputError(
            f"site {server} can't be the server: it must be up, allow train, and have holdout_data to validate on"
        )
    if learner is None:
        return None
    first, last = (learner.batches * step // recipe.iterations for step in (job.iteration, job.iteration + 1))
    try:
        yield Send(
            server, {"state": (yield from query(lambda: learner.learn(state, first, last))), "batches": last - first}
        )
    except ModelFailure as failure:
        yield Send(server, {"failed": str(failure)})
    if me.name != server:
        return None
    letters, missing = {}, {}
    for name in able:
        letter = yield Receive(name)
        if "failed" in letter:
            missing[name] = str(letter["failed"])
        elif letter["batches"]:
            letters[name] = letter
    states = [letter["state"] for letter in letters.values()]

    def fuse() -> tuple[State, Array]:
        weights = np.array([letter["batches"] for letter in letters.values()], float)
        if not (weighted and me.site.holdout):
            return combine(states, weights / weights.sum()), weights / weights.sum()
        x, y = learner.scaling.pairs(me.site.holdout.thinned(VALIDATION_ROWS))
        truth = np.eye(len(learner.scaling.classes))[y] if learner.scaling.classes else y[:, None]
        weights = least_squares_weights(np.array([learner.outputs(own, x) for own in states]), truth)
        mixed = combine(states, weights)
        further = [
            mixed | {name: mixed[name] + more * (mixed[name] - state[name]) for name in learner.model.learned}
            for more in STRETCHES
        ]
        return min(further, key=lambda own: float(np.sum((learner.outputs(own, x) - truth) ** 2))), weights

    state, weights = (yield from compute(fuse)) if states else (state, np.empty(0))  # the last good model stays
    over = job.iteration + 1 >= recipe.iterations
    shares = dict(zip(letters, weights.tolist(), strict=True))
    return {
        "state": state,
        "missing": missing,
        "took_part": list(letters),
        "weights": shares,
        "server": server,
        "over": over,
    }


def _finish(me: Seat, learner: Learner | None, state: State, leads: bool) -> Method[dict[str, Any] | None]:
    def own_error() -> list[float] | None:
        if learner is None or me.site.holdout is None:
            return None
        x, y = learner.scaling.pairs(me.site.holdout.thinned(VALIDATION_ROWS))
        out = learner.outputs(state, x)
        return [len(y), float(np.sum(out.argmax(axis=1) != y if learner.scaling.classes else (out[:, 0] - y) ** 2))]

    errors = yield from gather((yield from compute(own_error)))
    if learner is None or not leads:
        return None
    learner.model.load(state)
    details, arrays = yield from compute(learner.model.export)
    count, total = np.sum([[0, 0], *errors.values()], axis=0)
    error = (
        None
        if not count
        else total / count
        if learner.scaling.classes
        else (total / count) ** 0.5 * learner.scaling.y_scale
    )
    return {"details": details | {"holdout_error": error}, "arrays": arrays}
