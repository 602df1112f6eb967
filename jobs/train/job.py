"""The jobs of training: its start, one stage, and its finish.

A stage is some laps of the ring, or one iteration of fusion. The asker holds the state between stages, as a
checkpoint, so the model is never lost with a site.
"""

import numpy as np

from peerfuse.experts.data.table import NO_TARGET
from peerfuse.experts.trainable import State
from peerfuse.fusion.pooled.row_counts import fewest_people, pooled_row_count
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, T, add_up, compute, gather
from peerfuse.fusion.survey.fills import refuse_fills
from peerfuse.jobs.train.ring import go_round
from peerfuse.jobs.train.server import iterate
from peerfuse.jobs.train.stages import Advanced, Finished, StageOptions, Started, StartOptions
from peerfuse.jobs.train.team import Learner, form_team
from peerfuse.tables.counts import RowCount

UNUSABLE = "a gap, a value far out, or an unknown class"
PART_BYTES = 16 << 20
IN_THE_CLEAR = Masks("refused", "training on the sites' parameters")


def start(me: Seat, facts: Facts, options: StartOptions) -> Method[Started]:
    team = yield from form_team(me, facts, options.recipe, None, None)
    learner = team.learner
    yield from refuse_fills(me, facts, learner.data if learner else None, in_inputs=True)
    rows = yield from pooled_row_count(me, (yield from compute(lambda: _own_rows(me, learner))), [NO_TARGET, UNUSABLE])

    started = None
    if learner and me.name == team.leader:
        state = learner.model.state()
        yield from compute(lambda: learner.check_export(state))  # so that no training is lost to it
        started = Started(state=state, scaling=learner.scaling, text_labels=facts.task.text_labels, row_count=rows)
    return (yield from _from_whoever_has_it(Started, started))


def _own_rows(me: Seat, learner: Learner | None) -> RowCount:
    if learner is None or me.site.table is None:
        return RowCount()
    rows = np.arange(len(learner.data.rows))
    parts = np.array_split(rows, -(-learner.data.rows.nbytes // PART_BYTES))  # images may fill most of the memory
    usable = sum(len(learner.scaling.pairs(learner.data.take(part))[1]) for part in parts if len(part))
    return me.site.table.count.without(UNUSABLE, len(rows) - usable)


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
        error = learner.scaling.task.as_error(loss / rows) * learner.scaling.y_scale if rows else None
        yield from compute(lambda: learner.check_export(options.state))
        form, arrays = yield from compute(learner.model.export)
        finished = Finished.model_validate({"arrays": arrays, "form": form, "holdout_error": error})
    return (yield from _from_whoever_has_it(Finished, finished))


def _holdout_loss(me: Seat, learner: Learner | None, state: State) -> tuple[int, float]:
    """The number of rows, and the wrong classes or squared errors among them."""
    if learner is None or me.holdout is None:
        return 0, 0.0
    x, y = learner.validation_pairs(me.holdout)
    if me.gate.few(fewest_people(me.site.holdout_table, np.array(len(y)))):
        return 0, 0.0
    return len(y), float(learner.scaling.task.predictions(learner.outputs(state, x)).losses(y).sum())


def _from_whoever_has_it(kind: type[T], outcome: T | None) -> Method[T]:
    (found,) = (yield from gather(kind, outcome)).values()
    return found


TRAIN_START = Job("train start", StartOptions, Started, permission="train", masks=IN_THE_CLEAR, method=start)
TRAIN_STAGE = Job("train", StageOptions, Advanced, permission="train", masks=IN_THE_CLEAR, method=advance)
TRAIN_FINISH = Job("train finish", StageOptions, Finished, permission="train", masks=IN_THE_CLEAR, method=finish)
