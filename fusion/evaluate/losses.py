"""Comparing two predictors by their losses on the same labelled rows."""

from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.predictions import Numbers, Predictions
from peerfuse.fusion.tasks import Regression, Task

Z95 = 1.96


class Gain(NamedTuple):
    """How much better one predictor is than another, with a 95% interval. For a loss, it is a share of the other's."""

    middle: float
    low: float
    high: float


def true_class_probability(proba: Array, y: Array) -> Array:
    """`y` holds class indices, with -1 for a class that no site knows."""
    return np.where(y >= 0, proba[np.arange(len(y)), y], 0.0)


def losses(said: Predictions, y: Array) -> Array:
    """Each row's squared error, or whether it is wrong; NaN where there is no prediction. Classes are indices."""
    if isinstance(said, Numbers):
        return np.asarray((said.mean - y) ** 2)
    return np.where(said.answered, said.proba.argmax(axis=1) != y, np.nan)


def as_error(mean_loss: float, task: Task) -> float:
    """The RMSE, or the error rate."""
    return float(mean_loss**0.5 if isinstance(task, Regression) else mean_loss)


def gain(ours: Array, theirs: Array, task: Task) -> Gain | None:
    """In RMSE or error rate, from `losses`, on the rows that both answer."""
    both = ~np.isnan(ours + theirs)
    return loss_gain(ours[both], theirs[both], is_root=isinstance(task, Regression))


def loss_gain(ours: Array, theirs: Array, is_root: bool) -> Gain | None:
    """The interval is the delta method's, for the log of the ratio of the mean losses."""
    if len(ours) < 2 or not ours.mean() or not theirs.mean():
        return None
    spread = np.std(ours / ours.mean() - theirs / theirs.mean(), ddof=1) / len(ours) ** 0.5
    ratios = ours.mean() / theirs.mean() * np.exp(np.array([0, Z95, -Z95]) * spread)
    if is_root:
        ratios = np.sqrt(ratios)
    return Gain(*(1 - ratios).tolist())
