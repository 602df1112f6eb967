"""Quantiles of all sites' rows together: the rows under each point of a grid are counted, and the grid is refined."""

from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.describe.table import FEWEST_ROWS
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
REACH = 5.0  # standard deviations from the mean; by Cantelli's inequality, under 4% of any rows lie beyond
CELLS, ROUNDS = 16, 7  # so a quantile is right to 4e-8 standard deviations


def pooled_quantiles(numbers: Array, counts: Array, centres: Array, spreads: Array) -> Method[Array]:
    """A line for each column, interpolated as pandas does. All but `numbers` must be the same on every member.

    A quantile with fewer than five rows on either side is NaN, and is not searched for.
    """
    in_order = yield from compute(lambda: np.sort(numbers, axis=0).T)
    places = np.outer(counts - 1, LEVELS)
    shown = np.minimum(np.floor(places), counts[:, None] - 1 - np.ceil(places)) + 1 >= FEWEST_ROWS

    ranks = np.hstack([np.floor(places), np.ceil(places)])  # of the rows on either side of each quantile
    sought = np.hstack([shown, shown])
    low = np.broadcast_to((centres - REACH * spreads)[:, None], ranks.shape)
    width = 2 * REACH * spreads[:, None]
    for _ in range(ROUNDS):
        width = width / CELLS
        points = low[..., None] + width[..., None] * np.arange(1, CELLS)
        own = yield from compute(partial(_rows_under, in_order, points))
        under = yield from add_up(np.where(sought[..., None], own, 0), COUNTS)
        low = low + width * (under <= ranks[..., None]).sum(axis=2)

    below, above = np.hsplit(_roundest(low + width / 2, width), 2)
    return np.where(shown, below + (above - below) * (places % 1), np.nan)


def _rows_under(in_order: Array, points: Array) -> Array:
    return np.array([np.searchsorted(column, own) for column, own in zip(in_order, points, strict=True)])


def _roundest(values: Array, slack: Array) -> Array:
    """Without the digits that the search didn't settle, so that 54 is not given as 54.0000003."""
    slacks = np.broadcast_to(slack, values.shape).ravel()
    rounded = [
        round(float(value), -int(np.ceil(np.log10(2 * own)))) if own else value
        for value, own in zip(values.ravel(), slacks, strict=True)
    ]
    return np.asarray(np.reshape(rounded, values.shape) + 0.0)  # which turns -0.0 into 0.0
