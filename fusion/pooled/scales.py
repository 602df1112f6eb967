"""The mean and standard deviation of each column over all sites' rows together, with or without those far out."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS_IN_ANY_UNIT, VOTES

JUMP = 10.0  # a fill value lies at least this many times as far out as every true value
JUMP_IF_UNUSUAL = 100.0  # the same, if it doesn't look like one: true values can have long tails
MOST_KINDS = 3  # of fill value in one column; more than that must be rare, or they are a second population
RARE = 0.01
LEAST_NINES = 999
HUGE = 1e30  # netCDF's fill value, and the largest float32, are beyond this


def suspects(values: Array) -> Array:
    """Which of one site's values in one column may be fill values. Only the other sites' values can confirm it."""
    return np.asarray(_beyond_a_jump(values) | typical_fills(values))


def within_limits(values: Array, centres: Array | float, limits: Array | float) -> Array:
    """With NaN in place of each fill value, by the limits that the survey found."""
    return np.where(np.abs(values - centres) > limits, np.nan, values)


def _beyond_a_jump(values: Array) -> Array:
    given = values[~np.isnan(values)]
    if not len(given):
        return np.zeros(len(values), bool)

    away = np.abs(values - np.median(given))
    outer_half = np.sort(away)[len(given) // 2 : len(given)]
    nearer, further = outer_half[:-1], outer_half[1:]
    for edge in nearer[(nearer > 0) & (further > JUMP * nearer)]:
        beyond = away > edge
        if beyond.sum() <= RARE * len(given) or len(np.unique(values[beyond])) <= MOST_KINDS:
            return np.asarray(beyond)
    return np.zeros(len(values), bool)


def typical_fills(values: Array) -> Array:
    """Powers of ten and rows of nines. There is no jump to find if a site has little else in the column."""
    size = np.abs(values)
    nearest_power = 10 ** np.rint(np.log10(np.maximum(size, LEAST_NINES)))
    is_round = np.abs(size - nearest_power) <= np.maximum(1, 1e-7 * size)  # as float32 holds it, too
    return np.asarray(is_round | (size > HUGE))


LARGEST_VALUE = 1e140  # so that its square can be summed
CONSTANT = 4e-15  # a column whose spread is under this share of its mean has only rounding errors
REACHES = 2.0 ** np.arange(2, 15)  # in standard deviations: how far out the true values may be found to go


class Scales(NamedTuple):
    """Each array has an entry for each column."""

    counts: Array
    centres: Array
    spreads: Array  # zero for a constant
    limits: Array  # a value further than this from its centre is a fill value

    @classmethod
    def unknown(cls, width: int) -> "Scales":
        return cls(np.zeros(width), np.zeros(width), np.zeros(width), np.full(width, np.inf))

    @property
    def units(self) -> Array:
        """What to divide each column by."""
        return np.where(self.spreads > 0, self.spreads, np.maximum(np.abs(self.centres), 1))


def numbers_of(data: Labelled | None, columns: Sequence[str], texts: Collection[str] = ()) -> Array:
    """The rows in those columns and then the target, with NaN for all that is not a number."""
    if data is None:
        return np.empty((0, len(columns) + 1))

    numbers = np.full((len(data.rows), len(columns) + 1), np.nan)
    for index, name in enumerate(columns):
        if name not in texts and data.rows.has([name]):
            numbers[:, index] = data.rows.numbers(name)
    if data.y is not None and data.y.dtype.kind == "f":
        numbers[:, -1] = data.y
    numbers[(numbers >= LARGEST_VALUE) | (numbers <= -LARGEST_VALUE)] = np.nan
    return numbers


def pooled_moments(numbers: Array) -> Method[Scales]:
    """The count, mean and standard deviation of each column as it is. NaN is a gap."""
    scales, _ = yield from _moments(numbers, np.zeros(numbers.shape, bool))
    return scales


def pooled_scales(numbers: Array) -> Method[Scales]:
    """The same without fill values. A suspect is left out only if it lies far beyond all that no site suspects."""
    suspect = yield from compute(lambda: np.column_stack([suspects(column) for column in numbers.T]))
    first, doubted = yield from _moments(np.where(suspect, np.nan, numbers) if suspect.any() else numbers, suspect)
    if not doubted.any():
        return first

    away = np.nan_to_num(np.abs(numbers - first.centres)) / first.units
    trusted_beyond = np.where(suspect, 0, away).max(axis=0, initial=0) > REACHES[:, None]
    has_typical = (typical_fills(numbers) & (away > JUMP * REACHES[0])).any(axis=0)
    sites = yield from add_up(np.vstack([has_typical, trusted_beyond]) & doubted, VOTES)

    jump = np.where(sites[0] > 0, JUMP, JUMP_IF_UNUSUAL)
    reach = np.append(REACHES, np.inf)[(sites[1:] > 0).sum(axis=0)]
    limits = np.where(doubted & (first.spreads > 0), jump * reach * first.units, np.inf)

    kept = within_limits(numbers, first.centres, limits)
    final, has_fills = yield from _moments(kept, np.isnan(kept) & suspect)
    return final._replace(limits=np.where(has_fills, limits, np.inf))


def _moments(numbers: Array, flagged_cells: Array) -> Method[tuple[Scales, Array]]:
    """The scales, and the columns in which any site flags a cell.

    It takes two passes, because a sum of squares about zero loses the spread of a column such as a timestamp.
    """
    terms = np.stack([(~np.isnan(numbers)).sum(axis=0), np.nansum(numbers, axis=0), flagged_cells.any(axis=0)])
    counts, totals, flagged = yield from add_up(terms, REALS_IN_ANY_UNIT)
    centres = totals / np.maximum(counts, 1)

    away = np.subtract(numbers, centres, dtype=float)
    away[np.isnan(away)] = 0  # in place, since a large table would otherwise be copied three times more
    sums = yield from add_up(np.stack([away.sum(axis=0), np.square(away, out=away).sum(axis=0)]), REALS_IN_ANY_UNIT)
    rounding, squares = sums / np.maximum(counts, 1)
    centres = centres + rounding
    spreads = np.sqrt(np.maximum(squares - rounding**2, 0))
    spreads = np.where(spreads > CONSTANT * np.abs(centres), spreads, 0.0)
    return Scales(counts, centres, spreads, np.full(len(counts), np.inf)), flagged > 0
