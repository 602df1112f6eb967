"""Comparing two predictors on the same labelled rows."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.rule import Fused

Z95 = 1.96


def losses(said: Fused, y: Array) -> Array:
    """Each row's squared error, or whether it is wrong; NaN where there is no prediction."""
    if said.proba is None:
        return np.asarray((said.mean - y) ** 2)
    return np.where(np.isnan(said.proba[:, 0]), np.nan, said.proba.argmax(axis=1) != y)


def gain(ours: Array, theirs: Array, root: bool) -> list[float] | None:
    """The share by which our error is lower, on the rows that both answer, and its 95% interval.

    The interval is the delta method's, for the log of a ratio of paired means.
    """
    both = ~np.isnan(ours + theirs)
    ours, theirs = ours[both], theirs[both]
    if len(ours) < 2 or not ours.mean() or not theirs.mean():
        return None
    spread = np.std(ours / ours.mean() - theirs / theirs.mean(), ddof=1) / len(ours) ** 0.5
    ratios = ours.mean() / theirs.mean() * np.exp(np.array([0, Z95, -Z95]) * spread)
    return list(map(float, 1 - ratios ** (0.5 if root else 1)))
