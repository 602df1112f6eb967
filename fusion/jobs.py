"""The kinds of job that an agent runs, and the permission that each needs from a site."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from peerfuse._types import Frozen
from peerfuse.fusion.distill import distill
from peerfuse.fusion.ensemble import ensemble
from peerfuse.fusion.evaluate import score
from peerfuse.fusion.predict import predict
from peerfuse.fusion.runtime.steps import Method
from peerfuse.fusion.survey import survey
from peerfuse.fusion.train import train as training


class JobKind(NamedTuple):
    method: Callable[..., Method[dict[str, Any]]]  # takes the seat, the facts and the options
    options: type[Frozen]
    permission: str | None
    needs_quorum: bool = True


JOBS = {
    "survey": JobKind(lambda me, _, job: survey.survey(me, job), survey.SurveyOptions, None),
    "predict": JobKind(predict.predict, predict.PredictOptions, "predict"),
    "evaluate": JobKind(predict.ballots, predict.BallotsOptions, "evaluate"),
    "calibrate": JobKind(predict.ballots, predict.BallotsOptions, "calibrate"),
    "distill": JobKind(distill.distill, distill.DistillOptions, "distill"),
    "score": JobKind(score.score_at_sites, score.ScoreOptions, "score", needs_quorum=False),
    "ensemble": JobKind(ensemble.ensemble, ensemble.EnsembleOptions, "ensemble"),
    "visit": JobKind(partial(ensemble.ensemble, server=True), ensemble.EnsembleOptions, "ensemble", needs_quorum=False),
    "train": JobKind(training.train, training.TrainOptions, "train"),
}
