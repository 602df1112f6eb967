"""Quantiles of all sites' rows together: the cells that hold the rows on either side of each are cut to one value."""

from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.people import MIN_COUNT
from peerfuse.fusion.pooled.cells import Cells, key_numbers, number_keys, pooled_cells
from peerfuse.fusion.runtime.steps import Method, compute

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def pooled_quantiles(
    numbers: Array, counts: Array, shares: Sequence[float] = LEVELS, least_rows: int = MIN_COUNT
) -> Method[Array]:
    """A line for each column of `numbers`, interpolated as pandas does. `counts` are of all sites' values in each.

    A quantile with under `least_rows` on either side is NaN, and is not searched for.
    """
    places = np.outer(counts - 1, shares)
    shown = np.minimum(np.floor(places), counts[:, None] - 1 - np.ceil(places)) + 1 >= least_rows

    def holding(column: int, cells: Cells) -> Array:
        """The places of the cells with the row below each quantile, and of those with the row above."""
        sought = places[column, shown[column]]
        return np.asarray(np.cumsum(cells.rows).searchsorted([np.floor(sought), np.ceil(sought)], "right"))

    def to_cut(column: int, cells: Cells) -> Array:
        return np.isin(np.arange(len(cells.rows)), holding(column, cells))

    keys = yield from compute(lambda: [np.sort(number_keys(own[~np.isnan(own)])) for own in numbers.T])
    keys = [own if sought.any() else own[:0] for own, sought in zip(keys, shown, strict=True)]
    quantiles = np.full(places.shape, np.nan)
    for column, cells in enumerate((yield from pooled_cells(keys, to_cut, int(counts.max(initial=0))))):
        below, above = key_numbers(cells.first[holding(column, cells)])
        quantiles[column, shown[column]] = below + (above - below) * (places[column, shown[column]] % 1)
    return quantiles
