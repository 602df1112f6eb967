"""The kinds of job that an agent runs, and the permission that each needs from a site."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from peerfuse.fusion import distill, ensemble, portable, predict, survey, training
from peerfuse.fusion.steps import Method, Options


class JobKind(NamedTuple):
    method: Callable[..., Method[dict[str, Any]]]  # takes the seat, the facts and the options
    options: type[Options]
    permission: str | None
    needs_quorum: bool = True


JOBS = {
    "survey": JobKind(lambda me, _, job: survey.survey(me, job), survey.SurveyJob, None),
    "predict": JobKind(predict.predict, predict.PredictJob, "predict"),
    "evaluate": JobKind(predict.ballots, predict.BallotsJob, "evaluate"),
    "calibrate": JobKind(predict.ballots, predict.BallotsJob, "calibrate"),
    "distill": JobKind(distill.distill, distill.DistillJob, "distill"),
    "score": JobKind(portable.score_at_sites, portable.ScoreJob, "score", needs_quorum=False),
    "ensemble": JobKind(ensemble.ensemble, ensemble.EnsembleJob, "ensemble"),
    "visit": JobKind(partial(ensemble.ensemble, server=True), ensemble.EnsembleJob, "ensemble", needs_quorum=False),
    "train": JobKind(training.train, training.TrainJob, "train"),
}
