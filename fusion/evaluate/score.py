"""Each site compares a stored model with its own, on its own holdout. Only the two errors leave it."""

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.expert import Expert, ModelFailure, Vote
from peerfuse.fusion.evaluate.losses import Gain, as_error, gain, losses
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.portable import predictor
from peerfuse.fusion.predictions import Numbers, Probabilities
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather_or_absent, query
from peerfuse.fusion.tasks import Classification, Task, task_of

SCORED_ROWS = 20_000


class ScoreOptions(Frozen):
    model: Stored


class SiteScore(Frozen):
    rows: int
    own: float  # the error of the site's model
    model: float
    gain: Gain | None


class Scores(Frozen):
    sites: dict[str, SiteScore]
    absent: dict[str, str]


def score_at_sites(me: Seat, facts: Facts, options: ScoreOptions) -> Method[Scores]:
    sites, absent = yield from gather_or_absent(SiteScore, _score(me, options.model))
    return Scores(sites=sites, absent=absent)


def _score(me: Seat, model: Stored) -> Method[SiteScore]:
    expert, task = me.expert, model.info.task
    if me.holdout is None:
        raise ModelFailure("it has no holdout_data")
    data = me.holdout.thinned(SCORED_ROWS)
    if not data.rows.has(model.info.columns) or task_of(expert.classes).name != task.name:
        raise ModelFailure("its holdout doesn't have the model's columns and kind of target")
    assert data.y is not None

    vote = yield from query(lambda: expert.vote(data.rows))
    said = yield from compute(lambda: predictor(model)(data.rows.select(model.info.columns)))
    both = vote.ok & said.answered
    if not both.any():
        raise ModelFailure("no holdout row suits both models")

    own, theirs = _own_losses(expert, vote, data.y)[both], losses(said, _truth(task, data.y))[both]
    errors = as_error(own.mean(), task), as_error(theirs.mean(), task)
    return SiteScore(rows=len(own), own=errors[0], model=errors[1], gain=gain(theirs, own, task))


def _own_losses(expert: Expert, vote: Vote, y: Array) -> Array:
    task = task_of(np.unique(expert.classes).tolist())
    if isinstance(task, Classification):
        return losses(Probabilities(task.widen(vote.values, expert.classes)), task.places(y))
    return losses(Numbers(*vote.values.T), y)


def _truth(task: Task, y: Array) -> Array:
    return task.places(y) if isinstance(task, Classification) else y


SCORE = Job(
    "score",
    ScoreOptions,
    Scores,
    permission="score",
    masks=Masks("refused", "a score for each site"),
    method=score_at_sites,
    needs_quorum=False,
    slow_import="onnx",
)
