"""Reading a site's target, as numbers or as the swarm's classes. Its gaps and bad cells are those of any column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.data.cells import Read, read_cells
from peerfuse.experts.data.settle import Declared
from peerfuse.experts.site_data import Opened
from peerfuse.tables.column import Column
from peerfuse.tables.convert import convert, with_gaps
from peerfuse.tables.names import label
from peerfuse.tables.seeming import seeming_type
from peerfuse.tables.types import BOOLEAN, INTEGER, NUMBER, ColumnType

CLASS_KINDS = ("boolean", "label", "category", "text")


class Coding(NamedTuple):
    """How a site spells its classes."""

    labels: Mapping[str, str]  # the setting: its own, as the swarm's
    classes: Sequence[str] = ()  # its model's own

    @property
    def known(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.classes, *self.labels, *self.labels.values()]))


class Target(NamedTuple):
    read: Read
    y: Array  # for each row: a number, or the swarm's label. NaN if it has none


def holds_classes(table: Opened, declared: Declared) -> bool:
    """For a site with no model to tell. Whole numbers may yet be classes, if the swarm has any."""
    if table.target is None:
        return False
    column = gapped_target(table, declared)
    if said := declared.type_of(table.target_name):
        return said.kind in CLASS_KINDS
    kind = seeming_type([column])
    are_typed_strings = column.texts is not None and column.mark is None and not np.isnan(column.numbers()).any()
    return kind.kind in CLASS_KINDS or (kind == INTEGER and are_typed_strings)


def gapped_target(table: Opened, declared: Declared, classes: Sequence[str] = ()) -> Column:
    """A value that `na_values` lists for all columns is no gap here if it is one of the `classes`, as 0 often is."""
    assert table.target is not None
    blanks = declared.blanks_of(table.target_name)
    if not isinstance(declared.na_values, Mapping):
        blanks = [value for value in blanks if label(value) not in classes]
    return with_gaps(table.target, blanks)


def read_target(table: Opened, declared: Declared, coding: Coding | None) -> Target:
    """`coding` is None for a target of numbers."""
    column = gapped_target(table, declared, coding.known if coding else ())
    seeming = seeming_type([column])
    if coding is None:
        read = read_cells(column, seeming if seeming.kind in ("number", "integer") else NUMBER, is_guessed=False)
        return Target(read, np.where(np.isfinite(read.column.values), read.column.values, np.nan))

    said = declared.type_of(table.target_name)
    known = (*coding.known, *map(label, said.levels if said else ()))
    if column.texts is not None and seeming == BOOLEAN and not known:
        read = read_cells(column, BOOLEAN, is_guessed=True)
        return Target(read, read.column.words())

    remarks: tuple[str, ...] = ()
    if column.texts is None:
        words = _classes_of_numbers(column, known)
    else:
        kind = said if said and said.levels else ColumnType("label", known or tuple(map(label, seeming.levels)))
        read = read_cells(column, replace(kind, levels=known or kind.levels), is_guessed=not (known or said))
        words, remarks = read.column.words(), read.remarks

    y = pd.Series(words, dtype=object).map(lambda word: coding.labels.get(word, word), na_action="ignore")
    if column.texts is None and not coding.labels:
        return Target(Read(Column(column.values, type=column.type), remarks), y.to_numpy(object))
    return Target(Read(Column.of_words(y.to_numpy(object)), remarks), y.to_numpy(object))


def _classes_of_numbers(column: Column, known: tuple[str, ...]) -> Array:
    """A cell is the class that it spells, if there is one, such as "01". Otherwise "1.0" is 1."""
    as_class = convert(column, ColumnType("label", known)).column.words()
    as_number = (column if column.kind == "integer" else replace(column, cells=None)).words()
    return np.where(pd.Series(as_class).isin(known), as_class, as_number)
