"""Finding the rows that lie far outside every site's data. The opener does it alone, by the survey's ranges."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.pooled.scales import typical_fills
from peerfuse.fusion.runtime.facts import Range
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows

MOST_NAMED = 5  # columns, in a warning


class _Box(NamedTuple):
    ranges: dict[str, Range]  # by the rows' own name for the column
    low: Array  # for each of the rows' columns
    high: Array


def find_unfamiliar(me: Seat, ranges: tuple[Range, ...], rows: Rows) -> dict[str, Array]:
    """For each column that has any value far out, which rows have. Ordinary numbers cost two comparisons."""
    if not ranges or not rows.names:
        return {}
    box = _box(ranges, rows.names)
    if box.ranges.keys().isdisjoint(rows.texts) and not ((rows.values < box.low) | (rows.values > box.high)).any():
        return {}
    return _as_a_site_reads_them(me, box, rows)


def warning_about(unfamiliar: Mapping[str, Array]) -> str:
    """`unfamiliar` is by column, and not empty."""
    rows = np.logical_or.reduce(list(unfamiliar.values()))
    worst = sorted(unfamiliar, key=lambda name: -unfamiliar[name].sum())[:MOST_NAMED]
    return (
        f"{rows.sum():,} of {len(rows):,} rows are unfamiliar: far outside the sites' data in {', '.join(worst)}. "
        "Their predictions and intervals may not hold; check the units"
    )


@lru_cache(maxsize=16)
def _box(ranges: tuple[Range, ...], names: tuple[str, ...]) -> _Box:
    own_names = match_names([each.column for each in ranges], names)
    found = {own_names[each.column]: each for each in ranges if each.column in own_names}
    ends = [(found[name].low, found[name].high) if name in found else (-np.inf, np.inf) for name in names]
    return _Box(found, *np.array(ends).T)


def _as_a_site_reads_them(me: Seat, box: _Box, rows: Rows) -> dict[str, Array]:
    """A value that the opener's site takes for a gap, or for a date, is judged as that."""
    far = {name: outside for name, own in box.ranges.items() if (outside := _outside(own, rows.numbers(name))).any()}
    if far and not me.refusal:
        try:
            tidy, _ = me.expert.inputs.tidy(rows)
        except InputError:
            tidy = rows
        for name in far:
            if tidy.has([name]):
                far[name] &= _outside(box.ranges[name], tidy.numbers(name))
    return {box.ranges[name].column: outside for name, outside in far.items() if outside.any()}


def _outside(own: Range, values: Array) -> Array:
    outside = (values < own.low) | (values > own.high)
    return np.asarray(outside & ~typical_fills(values) if own.has_fills else outside)
