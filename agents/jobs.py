"""The kinds of job that an agent runs, and the permission that each needs from a site."""

from collections.abc import Callable
from typing import Any, NamedTuple

from peerfuse.fusion import predict, survey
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
}
