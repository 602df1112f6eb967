"""Turning an asker's rows into exactly what one model takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.schema.readings import LITERAL, Doubt, about_hashed, about_order, doubts
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.convert import Converted, convert, with_gaps
from peerfuse.tables.names import label, match_names
from peerfuse.tables.rows import Rows, positions
from peerfuse.tables.types import LABEL, NUMBER, TEXT, ColumnType

# What a model is handed.
#   frame   a DataFrame with each column in its own type
#   floats  the same, but with integers and booleans as floats
#   plain   the same again, but with categories and times as strings
#   texts   a list of strings
#   array   a NumPy array
Form = Literal["frame", "floats", "plain", "texts", "array"]
FRAMES: tuple[Form, ...] = ("frame", "floats", "plain")
ANY_FORM: tuple[Form, ...] = (*FRAMES, "texts", "array")
UNLISTED = ColumnType("category")
NaValues = Sequence[Any] | Mapping[str, Sequence[Any]]


class Unreadable(NamedTuple):
    rows: Array  # true for each row with a cell that is not of its column's type
    why: str


@dataclass(frozen=True)
class Inputs:
    """A site's schema. A column that is not in `types` is open: it keeps the type that the asker gave it."""

    columns: tuple[str, ...] | None = None  # the swarm's names, in the model's order; None takes whatever comes
    own_names: tuple[str, ...] | None = None  # the model's names for the same columns
    width: int | None = None  # of a table
    shape: tuple[int, ...] | None = None  # of one row, for a model that takes arrays
    forms: tuple[Form, ...] = ANY_FORM  # tried in turn, until a trial has found the one that works
    types: Mapping[str, ColumnType] = field(default_factory=dict)  # by name, or else by position
    na_values: NaValues = ()
    opaque: bool = False  # whether it is a library's model with a step that may read an open column in any way

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """The columns that hold words, each with the words that are known."""
        return {name: tuple(map(label, kind.levels)) for name, kind in self.types.items() if kind.holds_words}

    @cached_property
    def measurable(self) -> tuple[str, ...]:
        """The columns over which a distance means something: all but free text. An image has none."""
        names = self.columns or positions(self.width or 0)
        return tuple(name for name in names if self.types.get(name, NUMBER).kind != "text")

    @cached_property
    def unlisted(self) -> bool:
        """Whether it has a category whose levels it doesn't know."""
        return any(kind in (LITERAL, UNLISTED) for kind in self.types.values())

    @cached_property
    def has_times_with_no_zone(self) -> bool:
        return any(kind.kind == "datetime" and not kind.zone for kind in self.types.values())

    @cached_property
    def _takes_floats_as_they_are(self) -> bool:
        return not self.na_values and all(kind == NUMBER for kind in self.types.values())

    @cached_property
    def _forms_for_floats(self) -> Sequence[Form]:
        return [form for form in self.forms if form in ("frame", "array")] or self.forms[:1]

    def retyped(self, types: Mapping[str, ColumnType]) -> "Inputs":
        return replace(self, types={**self.types, **types})

    def tidy(self, rows: Rows) -> tuple[Rows, Unreadable | None]:
        """The model's columns, typed and spelled as the site has them, and the rows that can't be read so."""
        rows = self.selected(rows)
        if (self._takes_floats_as_they_are and not (rows.texts or rows.types or rows.mark)) or not rows.names:
            return rows, None
        if self._takes_floats_as_they_are and len(self.types) == len(rows.names) and _are_numbers(rows):
            return Rows(rows.names, rows.values, {}, rows.named), None

        read = {name: self._read(column, kind) for name, column, kind in self.each_column(rows)}
        tidied = Rows.of_columns({name: each.column for name, each in read.items()}, rows.named)
        spoiled = {name: each for name, each in read.items() if each.unreadable is not None and each.unreadable.any()}
        if not spoiled:
            return tidied, None
        name, first = next(iter(spoiled.items()))
        unreadable = np.logical_or.reduce([np.asarray(each.unreadable) for each in spoiled.values()])
        return tidied, Unreadable(unreadable, f"the column {name!r} {first.problem}")

    def selected(self, rows: Rows) -> Rows:
        """The model's columns, as they came."""
        if not rows.names:
            return self._selected_of_array(rows)
        if self.columns is not None:
            try:
                return rows.select(self.columns)
            except KeyError as absent:
                raise InputError(f"the rows have no column {absent}") from None
        width = self.width or (self.shape and math.prod(self.shape))
        if width and width != len(rows.names):
            takes = f"{width} columns" if self.width else f"arrays of the shape {self.shape}"
            raise InputError(f"the model takes {takes}, but the rows have {len(rows.names)} columns")
        return rows

    def _selected_of_array(self, rows: Rows) -> Rows:
        """A site that has a table of pixels takes an image as one row of it."""
        shape = rows.values.shape[1:]
        if self.shape and _long_axes(shape) != _long_axes(self.shape):
            raise InputError(f"the model takes rows of the shape {self.shape}, but these have {shape}")
        names = self.columns or positions(self.width or 0)
        if not names:
            return rows
        if len(names) != math.prod(shape):
            raise InputError(f"the model takes {len(names)} columns, but the rows have the shape {shape}")
        return Rows(names, rows.values.reshape(len(rows), len(names)).astype(float), {}, self.columns is not None)

    def each_column(self, rows: Rows) -> list[tuple[str, Column, ColumnType | None]]:
        """Of selected rows: the name, the column with gaps for its `na_values`, and its type unless it is open."""
        types, blanks = self._by_name(self.types, rows), self.na_values
        by_name = self._by_name(blanks, rows) if isinstance(blanks, Mapping) else dict.fromkeys(rows.names, blanks)
        columns = []
        for name in rows.names:
            column = with_gaps(rows.column(name), by_name[name]) if by_name.get(name) else rows.column(name)
            columns.append((name, column, types.get(name)))
        return columns

    def _by_name(self, settings: Mapping[str, Any], rows: Rows) -> Mapping[str, Any]:
        if self.columns is not None or not settings:
            return settings
        by_position = {name: settings[str(place)] for place, name in enumerate(rows.names) if str(place) in settings}
        return by_position | {name: settings[key] for key, name in match_names(settings, rows.names).items()}

    def _read(self, column: Column, kind: ColumnType | None) -> Converted:
        if kind is not None:
            return convert(column, kind)
        if column.mark is None:
            return Converted(column)
        return convert(column, self.seeming_type(column))

    def seeming_type(self, column: Column) -> ColumnType:
        """Of an open column from a file. A black box gets whole numbers as floats, if floats can hold them."""
        if column.texts is not None:
            return (
                NUMBER if self.na_values and not np.isnan(column.numbers()[~np.isnan(column.values)]).any() else LABEL
            )
        if column.kind == "integer" and not self.opaque and not (np.abs(column.values) >= EXACT).any():
            return NUMBER
        return column.type or NUMBER

    def doubts(self, rows: Rows) -> tuple[list[Doubt], list[str]]:
        """About selected rows: the other readings, and the open columns whose type is only what they look like."""
        if not self.unlisted and self.types.keys() >= set(rows.names):
            return [], []
        columns = self.each_column(rows)
        guessed = {name: column for name, column, kind in columns if kind is None and _may_be_more(column)}
        found = doubts(guessed, thorough=self.opaque)
        for name, column, kind in columns:
            if kind == UNLISTED and column.kind != "category":
                found += about_order(name, column)
            elif kind == LITERAL:
                found += about_hashed(name, column)
        return found, sorted(guessed, key=lambda name: guessed[name].kind == "number")

    def forms_for(self, rows: Rows) -> Sequence[Form]:
        """Those of `forms` that suit these tidy rows, without any that would only repeat another."""
        if len(self.forms) == 1:
            return self.forms
        is_table = rows.named or self.columns is not None or "array" not in self.forms
        if not rows.names or not (is_table or rows.texts):
            return ("array",)
        if not rows.types and not rows.texts:
            return self._forms_for_floats

        kinds = {kind.kind for kind in rows.types.values()}
        suits = {
            "frame": is_table,
            "floats": is_table and not kinds.isdisjoint(("integer", "boolean")),
            "plain": is_table and not kinds.isdisjoint(("category", "datetime", "duration")),
            "texts": len(rows.names) == 1 and bool(rows.texts) and (is_table or kinds == {TEXT.kind}),
            "array": True,
        }
        return [form for form in self.forms if suits[form]] or self.forms[:1]

    def present(self, rows: Rows, form: Form) -> Any:
        """Tidy rows as the model takes them. It is a fresh copy, because a model may write to its input."""
        if form == "array" or not rows.names:
            array = _as_array(rows) if rows.texts or rows.types else rows.values.copy()
            return array.reshape(len(rows), *self.shape) if self.shape else array
        if form == "texts":
            return rows.words(rows.names[0]).tolist()

        if form == "frame" or not rows.types:
            frame = rows.frame()
        else:
            frame = pd.DataFrame({name: _simplified(rows.column(name), form) for name in rows.names})
        return frame if self.own_names in (None, rows.names) else frame.set_axis(self.own_names, axis=1)

    def unfamiliar(self, rows: Rows) -> Array:
        """Which cells of tidy rows hold a value that is not among the site's levels."""
        found = np.zeros((len(rows), len(rows.names)), bool)
        for name, kind in rows.types.items():
            if kind.levels and kind.kind != "text":
                values = pd.Series(rows.words(name) if kind.holds_words else rows.numbers(name))
                known = map(label if kind.holds_words else float, kind.levels)
                found[:, rows.names.index(name)] = values.notna() & ~values.isin(list(known))
        return found


def _are_numbers(rows: Rows) -> bool:
    return not rows.texts and all(kind.kind in ("integer", "boolean") for kind in rows.types.values())


def _may_be_more(column: Column) -> bool:
    """Whether its type may have been lost on the way. Parquet holds a category of numbers as plain integers."""
    return bool(column.mark or column.texts or column.kind == "integer")


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _as_array(rows: Rows) -> Array:
    if (
        not rows.texts
        and not rows.cells
        and all(kind.kind not in ("datetime", "duration") for kind in rows.types.values())
    ):
        return rows.values.copy()
    return np.array(rows.frame().to_numpy())


def _simplified(column: Column, form: Form) -> Any:
    if column.kind in ("integer", "boolean") and column.cells is None:
        return column.values.copy()
    if form == "plain" and column.kind == "category" and column.texts is None:
        return column.values.copy()
    return column.to_pandas(TEXT if form == "plain" and column.kind in ("category", "datetime", "duration") else None)
