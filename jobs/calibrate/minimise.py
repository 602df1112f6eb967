"""Fitting a few numbers to labelled rows that may lie at several sites. Only sums over rows are exchanged."""

import random
from collections.abc import Callable
from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.encoding import encoded
from peerfuse.fusion.runtime.in_memory import run_together
from peerfuse.fusion.runtime.steps import Method, T, add_up, compute
from peerfuse.fusion.runtime.sums import bounded

ITERATIONS = 6
NUDGE = 1e-4  # for slopes by differences
STEP_SIZES = (0, 1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 8)
LOSSES = bounded(2.0**36, 16)


def add_up_losses(values: Array | list[float]) -> Method[Array]:
    """The total is exactly the same on every member, so that they all choose alike."""
    return add_up(np.clip(np.nan_to_num(values), -LOSSES.largest, LOSSES.largest), LOSSES)


def minimise(row_losses: Callable[[Array], Array], limits: Array, prior: float) -> Method[Array]:
    """The θ within ±`limits` that has the least Σ row_losses(θ) + prior·|θ|²/2. The search starts from zero.

    The losses are negative log-likelihoods, so the outer products of their slopes stand for the curvature (the
    method of Berndt, Hall, Hall and Hausman). An iteration is two sums: one for a direction, and one for how far.
    """

    def moments(theta: Array) -> Array:
        here = row_losses(theta)
        slopes = np.array([(row_losses(theta + nudge) - here) / NUDGE for nudge in NUDGE * np.eye(len(theta))])
        return np.vstack([slopes.sum(axis=1), slopes @ slopes.T])

    def totals(trials: Array) -> list[float]:
        return [float(row_losses(trial).sum()) for trial in trials]

    theta = np.zeros(len(limits))
    for _ in range(ITERATIONS):
        summed = yield from add_up_losses((yield from compute(partial(moments, theta))))
        slope = summed[0] + prior * theta
        curvature = summed[1:] + prior * np.eye(len(theta))
        direction = -np.linalg.lstsq(curvature, slope, rcond=None)[0]

        trials = np.clip(theta + np.outer(STEP_SIZES, direction), -limits, limits)
        losses = yield from add_up_losses((yield from compute(partial(totals, trials))))
        theta = trials[np.argmin(losses + prior * np.sum(trials**2, axis=1) / 2)]
    return theta


def run_by_oneself(method: Method[T]) -> T:
    """For the asker, who holds all the rows: each sum is its own term."""
    return run_together({"asker": encoded(method, members=1, masker=None)}, random.Random(0))["asker"]
