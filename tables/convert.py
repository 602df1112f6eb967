"""Reading a column in the type that a site gives it. A cell that can't be read loses only its own row."""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from peerfuse._types import Array
from peerfuse.tables.column import EXACT, WHOLE, Column
from peerfuse.tables.names import label, loosely, tidy_word
from peerfuse.tables.spelling import BLANKS, NUMERIC_BLANKS, read_numbers, read_times
from peerfuse.tables.types import ColumnType


class Converted(NamedTuple):
    column: Column
    unreadable: Array | None = None  # which rows; their values are gaps
    problem: str = ""  # it follows the column's name in a sentence


def convert(column: Column, wanted: ColumnType) -> Converted:
    if wanted.kind == "category" and not wanted.levels:
        wanted = column.type if column.type and column.kind == "category" else category_of(column)
    if wanted.holds_words:
        return Converted(_to_words(column, wanted))
    if wanted.kind in ("datetime", "duration"):
        return _to_times(column, wanted)
    return _to_numbers(column, wanted)


def category_of(column: Column) -> ColumnType:
    """What pandas would make of it: its values, sorted."""
    return ColumnType("category", tuple(sorted(pd.Series(column.to_pandas()).dropna().unique().tolist(), key=_order)))


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


def with_gaps(column: Column, blanks: Sequence[Any]) -> Column:
    """The column with a gap wherever it has one of `blanks`, with any spaces around it. -999 is also -999.0."""
    if not len(blanks):
        return column
    words = [label(value).strip() for value in blanks]
    blank = pd.Series(column.spellings(), dtype=object).map(str.strip, na_action="ignore").isin(words).to_numpy()
    numbers = read_numbers(words, ".")[0] if any(words) else np.empty(0)
    if column.texts is None:
        blank = blank | np.isin(column.values, numbers)
    elif len(numbers):
        is_blank = np.isin(read_numbers(column.texts, column.mark)[0], numbers)
        blank = blank | column.decode(is_blank & ~np.array([word.isdigit() for word in column.texts], bool), False)
    if not blank.any():
        return column

    if column.texts is not None:
        gapped = Column.of_words(np.where(blank, np.nan, column.words()))
        column = replace(column, values=gapped.values, texts=gapped.texts)
    if column.cells is not None and column.mark:
        column = replace(column, cells=pa.array(np.where(blank, "", column.spellings()), pa.large_string()))
    return replace(column, values=np.where(blank, np.nan, column.values))


def _to_numbers(column: Column, wanted: ColumnType) -> Converted:
    kind = None if wanted.kind == "number" else wanted
    if column.kind in ("datetime", "duration"):
        unreadable = ~np.isnan(column.values)
        return Converted(Column(np.full(len(unreadable), np.nan), type=kind), unreadable, "has a time for a number")
    if column.texts is None:
        return Converted(Column(column.values, type=kind, cells=kind and _exact(column, column.values)))

    words = [word.replace(wanted.symbol, "") for word in column.texts] if wanted.symbol else column.texts
    numbers, strange = read_numbers(words, column.mark)
    values = column.decode(numbers, np.nan)
    read = Column(values, type=kind, cells=kind and _exact(column, values))
    return Converted(read, column.decode(strange, False), "has text where a number belongs")


def _exact(column: Column, values: Array) -> Any:
    """The digits of each whole number, if any is too large for a float."""
    whole = np.isfinite(values) & (values == np.floor(values))
    if not (np.abs(values[whole]) >= EXACT).any():
        return None
    digits = np.full(len(values), "", dtype=object)
    pairs = zip(column.words()[whole], values[whole], strict=True)
    digits[whole] = [str(int(word if re.fullmatch(WHOLE, word) else value)) for word, value in pairs]
    return pa.array(digits, pa.large_string())


def _to_words(column: Column, wanted: ColumnType) -> Column:
    codes, found = pd.factorize(column.spellings())
    known = set(map(label, wanted.levels))
    spelled_as = _by_key(known) if known and not known.issuperset(found) else {}

    def meaning(word: str) -> Any:
        if word in known:
            return word
        if tidy_word(word) in known:
            return tidy_word(word)
        if spelled_as and len(fits := spelled_as.get(_key(word), [])) == 1:
            return fits[0]
        is_gap = word.strip() in BLANKS and not wanted.literal if word.strip() else wanted.kind != "text"
        return np.nan if column.mark and is_gap else word

    words = np.array([*map(meaning, found), np.nan], dtype=object)[codes]
    return replace(Column.of_words(words), type=wanted)


def _by_key(words: set[str]) -> dict[str, list[str]]:
    fits: dict[str, list[str]] = {}
    for word in words:
        fits.setdefault(_key(word), []).append(word)
    return fits


def _key(word: str) -> str:
    """What "private " shares with "Private", 7 or "7.0" with "007", and a spreadsheet's midnight with its date."""
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0$|[ t]00:00:00$", "", loosely(word))


def _to_times(column: Column, wanted: ColumnType) -> Converted:
    if column.kind == wanted.kind and column.type and (column.type.zone or not wanted.zone):
        return Converted(_held_as(pd.Series(column.times()), wanted))

    codes, words = pd.factorize(column.words())
    given = np.array([word.strip().lower() not in NUMERIC_BLANKS for word in words], bool)
    if wanted.kind == "duration":
        spans = [np.nan if re.fullmatch(r"[\d\s.+-]*", word) else word for word in words]  # a bare number has no unit
        times, problem = pd.to_timedelta(spans, errors="coerce"), 'has a value that is no duration, such as "2 days"'
    else:
        times, problem = _in_one_zone(read_times(list(words), together=column.mark is not None), codes, wanted)

    unreadable = np.append(times.isna() & given, False)[codes]
    return Converted(
        _held_as(pd.Series(times.take(codes, fill_value=pd.NaT, allow_fill=True)), wanted), unreadable, problem
    )


def _in_one_zone(times: list[Any], codes: Array, wanted: ColumnType) -> tuple[Any, str]:
    """The times, with NaT for those that can't be placed; and why that would be."""
    problem = "has a value that is no date, or whose day could be its month; write dates as 2024-03-31"
    counts = np.bincount(codes[codes >= 0], minlength=len(times))
    offsets: Counter[Any] = Counter()
    for time, count in zip(times, counts, strict=True):
        if time is not pd.NaT:
            offsets[time.utcoffset()] += count
    usual = max(offsets, key=offsets.__getitem__, default=None)

    def placed(time: Any) -> Any:
        if wanted.zone is None:
            return time if time.utcoffset() == usual else pd.NaT
        if time.tz is not None:
            return time.tz_convert(wanted.zone)
        if wanted.zone_is_default:
            return time.tz_localize(wanted.zone, ambiguous="NaT", nonexistent="NaT")
        return pd.NaT

    kept = [time if time is pd.NaT else placed(time) for time in times]
    if any(new is pd.NaT and old is not pd.NaT for new, old in zip(kept, times, strict=True)):
        problem = (
            "has a time whose zone is unclear; write every time with its offset, "
            'and give the site `types` such as "datetime[Europe/Paris]"'
        )
    index = pd.to_datetime(kept, errors="coerce")
    return (index.tz_localize(wanted.zone) if wanted.zone and index.tz is None else index), problem


def _held_as(times: pd.Series, wanted: ColumnType) -> Column:
    """In the site's zone, and in its unit if that loses nothing."""
    if wanted.zone:
        times = times.dt.tz_convert(wanted.zone)
    with contextlib.suppress(ValueError):
        times = pd.Series(times.array.as_unit(wanted.unit, round_ok=False))
    return Column.of_times(times)
