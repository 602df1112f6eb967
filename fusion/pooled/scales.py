"""The mean and standard deviation of each column over all sites' rows together, without their fill values."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS_IN_ANY_UNIT, VOTES
from peerfuse.fusion.survey.fills import JUMP, JUMP_IF_UNUSUAL, suspects, typical_fills, within_limits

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
    return np.where(np.abs(numbers) < LARGEST_VALUE, numbers, np.nan)


def pooled_scales(numbers: Array) -> Method[Scales]:
    """A suspect value is left out only if it also lies far beyond all the values that no site suspects."""
    suspect = yield from compute(lambda: np.column_stack([suspects(column) for column in numbers.T]))
    trusted = np.where(suspect, np.nan, numbers)
    first, doubted = yield from _moments(trusted, suspect)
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

    away = numbers - centres
    sums = yield from add_up(np.stack([np.nansum(away, axis=0), np.nansum(away**2, axis=0)]), REALS_IN_ANY_UNIT)
    rounding, squares = sums / np.maximum(counts, 1)
    centres = centres + rounding
    spreads = np.sqrt(np.maximum(squares - rounding**2, 0))
    spreads = np.where(spreads > CONSTANT * np.abs(centres), spreads, 0.0)
    return Scales(counts, centres, spreads, np.full(len(counts), np.inf)), flagged > 0
