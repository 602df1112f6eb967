"""Comparing two predictors on the same labelled rows."""

from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.predictions import Numbers, Predictions
from peerfuse.fusion.tasks import Regression, Task

Z95 = 1.96


class Gain(NamedTuple):
    """The share by which an error is lower than another, and its 95% interval."""

    middle: float
    low: float
    high: float


def losses(said: Predictions, y: Array) -> Array:
    """Each row's squared error, or whether it is wrong; NaN where there is no prediction. Classes are indices."""
    if isinstance(said, Numbers):
        return np.asarray((said.mean - y) ** 2)
    return np.where(said.answered, said.proba.argmax(axis=1) != y, np.nan)


def as_error(mean_loss: float, task: Task) -> float:
    """The RMSE, or the error rate."""
    return float(mean_loss**0.5 if isinstance(task, Regression) else mean_loss)


def gain(ours: Array, theirs: Array, task: Task) -> Gain | None:
    """From losses, on the rows that both answer. The interval is the delta method's, for the log of the ratio."""
    both = ~np.isnan(ours + theirs)
    ours, theirs = ours[both], theirs[both]
    if len(ours) < 2 or not ours.mean() or not theirs.mean():
        return None
    spread = np.std(ours / ours.mean() - theirs / theirs.mean(), ddof=1) / len(ours) ** 0.5
    ratios = ours.mean() / theirs.mean() * np.exp(np.array([0, Z95, -Z95]) * spread)
    return Gain(*(1 - as_error(ratio, task) for ratio in ratios))
