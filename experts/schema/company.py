"""Parting rows that would change how each other are read, so that each reaches the model as it would have alone.

A column has one type and one time zone. So one word among numbers would make words of them all, and a time with
another offset would have to be moved or refused.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.tables.column import Column
from peerfuse.tables.rows import Rows
from peerfuse.tables.spelling import read_times


def by_offset(inputs: Inputs, rows: Rows) -> list[Array]:
    """Which selected rows go together, where the site gives a column of times no zone. Empty if all do."""
    if not inputs.has_times_with_no_zone:
        return []
    keys = []
    for _, column, kind in inputs.each_column(rows):
        if column.texts and kind and kind.kind == "datetime" and not kind.zone:
            times = read_times(column.texts, together=column.mark is not None)
            offsets = [None if time is pd.NaT else time.utcoffset() for time in times]
            keys.append(column.decode(pd.factorize(np.array(offsets, dtype=object))[0], -1))
    return _groups(keys)


def by_type(inputs: Inputs, rows: Rows) -> list[tuple[Array, Rows]]:
    """The same, where an open column came with both numbers and words. Each group has its numbers back as such."""
    columns = {name: column for name, column, kind in inputs.each_column(rows) if kind is None and column.is_mixed}
    are_numbers = {name: column.were_numbers() | np.isnan(column.values) for name, column in columns.items()}

    def retyped(index: Array) -> Rows:
        some = rows.take(index)
        read = {name: some.column(name) for name in some.names}
        for name, column in columns.items():
            gaps = np.isnan(column.values[index])
            read[name] = (
                _as_numbers(read[name], gaps) if are_numbers[name][index[0]] else replace(read[name], cells=None)
            )
        return Rows.of_columns(read, rows.named)

    groups = _groups(list(are_numbers.values())) or [np.arange(len(rows))]
    return [(index, retyped(index)) for index in groups] if columns else []


def _as_numbers(column: Column, gaps: Array) -> Column:
    spelled = np.where(gaps, "nan", column.cells.to_numpy(zero_copy_only=False))
    numbers = [int(cell) if cell.removeprefix("-").isdecimal() else float(cell) for cell in spelled]
    return Column.of(pd.Series(numbers, dtype=object))


def _groups(keys: list[Array]) -> list[Array]:
    if not keys:
        return []
    groups = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys)))).indices
    return list(groups.values()) if len(groups) > 1 else []
