"""A glm's terms and the rows that it is fitted to, such that no term rests on a few people.

A row with a gap or a rare category is left out. That can make another category rare, or leave a column nearly
constant, so the terms are checked again on the rows that remain, until they stand.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.data.table import NO_TARGET
from peerfuse.experts.people import people_by_cell
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.fusion.pooled.scales import LARGEST_VALUE
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.glm.model import Design
from peerfuse.jobs.distill.samples import NO_ROWS, Sample, Sources
from peerfuse.tables.counts import RowCount


class Terms(NamedTuple):
    design: Design
    complete: Sample | None  # this site's rows that have all that the design needs
    row_count: RowCount  # of those
    left_out: dict[str, str]  # the columns that it does without, and why


def settle_terms(me: Seat, columns: tuple[InputColumn, ...], sources: Sources) -> Method[Terms]:
    gate, left_out = me.gate, dict[str, str]()
    complete, count = sources.own, sources.count  # at first with their gaps, or a column of few values would take all
    for is_first in itertools.chain([True], itertools.repeat(False)):
        people, numbers = yield from compute(partial(_own_part, columns, complete))
        people, (is_rare, _) = yield from together(
            me, gate.pooled(people), gate.exceptions(complete.people if complete else None, numbers)
        )
        everyone, *with_each_level = people >= gate.min_count
        if not (everyone or is_first):  # the caller refuses so few, and `count` says which columns took the others
            break
        kept = _without_the_rare(columns, with_each_level, is_rare)
        if [own.levels for own in kept] == [own.levels for own in columns] and not is_first:
            break
        why = f"all but under {gate.min_count} people have one value in it, or a gap"
        left_out |= {f"the column {column.name}": why for column, rare in zip(columns, is_rare, strict=True) if rare}
        columns = kept
        complete, count = yield from compute(partial(_complete_rows, columns, sources, gate))
    return Terms(Design(columns=columns), complete, count, left_out)


def reasons(column: InputColumn, gate: Gate) -> tuple[str, str]:
    """For which a row may be left out."""
    return f"a gap in {column.name}", f"a category of under {gate.min_count} people in {column.name}"


def _own_part(columns: tuple[InputColumn, ...], own: Sample | None) -> tuple[Array, Array]:
    """Its people, in all and with each level; and the columns of numbers, in which a category is all gaps."""
    if own is None:
        return np.zeros(1 + sum(len(column.levels) for column in columns), int), np.empty((0, len(columns)))
    people, numbers = [np.array([len(own.one_row_each().y)])], np.full((len(own.y), len(columns)), np.nan)
    for place, column in enumerate(columns):
        if column.is_category:
            people.append(people_by_cell(own.people, column.places(own.rows), len(column.levels)))
        else:
            numbers[:, place] = own.rows.numbers(column.name)
    return np.concatenate(people), numbers


def _without_the_rare(
    columns: tuple[InputColumn, ...], is_common: list[bool], is_rare: Array
) -> tuple[InputColumn, ...]:
    """`is_common` is of each level of each column, and `is_rare` of each column."""
    flags, kept = iter(is_common), []
    for column, rare in zip(columns, is_rare, strict=True):
        levels = tuple(level for level in column.levels if next(flags))
        others = tuple(word for word in column.other_spellings if column.levels[column.place(word)] in levels)
        exact = tuple(level for level in column.exact if level in levels)
        if not rare:
            kept.append(
                InputColumn(name=column.name, kind=column.kind, levels=levels, other_spellings=others, exact=exact)
            )
    return tuple(kept)


def _complete_rows(columns: tuple[InputColumn, ...], sources: Sources, gate: Gate) -> tuple[Sample | None, RowCount]:
    if sources.own is None:
        return None, NO_ROWS
    rows = sources.own.rows
    complete = np.asarray((np.abs(sources.own.y) < LARGEST_VALUE).all(axis=1))
    count = sources.count.without(NO_TARGET, np.sum(~complete))
    for column in columns:
        usable = column.places(rows) >= 0 if column.is_category else np.abs(rows.numbers(column.name)) < LARGEST_VALUE
        is_rare = ~usable & column.is_category & ~np.isnan(rows.column(column.name).values)
        gap, rare = reasons(column, gate)
        count = count.without(gap, np.sum(complete & ~usable & ~is_rare)).without(rare, np.sum(complete & is_rare))
        complete &= usable
    return sources.own.take(complete), count
