"""Turning an asker's rows into exactly what one model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.names import label, loosely
from peerfuse.tables.rows import Rows

Form = Literal["frame", "categories", "typed", "array"]


@dataclass(frozen=True)
class Inputs:
    columns: tuple[str, ...] | None = None  # the swarm's names, in the model's order; None takes whatever comes
    own_names: tuple[str, ...] | None = None  # the model's names for the same columns
    width: int | None = None
    forms: tuple[Form, ...] = ("frame", "array")  # tried in turn, until a trial has found the one that works
    categories: Mapping[str, Sequence[str]] | None = None  # the text columns, where the site's data shows them
    na_values: Sequence[Any] | Mapping[str, Sequence[Any]] = field(default=())
    types: Mapping[str, str] = field(default_factory=dict)  # the columns that the site has as int, bool or date

    def tidy(self, rows: Rows) -> tuple[Rows, Array | None]:
        """The model's columns, typed and spelled as the site has them, and which rows have text for a number."""
        if self.columns is not None:
            if absent := set(self.columns).difference(rows.names):
                raise InputError(f"the rows have no column {min(absent)!r}")
            rows = rows.select(self.columns)
        elif self.width not in (None, len(rows.names)):
            raise InputError(f"the model takes {self.width} columns, but the rows have {len(rows.names)}")
        if not (rows.texts or self.categories or self.na_values):
            return rows, None
        columns, unreadable = {}, np.zeros(len(rows), bool)
        for name in rows.names:
            blanks = self.na_values.get(name, ()) if isinstance(self.na_values, Mapping) else self.na_values
            words = pd.Series(rows.words(name) if blanks or name in rows.texts else np.nan, range(len(rows)), object)
            blank = words.isin([label(value) for value in blanks]).to_numpy()
            if name in (rows.texts if self.categories is None else self.categories):
                known = (self.categories or {}).get(name, ())
                columns[name] = np.where(blank, np.nan, _respell(rows.words(name), known))
            else:
                columns[name] = np.where(blank, np.nan, rows.numbers(name))
                unreadable |= np.isnan(columns[name]) & words.notna().to_numpy() & ~blank
        tidied = Rows.of(pd.DataFrame(columns))
        return Rows(tidied.names, tidied.values, tidied.texts, rows.named), unreadable

    def shape(self, rows: Rows, form: Form) -> Any:
        """A fresh copy, because a model may write to its input."""
        if form == "array" or (self.columns is None and not rows.named):
            return rows.frame().to_numpy() if rows.texts else rows.values.copy()
        frame = rows.frame()
        for name, known in (self.categories or {}).items():
            if form == "categories":
                frame[name] = pd.Categorical(frame[name].where(frame[name].isin(known)), known)
            elif name not in rows.texts:  # every value is missing, which pandas takes for numbers
                frame[name] = frame[name].astype(object)
        for name, kind in self.types.items() if form == "typed" else ():
            frame[name] = _as_type(frame[name], kind)
        return frame if self.own_names in (None, rows.names) else frame.set_axis(self.own_names, axis=1)

    def unfamiliar(self, rows: Rows) -> Array:
        """Which rows hold a category that the site's data doesn't."""
        found = np.zeros(len(rows), bool)
        for name, known in (self.categories or {}).items():
            words = pd.Series(rows.words(name))
            found |= (words.notna() & ~words.isin(known)).to_numpy()
        return found


def column_types(frame: pd.DataFrame) -> dict[str, str]:
    kinds = {"i": "int", "u": "int", "b": "bool", "M": "date"}
    return {str(name): kinds[dtype.kind] for name, dtype in frame.dtypes.items() if dtype.kind in kinds}


def _as_type(column: pd.Series, kind: str) -> pd.Series:
    """A value that doesn't fit the type stays as it is, so that one row can't change what the others look like."""
    if kind == "date":
        return pd.to_datetime(column, format="ISO8601", errors="coerce")
    fits = column.isin([0, 1]) if kind == "bool" else column % 1 == 0
    return (
        column.astype(kind)
        if fits.all()
        else column.astype(object).mask(fits, column[fits].astype(kind).astype(object))
    )


def _respell(words: Array, known: Sequence[str]) -> Array:
    """Give "private " the site's spelling "Private", and the number 7 its code "007", where only one fits."""
    codes, found = pd.factorize(words)
    if not (strange := set(found).difference(known)):
        return words
    fits: dict[str, list[str]] = {}
    for word in known:
        fits.setdefault(loosely(word).lstrip("0"), []).append(word)
    better = {word: fit[0] for word in strange if len(fit := fits.get(loosely(word).lstrip("0"), [])) == 1}
    return np.asarray(np.array([*(better.get(word, word) for word in found), np.nan], dtype=object)[codes])
