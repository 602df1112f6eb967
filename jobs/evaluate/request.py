"""What an asker wants of an evaluation, and the standard that follows from it."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array
from peerfuse.client.long_work.stages import Progress
from peerfuse.errors import InputError
from peerfuse.fusion.tasks import Task, check_coverage
from peerfuse.jobs.evaluate.scores import Standard
from peerfuse.jobs.predict.tuning import GivenCalibration


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keywords of `Swarm.evaluate`."""

    metric: str | None = None
    by: str | None = None
    target: str | None = None
    rule: str | None = None
    coverage: float = 0.9
    calibration: GivenCalibration = None
    threshold: float | None = None
    positive: object = None
    via: str | None = None
    progress: Progress | None = None

    def standard(self, task: Task, y: Array | None) -> Standard:
        """`y` holds the labels, if the asker has them."""
        check_coverage(self.coverage)
        classes, metric = task.classes, task.find_metric(self.metric)
        cutoff = None if self.threshold is None else task.cutoff(self.threshold, self.positive)

        positive = task.find_positive(self.positive)
        if positive is None and metric.needs_positive:
            raise InputError(f"the {metric.title} needs `positive`: one of {', '.join(classes[:12])}")
        if positive is None and len(classes) == 2:
            positive = _rarer_class(classes, y)

        return Standard(
            task=task,
            metric_name=metric.name,
            coverage=float(self.coverage),
            positive=positive,
            cutoff=cutoff,
        )


def _rarer_class(classes: tuple[str, ...], y: Array | None) -> str:
    """Or, with no labels to count, the second. The evaluation names the one that it took."""
    if y is not None and np.sum(y == 0) < np.sum(y == 1):
        return classes[0]
    return classes[1]
