"""Reading a site's table by the public columns alone. What a cell means never depends on another row."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.lent import Lent
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.private.requests import Public
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.names import label, loosely, match_names
from peerfuse.tables.spelling import DecimalMark, looks_like_a_date, read_numbers, read_times

log = logging.getLogger("peerfuse")


class Examples(NamedTuple):
    bins: Array  # a line for each feature
    targets: Array  # for each row: the place of its class, or its number within ±1

    @classmethod
    def none(cls, public: Public) -> Self:
        return cls(np.zeros((len(public.binner.features), 0), np.uint8), np.zeros(0))


def lacking(lent: Lent, public: Public) -> list[str]:
    """The public columns that the table doesn't have."""
    wanted = [column.name for column in public.binner.columns]
    found = match_names(wanted, list(lent.columns))
    return [name for name in wanted if name not in found]


def read_examples(lent: Lent, public: Public) -> Examples:
    """A row whose target is no number, or none of the classes, is left out. Only the site's own log says so."""
    read = [_read_column(lent, column) for column in public.binner.columns]
    bins = np.array([feature(read[feature.column]) for feature in public.binner.features], np.uint8)

    if public.classes:
        targets = _places(lent.target, public.classes, lent.labels)
        usable = targets >= 0
    else:
        numbers = _numbers(lent.target)
        targets = public.objective.targets(np.clip(numbers, *public.target_range))
        usable = ~np.isnan(numbers)

    if not usable.all():
        wanted = "among the classes" if public.classes else "a number"
        log.warning("%d training rows are left out of the private forest: their target is not %s", sum(~usable), wanted)
    return Examples(np.ascontiguousarray(bins[:, usable]), targets[usable])


def keys_of(words: Sequence[Any]) -> list[str]:
    """What all spellings of one category share: "Male" with "male ", and 1 with "1.0" and "true"."""
    spelled = [label(word) for word in words]
    numbers = _spelled_numbers(spelled, ".")
    return [label(n) if abs(n) < EXACT else loosely(word) for word, n in zip(spelled, numbers, strict=True)]


def _read_column(lent: Lent, wanted: InputColumn) -> Array:
    """As `read_column` gives it: the places of its categories, or its numbers."""
    name = match_names([wanted.name], list(lent.columns))[wanted.name]
    column, blanks = lent.columns[name], lent.blanks[name]
    if wanted.is_category:
        return _places(column, wanted.levels, dict.fromkeys(map(label, blanks)))
    numbers = _numbers(column)
    return np.where(np.isin(numbers, _spelled_numbers([label(value) for value in blanks], ".")), np.nan, numbers)


def _places(column: Column, levels: Sequence[str], recoded: Mapping[str, str | None]) -> Array:
    """Of each cell among the levels, or -1. A word that is recoded as None is a gap."""
    places = {key: place for place, key in enumerate(keys_of(levels))}
    places |= {
        own: -1 if shared is None else places.get(keys_of([shared])[0], -1)
        for own, shared in zip(keys_of(list(recoded)), recoded.values(), strict=True)
    }
    codes, words = pd.factorize(column.spellings())
    return np.asarray(np.array([*(places.get(key, -1) for key in keys_of(words)), -1])[codes])


def _numbers(column: Column) -> Array:
    """NaN for all that is no finite number. A time is seconds since 1970."""
    numbers = column.values
    if column.texts is not None:
        spelled = _spelled_numbers(column.texts, column.mark or ".")
        for place in np.flatnonzero(np.isnan(spelled)):
            spelled[place] = _seconds(column.texts[place])
        numbers = column.decode(spelled, np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _spelled_numbers(words: Sequence[str], mark: DecimalMark) -> Array:
    """With either decimal mark. The file's own decides only for a cell such as "1,234"."""
    as_point, as_comma = read_numbers(words, ".")[0], read_numbers(words, ",")[0]
    first, second = (as_comma, as_point) if mark == "," else (as_point, as_comma)
    return np.where(np.isnan(first), second, first)


def _seconds(word: str) -> float:
    (time,) = read_times([word]) if looks_like_a_date(word) else [pd.NaT]
    return np.nan if time is pd.NaT else float(time.timestamp())
