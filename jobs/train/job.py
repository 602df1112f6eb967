"""The jobs of training: its start, one stage, and its finish.

A stage is some laps of the ring, or one iteration of fusion. The asker holds the state between stages, as a
checkpoint, so the model is never lost with a site.
"""

import numpy as np

from peerfuse.experts.trainable import State
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, T, add_up, compute, gather
from peerfuse.fusion.tasks import Classification, Regression, has_text_labels
from peerfuse.fusion.train.learner import Learner
from peerfuse.fusion.train.ring import go_round
from peerfuse.fusion.train.server import iterate
from peerfuse.fusion.train.stages import Advanced, Finished, StageOptions, Started, StartOptions
from peerfuse.fusion.train.team import form_team

IN_THE_CLEAR = Masks("refused", "training on the sites' parameters")


def start(me: Seat, facts: Facts, options: StartOptions) -> Method[Started]:
    team = yield from form_team(me, facts, options.recipe, None, None)
    started = None
    if team.learner and me.name == team.leader:
        learner, state = team.learner, team.learner.model.state()
        yield from compute(lambda: learner.check_export(state))  # so that no training is lost to it
        started = Started(state=state, scaling=learner.scaling, text_labels=has_text_labels(facts.task))
    return (yield from _from_whoever_has_it(Started, started))


def advance(me: Seat, facts: Facts, options: StageOptions) -> Method[Advanced]:
    team = yield from form_team(me, facts, options.recipe, options.scaling, options.state)
    advanced = None
    if team.learner:
        scheme = go_round if options.recipe.scheme == "ring" else iterate
        advanced = yield from scheme(me, team.learner, team, options)
    return (yield from _from_whoever_has_it(Advanced, advanced))


def finish(me: Seat, facts: Facts, options: StageOptions) -> Method[Finished]:
    team = yield from form_team(me, facts, options.recipe, options.scaling, options.state)
    learner = team.learner
    rows, loss = yield from add_up(np.array((yield from compute(lambda: _holdout_loss(me, learner, options.state)))))

    finished = None
    if learner and me.name == team.leader:
        error = loss / rows if rows else None
        if error is not None and isinstance(learner.scaling.task, Regression):
            error = error**0.5 * learner.scaling.y_scale
        yield from compute(lambda: learner.check_export(options.state))
        form, arrays = yield from compute(learner.model.export)
        finished = Finished.model_validate({"arrays": arrays, "form": form, "holdout_error": error})
    return (yield from _from_whoever_has_it(Finished, finished))


def _holdout_loss(me: Seat, learner: Learner | None, state: State) -> tuple[int, float]:
    """The number of rows, and the wrong classes or squared errors among them."""
    if learner is None or me.holdout is None:
        return 0, 0.0
    x, y = learner.validation_pairs(me.holdout)
    out = learner.outputs(state, x)
    each = out.argmax(axis=1) != y if isinstance(learner.scaling.task, Classification) else (out[:, 0] - y) ** 2
    return len(y), float(each.sum())


def _from_whoever_has_it(kind: type[T], outcome: T | None) -> Method[T]:
    (found,) = (yield from gather(kind, outcome)).values()
    return found


TRAIN_START = Job("train start", StartOptions, Started, permission="train", masks=IN_THE_CLEAR, method=start)
TRAIN_STAGE = Job("train", StageOptions, Advanced, permission="train", masks=IN_THE_CLEAR, method=advance)
TRAIN_FINISH = Job("train finish", StageOptions, Finished, permission="train", masks=IN_THE_CLEAR, method=finish)
