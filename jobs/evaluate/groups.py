"""Parting labelled rows into named groups. Each group is a flag for every row."""

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.column import Column
from peerfuse.tables.names import loosely

MOST_GROUPS = 100
MOST_NUMBERS = 20  # a column of numbers with more values than this is cut into ranges
RANGES = 5
GAP = "(missing)"


def groups_by(name: str, column: Column) -> dict[str, Array]:
    """One for each value, in order, and one for the gaps."""
    gaps = np.isnan(column.values)
    is_quantity = column.kind in ("number", "integer")
    if is_quantity and len(np.unique(column.values[~gaps])) > MOST_NUMBERS:
        groups = ranges(column.values, RANGES)
    else:
        groups = _by_value(name, column)
    return groups | {GAP: gaps} if gaps.any() else groups


def _by_value(name: str, column: Column) -> dict[str, Array]:
    """Spellings that differ only in letter case or spaces are one group, under the first of them."""
    words = pd.Series(column.words(), dtype=object)
    keys = words.map({word: loosely(word) for word in words.dropna().unique()})
    firsts = keys.dropna().drop_duplicates()
    if len(firsts) > MOST_GROUPS:
        raise InputError(f"`by` is {name!r}, which has {len(firsts):,} values; the limit is {MOST_GROUPS} groups")

    order = keys if column.texts is not None else pd.Series(column.values)
    return {words[row].strip(): (keys == keys[row]).to_numpy() for row in order[firsts.index].sort_values().index}


def ranges(values: Array, count: int) -> dict[str, Array]:
    """About that many, with equal shares of the rows. Each holds its lower end."""
    known = np.isfinite(values)
    edges = np.unique(np.quantile(values[known], np.linspace(0, 1, count + 1)))
    if len(edges) == 1:
        return {"all": known}

    # Three digits, or as many more as it takes to tell the edges apart.
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(3, 18))
    names = next(spelled for spelled in spellings if len(set(spelled)) == len(edges))
    cell = np.searchsorted(edges[1:-1], values, side="right")
    groups = {f"{names[place]} to {names[place + 1]}": known & (cell == place) for place in range(len(edges) - 1)}
    return {name: rows for name, rows in groups.items() if rows.any()}
