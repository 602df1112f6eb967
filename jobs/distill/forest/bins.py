"""Turning rows into the small whole numbers that trees split on."""

from functools import cached_property
from typing import Literal

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.pooled.cells import Cells, crowded, key_numbers, number_keys, pooled_cells
from peerfuse.fusion.pooled.columns import InputColumn, pooled_columns
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.jobs.distill.forest.trees import LAST_BIN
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


Binning = Quantiles | Gaps | Ranks


class Binner(Frozen):
    columns: tuple[InputColumn, ...]
    features: tuple[Binning, ...]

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


MAX_FEATURES = 3000  # their cuts must fit one message
MOST_ORDERS = 4  # of one column's categories: by the rates of the commonest classes
ORDER_PRIOR = 10  # in rows' worth, towards the mean of all categories
TARGET_UNIT = 2.0**-12


def pooled_binner(names: tuple[str, ...], own: list[Rows], targets: Array, all_rows: int, least: int) -> Method[Binner]:
    """`targets` has a line for each row of this site's tables, in about unit size. A bin holds `least` rows or more."""
    columns = yield from pooled_columns(names, own, all_rows, least)
    read = yield from compute(lambda: [_read_all(column, own) for column in columns])

    features: list[Binning] = []
    features += yield from _number_features(columns, read, all_rows, least)
    features += yield from _category_features(columns, read, targets)
    features = [feature for feature in features if feature.last_bin]
    if not features:
        raise InputError(f"no column has two values that {least} people each share, so a forest can't split")
    if len(features) > MAX_FEATURES:
        raise InputError(f"the columns make {len(features):,} features, over a forest's limit of {MAX_FEATURES:,}")
    return Binner(columns=columns, features=tuple(features))


def _read_all(column: InputColumn, own: list[Rows]) -> Array:
    nothing = np.empty(0, np.intp if column.is_category else np.float64)
    return np.concatenate([nothing, *(read_column(column, rows) for rows in own)])


def _number_features(
    columns: tuple[InputColumn, ...], read: list[Array], all_rows: int, least: int
) -> Method[list[Binning]]:
    uncut = [Quantiles(column=place) for place, column in enumerate(columns) if not column.is_category]
    times = [place for place, column in enumerate(columns) if column.kind == "time"]
    uncut += [Quantiles(column=place, period=period) for place in times for period in PERIODS]
    if not uncut:
        return []

    def sorted_keys(feature: Quantiles) -> Array:
        column = read[feature.column]
        return np.sort(number_keys(feature.numbers(column[~np.isnan(column)])))

    keys = yield from compute(lambda: [sorted_keys(feature) for feature in uncut])
    bin_rows = max(least, all_rows // LAST_BIN + 1)
    found = yield from pooled_cells(keys, lambda _, cells: crowded(cells, bin_rows), all_rows)

    features: list[Binning] = []
    for feature, cells in zip(uncut, found, strict=True):
        features.append(_with_cuts(feature, cells, least))
        if feature.period is None and all_rows - cells.rows.sum() >= least:
            features.append(Gaps(column=feature.column))
    return features


def _with_cuts(feature: Quantiles, cells: Cells, least: int) -> Quantiles:
    """Bins of about equal size, cut half-way between cells. A cell with a bin's worth of rows is a bin by itself."""
    total = int(cells.rows.sum())
    below = np.cumsum(cells.rows)[:-1]  # each boundary between two cells
    allowed = (below >= least) & (total - below >= least)
    bin_rows = max(least, total // LAST_BIN + 1) if len(below) > LAST_BIN else least

    chosen, binned = [], 0
    for boundary in np.flatnonzero(allowed):
        held = below[boundary] - binned
        if held >= bin_rows or (held >= least and cells.rows[boundary + 1] >= 2 * bin_rows):
            chosen.append(boundary)
            binned = below[boundary]

    boundaries = np.array(chosen[:LAST_BIN], np.intp)
    cuts = key_numbers(cells.last[boundaries]) / 2 + key_numbers(cells.first[boundaries + 1]) / 2
    middle = int(np.sum(2 * below[boundaries] <= total))
    return Quantiles(column=feature.column, period=feature.period, cuts=tuple(cuts), middle=middle)


def _category_features(columns: tuple[InputColumn, ...], read: list[Array], targets: Array) -> Method[list[Binning]]:
    """Categories in the order of their mean targets, so that one threshold parts the low from the high."""
    places = [place for place, column in enumerate(columns) if column.levels]
    if not places:
        return []
    terms = np.column_stack([np.ones(len(targets)), np.rint(targets / TARGET_UNIT)])
    own = [np.zeros((len(columns[place].levels) + 1, terms.shape[1])) for place in places]
    for place, sums in zip(places, own, strict=True):
        np.add.at(sums, read[place], terms)
    totals = yield from add_up(np.concatenate(own), COUNTS)

    features: list[Binning] = []
    for place, total in zip(places, np.split(totals, np.cumsum([len(sums) for sums in own])[:-1]), strict=True):
        rows, sums = total[:, :1], total[:, 1:]
        overall = sums.sum(axis=0) / rows.sum()
        means = (sums + ORDER_PRIOR * overall) / (rows + ORDER_PRIOR)
        commonest = np.argsort(-overall, kind="stable")[: min(MOST_ORDERS, len(rows) - 2) or 1]
        features += [Ranks(column=place, ranks=_ranks(means[:, output])) for output in commonest]
    return features


def _ranks(values: Array) -> tuple[int, ...]:
    ranks = np.argsort(np.argsort(values, kind="stable"))
    if len(ranks) > LAST_BIN:
        ranks = ranks * LAST_BIN // len(ranks)
    return tuple(ranks.tolist())
