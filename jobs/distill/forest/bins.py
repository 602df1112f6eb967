"""Choosing a forest's features, from sums over all sites' rows."""

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.distill.cells import LEAST_ROWS, Cells, key_numbers, number_keys, pooled_cells
from peerfuse.fusion.distill.columns import InputColumn, pooled_columns
from peerfuse.fusion.forest.bins import PERIODS, Binner, Feature, Gaps, Quantiles, Ranks, read_column
from peerfuse.fusion.forest.trees import LAST_BIN
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.tables.rows import Rows

MAX_FEATURES = 3000  # their cuts must fit one message
MOST_ORDERS = 4  # of one column's categories: by the rates of the commonest classes
ORDER_PRIOR = 10  # in rows' worth, towards the mean of all categories
TARGET_UNIT = 2.0**-12


def pooled_binner(names: tuple[str, ...], own: list[Rows], targets: Array, all_rows: int) -> Method[Binner]:
    """`targets` has a line for each row of this site's tables, in about unit size."""
    columns = yield from pooled_columns(names, own, all_rows)
    read = yield from compute(lambda: [_read_all(column, own) for column in columns])

    features: list[Feature] = []
    features += yield from _number_features(columns, read, all_rows)
    features += yield from _category_features(columns, read, targets)
    features = [feature for feature in features if feature.last_bin]
    if not features:
        raise InputError(f"no column has two values that {LEAST_ROWS} rows each share, so a forest can't split")
    if len(features) > MAX_FEATURES:
        raise InputError(f"the columns make {len(features):,} features, over a forest's limit of {MAX_FEATURES:,}")
    return Binner(columns=columns, features=tuple(features))


def _read_all(column: InputColumn, own: list[Rows]) -> Array:
    nothing = np.empty(0, np.intp if column.is_category else np.float64)
    return np.concatenate([nothing, *(read_column(column, rows) for rows in own)])


def _number_features(columns: tuple[InputColumn, ...], read: list[Array], all_rows: int) -> Method[list[Feature]]:
    uncut = [Quantiles(column=place) for place, column in enumerate(columns) if not column.is_category]
    times = [place for place, column in enumerate(columns) if column.kind == "time"]
    uncut += [Quantiles(column=place, period=period) for place in times for period in PERIODS]
    if not uncut:
        return []

    def sorted_keys(feature: Quantiles) -> Array:
        column = read[feature.column]
        return np.sort(number_keys(feature.numbers(column[~np.isnan(column)])))

    keys = yield from compute(lambda: [sorted_keys(feature) for feature in uncut])
    bin_rows = max(LEAST_ROWS, all_rows // LAST_BIN + 1)
    found = yield from pooled_cells(keys, [bin_rows] * len(keys), all_rows)

    features: list[Feature] = []
    for feature, cells in zip(uncut, found, strict=True):
        features.append(_with_cuts(feature, cells))
        if feature.period is None and all_rows - cells.rows.sum() >= LEAST_ROWS:
            features.append(Gaps(column=feature.column))
    return features


def _with_cuts(feature: Quantiles, cells: Cells) -> Quantiles:
    """Bins of about equal size, cut half-way between cells. A cell with a bin's worth of rows is a bin by itself."""
    total = int(cells.rows.sum())
    below = np.cumsum(cells.rows)[:-1]  # each boundary between two cells
    allowed = (below >= LEAST_ROWS) & (total - below >= LEAST_ROWS)
    bin_rows = max(LEAST_ROWS, total // LAST_BIN + 1) if len(below) > LAST_BIN else LEAST_ROWS

    chosen, binned = [], 0
    for boundary in np.flatnonzero(allowed):
        held = below[boundary] - binned
        if held >= bin_rows or (held >= LEAST_ROWS and cells.rows[boundary + 1] >= 2 * bin_rows):
            chosen.append(boundary)
            binned = below[boundary]

    boundaries = np.array(chosen[:LAST_BIN], np.intp)
    cuts = key_numbers(cells.last[boundaries]) / 2 + key_numbers(cells.first[boundaries + 1]) / 2
    middle = int(np.sum(2 * below[boundaries] <= total))
    return Quantiles(column=feature.column, period=feature.period, cuts=tuple(cuts), middle=middle)


def _category_features(columns: tuple[InputColumn, ...], read: list[Array], targets: Array) -> Method[list[Feature]]:
    """Categories in the order of their mean targets, so that one threshold parts the low from the high."""
    places = [place for place, column in enumerate(columns) if column.levels]
    if not places:
        return []
    terms = np.column_stack([np.ones(len(targets)), np.rint(targets / TARGET_UNIT)])
    own = [np.zeros((len(columns[place].levels) + 1, terms.shape[1])) for place in places]
    for place, sums in zip(places, own, strict=True):
        np.add.at(sums, read[place], terms)
    totals = yield from add_up(np.concatenate(own), COUNTS)

    features: list[Feature] = []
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
