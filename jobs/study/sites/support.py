"""Whether a figure rests on enough people.

Counting them is not enough. A mean, an estimate or a weighted total is a sum over people, and if a few of them carry
nearly all of it, it tells their values however many others took part.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import People, count_people
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS_IN_ANY_UNIT, Holds

NEARLY_ALL = 0.95


def too_few(gate: Gate, what: str, remedy: str = "") -> InputError:
    return InputError(f"too few people: {what} rests on fewer than {gate.min_count}" + (remedy and f"; {remedy}"))


def add_up_each(holds: Holds, *parts: Array | float) -> Method[list[Array]]:
    """Several arrays in one sum."""
    arrays = [np.asarray(part, float) for part in parts]
    total = yield from add_up(np.concatenate([array.ravel() for array in arrays]), holds)
    pieces = np.split(total, np.cumsum([array.size for array in arrays])[:-1])
    return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]


def heavy_people(gate: Gate, people: People, squares: Iterable[Array], totals: Array) -> Array:
    """A site's terms for `few_carry`: for each figure, how many people have a large share of it, and how large.

    `squares` has each row's part in a figure, and `totals` their sums over all sites.
    """
    terms = np.zeros((len(totals), 2))
    for line, own, total in zip(terms, squares, totals, strict=True):
        if total > 0:
            shares = (own if people is None else np.bincount(people, own)) / total
            heavy = shares[shares > 0.1 / gate.min_count]
            line[:] = len(heavy), heavy.sum()
    return terms


def few_carry(gate: Gate, heavy: Array) -> Array:
    """For each figure, from the total of `heavy_people`."""
    return np.asarray(gate.few(heavy[:, 0]) & (heavy[:, 1] > NEARLY_ALL))


class Moments(NamedTuple):
    """Of each column, over all sites."""

    rows: Array
    people: Array
    means: Array
    variances: Array
    supported: Array  # whether its mean and variance rest on enough people


def supported_moments(gate: Gate, people: People, numbers: Array) -> Method[Moments]:
    """`numbers` is [rows, columns], with NaN for a gap. It takes four sums."""
    given = ~np.isnan(numbers)
    own = yield from compute(lambda: (given.sum(axis=0), count_people(people, given), np.nansum(numbers, axis=0)))
    rows, holders, sums = yield from add_up_each(REALS_IN_ANY_UNIT, *own)
    means = sums / np.maximum(rows, 1)

    def squares() -> Iterable[Array]:
        return (np.nan_to_num(column - mean) ** 2 for column, mean in zip(numbers.T, means, strict=True))

    totals = yield from add_up((yield from compute(lambda: np.array(list(map(np.sum, squares()))))), REALS_IN_ANY_UNIT)
    heavy = yield from add_up((yield from compute(lambda: heavy_people(gate, people, squares(), totals))))
    nearly_constant, _ = yield from gate.exceptions(people, numbers)
    supported = (holders >= gate.min_count) & ~nearly_constant & ~few_carry(gate, heavy)
    return Moments(rows.astype(int), holders.astype(int), means, totals / np.maximum(rows - 1, 1), supported)
