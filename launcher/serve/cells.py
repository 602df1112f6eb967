"""Rows from the values of a request. A DataFrame would do, but making one takes longer than predicting a row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from peerfuse.errors import InputError
from peerfuse.launcher.serve.limits import Limits
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.grid import MAX_COLUMNS
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import INTEGER

GAP = type(None)
LARGEST_INTEGER = 10**300  # that a float can stand for


def rows_of_json(rows: list[Any], limits: Limits) -> Rows:
    """From objects, in which a key that only other rows have is a gap; or from texts, or from arrays."""
    limits.check_table(len(rows))
    kinds = set(map(type, rows))
    if kinds == {dict}:
        names = dict.fromkeys(name for row in rows for name in row)
        limits.check_table(len(rows), len(names))
        return rows_of_columns({name: [row.get(name) for row in rows] for name in names})
    if kinds == {str}:
        return Rows.of(rows)
    if kinds == {list}:
        return _rows_of_arrays(rows)
    raise InputError('`rows` must be all objects, such as {"age": 61}, or all arrays, or all texts')


def rows_of_columns(columns: Mapping[str, Sequence[Any]], named: bool = True) -> Rows:
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise InputError(f"the rows have {len(columns):,} columns; give from 1 to {MAX_COLUMNS:,}")
    return Rows.of_columns({name: _column(name, values) for name, values in columns.items()}, named)


def _rows_of_arrays(rows: list[list[Any]]) -> Rows:
    try:
        if rows[0] and isinstance(rows[0][0], list):
            return Rows.of(np.array(rows, np.float64))
        columns = {str(place): values for place, values in enumerate(zip(*rows, strict=True))}
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError):
        raise InputError("the rows' arrays must all have one shape, and nested ones must hold numbers") from None
    return rows_of_columns(columns, named=False)


def _column(name: str, values: Sequence[Any]) -> Column:
    kinds = set(map(type, values)) - {GAP}
    if kinds <= {float}:
        return Column(np.array(values, np.float64))
    if not kinds <= {float, int, bool, str}:
        raise InputError(f"the column {name!r} holds an array or an object; a cell is a number, text, boolean or null")

    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if largest > LARGEST_INTEGER:
        raise InputError(f"the column {name!r} holds a number that is too large")
    if kinds <= {float, int} and largest < EXACT:
        return Column(np.array(values, np.float64), type=INTEGER if kinds == {int} else None)

    cells = np.array([None if value == "" else value for value in values], dtype=object)  # as in a file
    if kinds == {str} and any(cells):
        return Column.of_words(cells)
    return Column.of(pd.Series(cells, dtype=object))
