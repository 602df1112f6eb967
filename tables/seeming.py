"""The type of a site's column that nothing has declared, from all its cells together."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.tables.column import Column
from peerfuse.tables.names import tidy_word
from peerfuse.tables.spelling import TRUTH, looks_like_a_date, read_numbers, read_times
from peerfuse.tables.types import BOOLEAN, DATETIME, INTEGER, LABEL, NUMBER, TEXT, ColumnType, zone_name

FEW = 5  # words among numbers: in fewer rows they are no category, and in no more spellings they are no set of codes
MANY = 20  # different numbers, which make a quantity
CODE = re.compile(r"\s*0\d")  # a leading zero marks one
CURRENCY = re.compile("[$£€¥₹]")
DURATION = re.compile(r"-?\d+ days?( \+?\d\d:\d\d:\d\d(\.\d+)?)?")  # as pandas writes one
SHORT_YEAR = re.compile(r"\d\d?(/\d\d?/|-[A-Za-z]{3}-)\d\d\b")  # a date, though its century can't be known


class Spelled(NamedTuple):
    """What each of a column's different words is, if the column is read as numbers."""

    rows: Array  # how many have the word
    numbers: Array  # NaN for a gap or a stray
    strays: Array  # true for a word that is neither a number nor a gap

    @classmethod
    def of(cls, column: Column, symbol: str = "") -> "Spelled":
        words = [word.replace(symbol, "") for word in column.texts or ()]
        return cls(_rows_by_word(column), *read_numbers(words, column.mark or "?"))

    @property
    def is_mostly_numbers(self) -> bool:
        return bool(self.rows[~np.isnan(self.numbers)].sum() > self.rows[self.strays].sum())

    @property
    def is_a_quantity(self) -> bool:
        """As a lab value is, though some of its cells say "<1"."""
        numbers = np.count_nonzero(~np.isnan(self.numbers))
        return bool(self.is_mostly_numbers and numbers >= MANY and self.strays.sum() <= max(FEW, numbers / MANY))


def seeming_type(columns: Sequence[Column]) -> ColumnType:
    """Of one column in a site's tables. Words that spell numbers, times or durations are those."""
    first = _first_with_values(columns)
    if first.kind != "label":
        return first.type or NUMBER
    return _of_numbers(first) or _of_times(first) or _of_words(columns)


def cautious_type(columns: Sequence[Column]) -> ColumnType:
    """The same, for a model that may have learned the words as they are: only a plain case of numbers is not words."""
    first = _first_with_values(columns)
    if first.kind != "label":
        return first.type or NUMBER
    spelled = Spelled.of(first)
    is_plain = spelled.is_a_quantity or (first.mark is not None and not spelled.strays.any())
    return (is_plain and _of_numbers(first)) or _of_words(columns)


def words_in(columns: Sequence[Column], kind: ColumnType) -> tuple[str, ...]:
    words = {word for column in columns for word in pd.unique(column.spellings() if kind.literal else column.words())}
    return tuple(sorted(word for word in words if isinstance(word, str) and word))


def has_codes(column: Column) -> bool:
    return any(map(CODE.match, column.texts or ()))


def _first_with_values(columns: Sequence[Column]) -> Column:
    return next((column for column in columns if not np.isnan(column.values).all()), columns[0])


def _rows_by_word(column: Column) -> Array:
    codes = column.values[~np.isnan(column.values)].astype(np.intp)
    return np.bincount(codes, minlength=len(column.texts or ()))


def _of_numbers(column: Column) -> ColumnType | None:
    words = column.texts or []
    symbols = set(CURRENCY.findall("".join(words)))
    symbol = symbols.pop() if len(symbols) == 1 else ""
    spelled = Spelled.of(column, symbol)
    is_number = ~np.isnan(spelled.numbers)

    are_typed_strings = not (column.mark or column.is_mixed or symbol) and is_number.all()
    has_few_strays = spelled.is_mostly_numbers and spelled.rows[spelled.strays].sum() < FEW and not are_typed_strings
    if not (spelled.is_a_quantity or has_few_strays) or has_codes(column):
        return None
    if symbol:
        return replace(NUMBER, symbol=symbol)
    if all(words[place].strip().lower() in TRUTH for place in np.flatnonzero(is_number)):
        return BOOLEAN
    return INTEGER if (spelled.numbers == np.floor(spelled.numbers))[is_number].all() else NUMBER


def _of_times(column: Column) -> ColumnType | None:
    words, rows = [word.strip() for word in column.texts or ()], _rows_by_word(column)
    if words and all(map(DURATION.fullmatch, words)):
        return ColumnType("duration")
    dates = np.array([looks_like_a_date(word) or bool(SHORT_YEAR.match(word)) for word in words], bool)
    if 2 * rows[dates].sum() <= rows.sum():
        return None

    times = read_times(words, together=True)
    zoned = np.array([time.tz is not None for time in times], bool)
    if 2 * rows[zoned].sum() <= rows[dates].sum():
        return DATETIME
    zones = {time.tz for time in times} - {None}
    return replace(DATETIME, zone=zone_name(zones.pop()) if len(zones) == 1 else "UTC")


def _of_words(columns: Sequence[Column]) -> ColumnType:
    first = _first_with_values(columns)
    words = first.texts or []
    lengths = [1 if looks_like_a_date(word) else len(word.split()) for word in words[:1000]]
    if 2 * len(words) > len(first.values) > 10 and np.mean(lengths) >= 3:
        return TEXT
    return ColumnType("label", tuple(sorted({tidy_word(word) for word in words_in(columns, LABEL)} - {""})))
