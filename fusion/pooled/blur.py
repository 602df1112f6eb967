"""A site's rows without what only a few people have, for a model that could otherwise learn those people by heart.

A value that makes a few the exceptions in their column, or a category of a few, becomes a gap. If the gaps of a column
are then those of a few, they take the site's typical value. So no input sets a few people apart from all others.
"""

from dataclasses import replace

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.people import People
from peerfuse.fusion.pooled.columns import InputColumn, pooled_columns
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.tables.column import Column
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows


def blurred(me: Seat, names: tuple[str, ...], rows: Rows | None, people: People, all_rows: int) -> Method[Rows | None]:
    """In those columns. A site with no rows passes None, and takes the same steps."""
    if not names:
        return rows
    numbers = yield from compute(lambda: _numbers(rows, names))
    columns, (_, is_exception) = yield from together(
        me,
        pooled_columns(names, [rows] if rows else [], all_rows, me.gate.min_count, people),
        me.gate.exceptions(people, numbers),
    )

    def own_gaps() -> Array:
        gaps = np.isnan(numbers) | is_exception
        for place, column in enumerate(columns):
            if rows and column.is_category:
                gaps[:, place] = column.places(rows) < 0
        return np.asarray(gaps)

    gaps = yield from compute(own_gaps)
    are_enough = yield from me.gate.passes(people, gaps)
    return (yield from compute(lambda: _with_gaps(rows, columns, gaps, are_enough))) if rows else rows


def _numbers(rows: Rows | None, names: tuple[str, ...]) -> Array:
    return np.column_stack([rows.numbers(name) for name in names]) if rows else np.empty((0, len(names)))


def _with_gaps(rows: Rows, columns: tuple[InputColumn, ...], gaps: Array, are_enough: Array) -> Rows:
    own_names = match_names([column.name for column in columns], rows.names)
    changed: dict[str, Column] = {}
    for column, is_gap, stays_a_gap in zip(columns, gaps.T, are_enough, strict=True):
        own = rows.column(column.name)
        others = own.values[~is_gap]
        filling = np.nan if stays_a_gap or not len(others) else _typical(others, column)
        values = np.where(is_gap, filling, own.values)
        if not np.array_equal(values, own.values, equal_nan=True):
            changed[own_names[column.name]] = replace(own, values=values, cells=None)
    if not changed:
        return rows
    return Rows.of_columns({name: changed.get(name) or rows.column(name) for name in rows.names}, rows.named)


def _typical(values: Array, column: InputColumn) -> float:
    """One of the values: the commonest of a category, and else the middle one."""
    if not column.is_category:
        return float(np.sort(values)[len(values) // 2])
    codes, rows = np.unique(values, return_counts=True)
    return float(codes[rows.argmax()])
