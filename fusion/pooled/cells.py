"""Finding where all sites' values lie, from summed counts alone.

Each value has a key, and a cell is all the keys that begin alike. Every pass cuts some cells into parts and counts
those. Quantiles, a forest's bins and a column's levels differ only in their keys, and in which cells they cut.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts

MOST_CROWDED = 1024  # cells of one column that a pass cuts up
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


def crowded(cells: Cells, least_rows: int, most: int = MOST_CROWDED) -> Array:
    """Which cells to cut so that nobody looks closely at a value unless that many rows have it."""
    chosen = cells.rows >= least_rows
    chosen[np.argsort(-cells.rows, kind="stable")[most:]] = False
    return chosen


def pooled_cells(
    keys: list[Array], to_cut: Callable[[int, Cells], Array], all_rows: int, key_bits: int = 64, bits_a_pass: int = 4
) -> Method[list[Cells]]:
    """For each column, from this site's sorted keys. It takes at most `key_bits / bits_a_pass` sums.

    `to_cut` is given a column's place and its cells so far, and says which of them the next pass cuts up.
    """
    whole = Cells(np.zeros(1, np.uint64), np.full(1, (1 << key_bits) - 1, np.uint64), np.array([all_rows]))
    found, chosen = [whole] * len(keys), [np.ones(1, bool)] * len(keys)

    for free_bits in range(key_bits - bits_a_pass, -1, -bits_a_pass):
        if not any(map(np.any, chosen)):
            break
        steps, span = np.arange(1 << bits_a_pass, dtype=np.uint64) << np.uint64(free_bits), np.uint64(2**free_bits - 1)
        firsts = [(cells.first[cut, None] + steps).ravel() for cells, cut in zip(found, chosen, strict=True)]
        totals = yield from add_up((yield from compute(partial(_count, keys, firsts, span))), counts(max(all_rows, 1)))

        by_column = np.split(totals, np.cumsum([len(first) for first in firsts])[:-1])
        for column, (first, rows) in enumerate(zip(firsts, by_column, strict=True)):
            cells = found[column] = _replaced(found[column], chosen[column], Cells(first, first + span, rows))
            chosen[column] = to_cut(column, cells) & (cells.last - cells.first == span)
    return found


def _count(keys: list[Array], firsts: list[Array], span: np.uint64) -> Array:
    each = [
        own.searchsorted(first + span, "right") - own.searchsorted(first)
        for own, first in zip(keys, firsts, strict=True)
    ]
    return np.concatenate(each)


def _replaced(cells: Cells, cut: Array, parts: Cells) -> Cells:
    """With those parts that hold any rows in place of the cells that were cut."""
    first, last, rows = (np.append(old[~cut], new[parts.rows > 0]) for old, new in zip(cells, parts, strict=True))
    order = np.argsort(first)
    return Cells(first[order], last[order], rows[order])
