"""The kinds of job that an agent runs. A new one is a file with a `Job` in it, and a line here."""

from typing import Any

from peerfuse.fusion.describe.describe import DESCRIBE
from peerfuse.fusion.distill.counting import COUNT
from peerfuse.fusion.distill.distill import DISTILL
from peerfuse.fusion.ensemble.ensemble import ENSEMBLE, VISIT
from peerfuse.fusion.evaluate.at_sites import EVALUATE_AT_SITE
from peerfuse.fusion.evaluate.calibrate_at_sites import CALIBRATE_AT_SITES
from peerfuse.fusion.evaluate.poll import POLL_TO_CALIBRATE, POLL_TO_EVALUATE
from peerfuse.fusion.evaluate.score import SCORE
from peerfuse.fusion.forest.finishing import FOREST_FINISH
from peerfuse.fusion.forest.stage import FOREST_STAGE
from peerfuse.fusion.forest.starting import FOREST_START
from peerfuse.fusion.glm.job import GLM
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.private.release import RELEASE
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.survey.survey import SURVEY
from peerfuse.fusion.train.train import TRAIN_FINISH, TRAIN_STAGE, TRAIN_START

JOBS: list[Job[Any, Any]] = [
    SURVEY,
    PREDICT,
    POLL_TO_EVALUATE,
    POLL_TO_CALIBRATE,
    EVALUATE_AT_SITE,
    CALIBRATE_AT_SITES,
    SCORE,
    DESCRIBE,
    COUNT,
    DISTILL,
    FOREST_START,
    FOREST_STAGE,
    FOREST_FINISH,
    GLM,
    RELEASE,
    ENSEMBLE,
    VISIT,
    TRAIN_START,
    TRAIN_STAGE,
    TRAIN_FINISH,
]


def find_job(name: str) -> Job[Any, Any] | None:
    for job in JOBS:
        if job.name == name:
            return job
    return None
