"""Turning rows into the small whole numbers that trees split on."""

from functools import cached_property
from typing import Literal

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.tables.rows import Rows

DAY = 86_400.0
ABSURD = 1e6  # times the largest cut
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)


class Quantiles(Frozen):
    """A number's bin is how many of the cuts lie below it."""

    kind: Literal["quantiles"] = "quantiles"
    column: int
    period: float | None = None  # for a time: the number is how far into its day, week or year it is
    cuts: tuple[float, ...] = ()
    middle: int = 0  # the bin of the median, where a gap stands

    @property
    def last_bin(self) -> int:
        return len(self.cuts)

    def numbers(self, column: Array) -> Array:
        return column if self.period is None else column - np.floor(column / self.period) * self.period

    def __call__(self, column: Array) -> Array:
        return np.where(np.isnan(column), self.middle, self._cuts.searchsorted(self.numbers(column)))

    @cached_property
    def _cuts(self) -> Array:
        return np.array(self.cuts)


class Gaps(Frozen):
    """Whether a number is missing."""

    kind: Literal["gaps"] = "gaps"
    column: int

    @property
    def last_bin(self) -> int:
        return 1

    def __call__(self, column: Array) -> Array:
        return np.isnan(column)


class Ranks(Frozen):
    """One order of a column's categories."""

    kind: Literal["ranks"] = "ranks"
    column: int
    ranks: tuple[int, ...]  # of each level, and last of all that is no level

    @property
    def last_bin(self) -> int:
        return max(self.ranks)

    def __call__(self, places: Array) -> Array:
        return np.asarray(np.array(self.ranks)[places])


Feature = Quantiles | Gaps | Ranks


class Binner(Frozen):
    columns: tuple[InputColumn, ...]
    features: tuple[Feature, ...]

    @property
    def last_bins(self) -> Array:
        return np.array([feature.last_bin for feature in self.features], np.uint8)

    @cached_property
    def absurd_sizes(self) -> dict[str, float]:
        """For each column that is not of words: a number of this size or more is a mistake, and gets no answer."""
        sizes = {column.name: np.inf for column in self.columns if column.kind != "words"}
        for feature in self.features:
            if isinstance(feature, Quantiles) and feature.period is None:
                sizes[self.columns[feature.column].name] = ABSURD * max(1, -feature.cuts[0], feature.cuts[-1])
        return sizes

    def mistakes(self, rows: Rows) -> Array:
        """Which rows have an absurd number, or text in place of a number. Those are no gaps."""
        found = np.zeros(len(rows), bool)
        for name, size in self.absurd_sizes.items():
            column = rows.column(name)
            found |= ~(np.abs(column.numbers()) < size) & ~np.isnan(column.values)
        return found

    def __call__(self, rows: Rows) -> Array:
        """A line for each row, with its bin in each feature."""
        read = [read_column(column, rows) for column in self.columns]
        bins = np.empty((len(rows), len(self.features)), np.uint8)
        for place, feature in enumerate(self.features):
            bins[:, place] = feature(read[feature.column])
        return bins


def read_column(column: InputColumn, rows: Rows) -> Array:
    """The places of its categories, or its numbers with NaN for any that is not finite."""
    if column.is_category:
        return column.places(rows)
    numbers = rows.numbers(column.name)
    return np.where(np.isfinite(numbers), numbers, np.nan)
