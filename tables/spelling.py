"""Numbers, times and gaps, as people spell them in a cell."""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from peerfuse._types import Array

DecimalMark = Literal[".", ",", "?"]  # "?" where a file doesn't show which it uses

BLANKS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"}
# These mean "missing" among numbers. In a text column they may be a category that a model was trained on.
NUMERIC_BLANKS = {blank.lower() for blank in BLANKS} | {"?", "-", "--", "\N{EM DASH}", "\N{EN DASH}", "."}
POINT_NUMBER = r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
COMMA_NUMBER = r"[+-]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:e[+-]?\d+)?"
GROUPING = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"
TRUTH = {"true": 1.0, "false": 0.0}

YEAR_FIRST = re.compile(r"\d{4}([-/.]\d\d?[-/.]\d\d?|\d{4})(?!\d)")
YEAR_LAST = re.compile(r"(\d\d?[-/. ]+(\d\d?|[a-z]{3,9})|[a-z]{3,9}\.? \d\d?)[-/., ]+\d{4}(?!\d)", re.IGNORECASE)


def tidy_numbers(cells: pd.Series) -> pd.Series:
    """Cells in the form that POINT_NUMBER and COMMA_NUMBER describe, if they are numbers; NaN for a gap."""
    tidy = cells.str.normalize("NFKC").str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-")
    gaps = tidy.isin(NUMERIC_BLANKS)
    tidy = tidy.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True)  # as accountants write a loss
    tidy = tidy.str.replace(r"^(\d+[.,][\d.,]+)-$", r"-\1", regex=True)
    grouped = tidy.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{GROUPING}\d{{3}})+(?:[.,]\d*)?", na=False)
    return tidy.mask(grouped, tidy.str.replace(GROUPING, "", regex=True)).mask(gaps)


def to_floats(tidy: pd.Series, mark: DecimalMark) -> Array:
    plain = tidy.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return np.asarray(plain.astype(object).astype(float))


def read_numbers(words: Sequence[str], mark: DecimalMark | None) -> tuple[Array, Array]:
    """The number that each word spells or else NaN, and which words spell neither a number nor a gap.

    With no `mark`, the words come from no one file, so each is read by itself, with a decimal point.
    """
    tidy = tidy_numbers(pd.Series(words, dtype=object).astype(str))
    as_point = tidy.str.fullmatch(POINT_NUMBER, na=False)
    as_comma = tidy.str.fullmatch(COMMA_NUMBER, na=False)

    if mark == "?" and (as_comma & ~as_point).sum() > (as_point & ~as_comma).sum():
        mark = ","
    elif mark is None or (mark == "?" and not (as_point & ~as_comma).any()):
        as_point &= ~(as_comma & tidy.str.contains(",", na=False))  # "1,234" could be either

    numbers = to_floats(tidy.where(as_comma if mark == "," else as_point, "nan"), mark or ".")
    numbers = np.where(tidy.isin(TRUTH), tidy == "true", numbers)
    return numbers, np.isnan(numbers) & tidy.notna().to_numpy()


def read_times(words: Sequence[str], together: bool = False) -> list[Any]:
    """A Timestamp for each word, or NaT. So too for a day that could be its month.

    Words that stand `together`, as in one file, have one order of day and month, which any of them may show.
    """
    with warnings.catch_warnings(action="ignore"):
        readings = [_read_time(word.strip()) for word in words]
    orders = {order for _, _, order in readings} - {None} if together else set()
    if orders == {"day first"}:
        return [day_first for day_first, _, _ in readings]
    if orders == {"month first"}:
        return [month_first for _, month_first, _ in readings]
    return [day_first if day_first == month_first else pd.NaT for day_first, month_first, _ in readings]


def _read_time(word: str) -> tuple[Any, Any, str | None]:
    """Read with the day first and with the month first; and the order that the word shows, if it does."""
    try:
        if YEAR_FIRST.match(word):
            time = pd.Timestamp(word)
            return time, time, None
        if date := YEAR_LAST.match(word):
            day_first, month_first, order = _read_date(date[0])
            hour = word[date.end() :]
            return pd.Timestamp(day_first + hour), pd.Timestamp(month_first + hour), order
    except (ValueError, OverflowError):
        pass
    return pd.NaT, pd.NaT, None


@lru_cache(maxsize=4096)
def _read_date(date: str) -> tuple[str, str, str | None]:
    """The same for a date alone, with its year put first. This is the slow part, and many times share a date."""
    found = re.match(r"(\d+)\W+(\d\d?)\W", date)
    first, second = map(int, found.groups()) if found else (0, 0)
    order = "day first" if first > 12 else "month first" if second > 12 else None
    return str(pd.to_datetime(date, dayfirst=True).date()), str(pd.to_datetime(date, dayfirst=False).date()), order


def looks_like_a_date(word: str) -> bool:
    word = word.strip()
    return bool(YEAR_FIRST.match(word) or YEAR_LAST.match(word)) and not word.isdigit()
