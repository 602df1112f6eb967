"""Counting rows by their times, on a grid of round numbers that is only as fine as a curve needs.

A product-limit curve needs the order of events and censorings, not their times. Over a stretch that holds only
events, its factors multiply out to (n - d) / n, however they are spread. So a stretch is cut up only if it holds both
kinds and their order could matter, or if it holds enough events for several steps.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts

FIRST_POINTS = np.array([0.0, *(float(f"{digit}e{power}") for power in range(-6, 13) for digit in range(1, 10))])
LATEST = FIRST_POINTS[-1]
MOST_PASSES, MOST_CUTS = 10, 2000  # cuts in one pass
TOLERANCE = 1e-6  # of a curve's ratio over one stretch. All stretches together then move it by under 0.001
MOST_STEPS = 500  # that one curve needs


class Grid(NamedTuple):
    """Each point has two slots: the stretch that leads up to it, and then the point itself."""

    points: Array
    rows: Array  # of all sites, as [groups, outcomes, slots]. The first outcome is censoring

    @property
    def at_risk(self) -> Array:
        """At the start of each slot, as [groups, slots]."""
        return np.cumsum(self.rows.sum(axis=1)[:, ::-1], axis=1)[:, ::-1]

    def slots(self, times: Array) -> Array:
        return _slots(self.points, times)


def count_on_grid(
    times: Array, groups: Array, outcomes: Array, shape: tuple[int, int], all_rows: int, min_count: int
) -> Method[Grid]:
    """`shape` is how many groups and outcomes there are. No time is negative, or after LATEST."""
    points = FIRST_POINTS
    for _ in range(MOST_PASSES):
        own = yield from compute(partial(_own_rows, points, times, groups * shape[1] + outcomes, shape))
        grid = Grid(points, (yield from add_up(own, counts(all_rows))))
        to_cut = _to_cut(grid, min_count)
        if not len(to_cut):
            break
        points = yield from compute(partial(_finer, grid, to_cut))
    return grid


def _slots(points: Array, times: Array) -> Array:
    after = np.searchsorted(points, times)
    return np.asarray(2 * after + (points[after] == times))


def _own_rows(points: Array, times: Array, kinds: Array, shape: tuple[int, int]) -> Array:
    slots = 2 * len(points)
    return np.bincount(kinds * slots + _slots(points, times), minlength=shape[0] * shape[1] * slots).reshape(*shape, -1)


def _to_cut(grid: Grid, min_count: int) -> Array:
    """The places of the points that the stretches lead up to, the most needed first."""
    events = grid.rows[:, 1:].sum(axis=1)
    in_a_step = np.maximum(events.sum(axis=1, keepdims=True) // MOST_STEPS, min_count)
    doubt = events * (grid.rows[:, 0] / np.maximum(grid.at_risk, 1.0) ** 2)
    need = np.maximum(doubt / TOLERANCE, events / in_a_step).max(axis=0)[::2]
    worst = np.argsort(-need, kind="stable")[:MOST_CUTS]
    return np.asarray(worst[need[worst] > 1])


def _finer(grid: Grid, to_cut: Array) -> Array:
    """With those stretches in tenths, and without the points that have no row on either side."""
    stretch, point = grid.rows.any(axis=(0, 1)).reshape(-1, 2).T
    needed = stretch | point | np.append(stretch[1:], False)
    tenths = np.linspace(grid.points[to_cut - 1], grid.points[to_cut], 11)[1:-1].ravel()
    return np.union1d(grid.points[needed], [float(f"{each:.13g}") for each in tenths])
