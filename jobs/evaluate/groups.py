"""Parting labelled rows into named groups. Each group is a flag for every row."""

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.tasks.regression import ranges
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
