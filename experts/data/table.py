"""The one reading of a site's table. Every job's rows come from it, whether or not the site has a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.data.cells import Read, read_cells
from peerfuse.experts.data.settle import Declared, Schema, own_type
from peerfuse.experts.data.target import Coding, Target, read_target
from peerfuse.experts.people import People
from peerfuse.experts.remark import as_told, following
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.experts.site_data import Labelled, Opened, own_columns
from peerfuse.tables.column import Column
from peerfuse.tables.convert import with_gaps
from peerfuse.tables.counts import RowCount
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import ColumnType

NO_TARGET = "no target"


@dataclass(frozen=True)
class SiteTable:
    """All its rows, under the swarm's names and in their types, with gaps for `na_values` and for bad cells."""

    key: str  # the setting that gave it
    inputs: Rows  # the model's columns or, with no model, all but the target
    target: str | None  # its name in `rows`
    y: Array | None  # numbers, or the swarm's labels, with NaN for a row that has none
    people: People
    complete: frozenset[str]  # the columns that `na_values` says have no fill value
    _read: Mapping[str, Read]  # the inputs, and then the target
    _read_others: Callable[[], Mapping[str, Read]]  # most sites are never asked about those

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def features(self) -> tuple[str, ...]:
        return self.inputs.names

    @cached_property
    def rows(self) -> Rows:
        """Every column: the inputs, the target, and then those that the model doesn't take."""
        if not self.features:
            return self.inputs
        return Rows.of_columns(self.columns, self.inputs.named)

    @property
    def columns(self) -> dict[str, Column]:
        """Those of `rows`, with no copy made."""
        return {name: each.column for name, each in self._all.items()}

    @property
    def remarks(self) -> dict[str, list[str]]:
        """What is in doubt about each column of `rows`, in sentences that may leave the site."""
        return {
            name: list(map(as_told, self._sentences(name, each))) for name, each in self._all.items() if each.remarks
        }

    def remarks_on(self, name: str) -> tuple[str, ...]:
        """Of an input or the target. Each follows the column's name in a sentence."""
        return tuple(map(as_told, self._read[name].remarks))

    @property
    def warnings(self) -> list[str]:
        """The remarks on the inputs and the target."""
        return [sentence for name, each in self._read.items() for sentence in self._sentences(name, each)]

    @property
    def count(self) -> RowCount:
        """Of the rows that `labelled` gives."""
        return RowCount(had=len(self)).without(NO_TARGET, 0 if self.y is None else int(pd.isna(self.y).sum()))

    def labelled(self) -> Labelled:
        """The rows that have a target; or all of them, if the table has no such column."""
        return labelled(self.key, self.inputs, self.y, self.people)

    @cached_property
    def _all(self) -> dict[str, Read]:
        return {**self._read, **self._read_others()}

    def _sentences(self, name: str, read: Read) -> list[str]:
        return [following(f"in its {self.key}, the column {name!r} ", remark) for remark in read.remarks]


def labelled(key: str, rows: Rows, y: Array | None, people: People) -> Labelled:
    if y is None:
        return Labelled(rows, None, people)
    keep = np.flatnonzero(pd.notna(y))
    if not len(keep):
        raise InputError(f"{key} has no row with {'a number as its' if y.dtype.kind == 'f' else 'a'} target")
    data = Labelled(rows, y, people)
    data = data if len(keep) == len(rows) else data.take(keep)
    return data if y.dtype.kind == "f" else replace(data, y=y[keep].astype(str))


@dataclass(frozen=True)
class Unread:
    """A table whose target is known, and whose inputs are as they came. A trial of the model settles their types."""

    opened: Opened
    inputs: Rows
    target: Target | None

    @classmethod
    def of(cls, opened: Opened, inputs: Inputs, declared: Declared, coding: Coding | None) -> "Unread":
        target = read_target(opened, declared, coding) if opened.target else None
        return cls(opened, own_columns(opened, inputs), target)

    def labelled(self) -> Labelled:
        return labelled(self.opened.key, self.inputs, self.target and self.target.y, self.opened.people)

    def read(self, schema: Schema, inputs: Inputs, declared: Declared, has_model: bool) -> SiteTable:
        """`inputs` are the schema's, as the trial left them."""
        read = {}
        for name, column, kind in inputs.each_column(self.inputs):
            kind = _in_order(kind or own_type(None, [column]), declared.type_of(name), column)
            read[name] = read_cells(column if has_model else _without_empty_words(column), kind, name in schema.guessed)
        rows = self.inputs
        if read:
            rows = Rows.of_columns({name: each.column for name, each in read.items()}, rows.named)

        target = None
        if self.target:
            target = declared.swarm_name(self.opened.target_name)
            target = f"{target} (target)" if target in read else target
            read[target] = self.target.read
        return SiteTable(
            self.opened.key,
            rows,
            target,
            self.target and self.target.y,
            self.opened.people,
            frozenset(name for name in read if declared.has_no_blanks(name)),
            read,
            partial(_read_others, self._others(inputs), declared),
        )

    def _others(self, inputs: Inputs) -> dict[str, Column]:
        rows, targets = self.opened.rows, self.opened.other_targets
        others = {name: targets.column(name) for name in targets.names} if targets else {}
        if not rows.named or inputs.columns is None:
            return others
        taken = match_names([*inputs.columns, *(inputs.own_names or ())], rows.names).values()
        named = [name for name in rows.names if not name.startswith("Unnamed: ")]
        return others | {name: rows.column(name) for name in named if name not in taken}


def _read_others(columns: Mapping[str, Column], declared: Declared) -> dict[str, Read]:
    read = {}
    for name, column in columns.items():
        column, said = _without_empty_words(with_gaps(column, declared.blanks_of(name))), declared.type_of(name)
        read[declared.swarm_name(name)] = read_cells(column, own_type(said, [column]), is_guessed=said is None)
    return read


def _without_empty_words(column: Column) -> Column:
    """They are gaps in a DataFrame as in a file. Only a model could have a use for them."""
    return with_gaps(column, [""]) if column.texts is not None and column.mark is None else column


def _in_order(kind: ColumnType, said: ColumnType | None, column: Column) -> ColumnType:
    """A model's encoder sorts a category's levels. The table keeps the order that the site declares."""
    declared = said if said and said.levels else column.type
    is_ordered = declared is not None and declared.kind == "category" and bool(declared.levels)
    return declared if declared and is_ordered and kind.kind != "text" and (kind.levels or kind.holds_words) else kind
