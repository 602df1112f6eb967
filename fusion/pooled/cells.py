"""Finding where all sites' values lie, from summed counts alone.

Each value has a key of 64 bits. A cell is all the keys that begin alike. Every pass cuts each crowded cell into 16
and counts those, so nobody looks closely at a value unless enough rows have it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts

KEY_BITS, BITS_A_PASS = 64, 4
PARTS = np.arange(1 << BITS_A_PASS, dtype=np.uint64)
MOST_CROWDED = 1024  # cells of one column that a pass cuts up
LEAST_ROWS = 5  # in anything that a model keeps: a leaf, a bin or a category
SIGN = np.uint64(1 << 63)


class Cells(NamedTuple):
    """Those that hold any rows, in order. A cell whose first key is its last holds one value."""

    first: Array
    last: Array
    rows: Array


def number_keys(numbers: Array) -> Array:
    """Keys in the same order as the numbers."""
    bits = (numbers + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    return np.where(bits >= SIGN, ~bits, bits | SIGN)


def key_numbers(keys: Array) -> Array:
    """The inverse of `number_keys`. The ends of the outermost cells spell no number, and come out as huge ones."""
    numbers = np.where(keys >= SIGN, keys ^ SIGN, ~keys).view(np.float64)
    return np.where(np.isfinite(numbers), numbers, np.where(keys >= SIGN, 1e300, -1e300))


def pooled_cells(keys: list[Array], crowded: list[int], all_rows: int) -> Method[list[Cells]]:
    """For each column, from this site's sorted keys. A cell is cut up if it holds at least `crowded` rows."""
    to_cut = [np.zeros(1, np.uint64) for _ in keys]  # by their first keys
    settled: list[list[Cells]] = [[] for _ in keys]

    for free_bits in range(KEY_BITS - BITS_A_PASS, -1, -BITS_A_PASS):
        firsts = [(cells[:, None] + (PARTS << np.uint64(free_bits))).ravel() for cells in to_cut]
        span = np.uint64((1 << free_bits) - 1)
        own = yield from compute(partial(_count, keys, firsts, span))
        totals = yield from add_up(own, counts(max(all_rows, 1)))

        by_column = np.split(totals, np.cumsum([len(first) for first in firsts])[:-1])
        for column, (first, rows) in enumerate(zip(firsts, by_column, strict=True)):
            goes_on = (rows >= crowded[column]) & (free_bits > 0)
            goes_on[np.argsort(-rows, kind="stable")[MOST_CROWDED:]] = False
            stays = (rows > 0) & ~goes_on
            settled[column].append(Cells(first[stays], first[stays] + span, rows[stays]))
            to_cut[column] = first[goes_on]
        if not any(map(len, to_cut)):
            break
    return [_in_order(parts) for parts in settled]


def _count(keys: list[Array], firsts: list[Array], span: np.uint64) -> Array:
    each = [
        own.searchsorted(first + span, "right") - own.searchsorted(first)
        for own, first in zip(keys, firsts, strict=True)
    ]
    return np.concatenate(each)


def _in_order(parts: list[Cells]) -> Cells:
    first, last, rows = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(first)
    return Cells(first[order], last[order], rows[order])
