"""Reading a site's table by the public columns alone. What a cell means never depends on another row."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.lent import Lent
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.jobs.distill.forest.bins import Quantiles
from peerfuse.jobs.distill.private.requests import Public
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.names import label, loosely, match_names
from peerfuse.tables.spelling import looks_like_a_date, read_numbers, read_times

log = logging.getLogger("peerfuse")


class Examples(NamedTuple):
    bins: Array  # a line for each feature
    targets: Array  # for each row: the place of its class, or its number within ±1
    weights: Array  # one over the number of rows that the person has here

    @classmethod
    def none(cls, public: Public) -> Self:
        return cls(np.zeros((len(public.binner.features), 0), np.uint8), np.zeros(0), np.zeros(0))


def lacking(lent: Lent, public: Public) -> list[str]:
    """The public columns that the table doesn't have."""
    wanted = [column.name for column in public.binner.columns]
    found = match_names(wanted, list(lent.columns))
    return [name for name in wanted if name not in found]


def read_examples(lent: Lent, public: Public, rows_per_person: int = 1) -> Examples:
    """A row whose target is no number, or none of the classes, is left out. Only the site's own log says so."""
    highest = {own.column: own.cuts[-1] for own in public.binner.features if isinstance(own, Quantiles) and own.cuts}
    read = [_read_column(lent, own, highest.get(place, np.inf)) for place, own in enumerate(public.binner.columns)]
    bins = np.array([feature(read[feature.column]) for feature in public.binner.features], np.uint8)

    if public.classes:
        targets = _places(lent.target, public.classes, lent.labels)
        usable = targets >= 0
    else:
        numbers = _without(_numbers(lent.target, public.target_range[1]), lent.target_blanks)
        targets = public.objective.targets(np.clip(numbers, *public.target_range))
        usable = ~np.isnan(numbers)

    if not usable.all():
        wanted = "among the classes" if public.classes else "a number"
        log.warning("%d training rows are left out of the private forest: their target is not %s", sum(~usable), wanted)

    people = pd.Series(np.arange(len(usable)) if lent.people is None else lent.people)[usable]
    kept = people[people.groupby(people).cumcount() < rows_per_person]  # each person's first rows
    if len(kept) < len(people):
        log.warning("%d training rows are left out of the private forest by rows_per_person", len(people) - len(kept))
    weights = 1 / kept.groupby(kept).transform("size").to_numpy()
    return Examples(np.ascontiguousarray(bins[:, kept.index]), targets[kept.index], weights)


def keys_of(words: Sequence[Any]) -> list[str]:
    """What all spellings of one category share: "Male" with "male ", and 1 with "1.0" and "true"."""
    spelled = [label(word) for word in words]
    numbers = _spelled_numbers(spelled)
    return [label(n) if abs(n) < EXACT else loosely(word) for word, n in zip(spelled, numbers, strict=True)]


def _read_column(lent: Lent, wanted: InputColumn, highest: float) -> Array:
    """As `read_column` gives it: the places of its categories, or its numbers."""
    name = match_names([wanted.name], list(lent.columns))[wanted.name]
    column, blanks = lent.columns[name], lent.blanks[name]
    if wanted.is_category:
        return _places(column, wanted.levels, dict.fromkeys(map(label, blanks)))
    return _without(_numbers(column, highest), blanks)


def _without(numbers: Array, blanks: Sequence[Any]) -> Array:
    return np.where(np.isin(numbers, _spelled_numbers([label(value) for value in blanks])), np.nan, numbers)


def _places(column: Column, levels: Sequence[str], recoded: Mapping[str, str | None]) -> Array:
    """Of each cell among the levels, or -1. A word that is recoded as None is a gap."""
    places = {key: place for place, key in enumerate(keys_of(levels))}
    places |= {
        own: -1 if shared is None else places.get(keys_of([shared])[0], -1)
        for own, shared in zip(keys_of(list(recoded)), recoded.values(), strict=True)
    }
    codes, words = pd.factorize(column.spellings())
    return np.asarray(np.array([*(places.get(key, -1) for key in keys_of(words)), -1])[codes])


def _numbers(column: Column, highest: float) -> Array:
    """NaN for all that is no finite number. A time is seconds since 1970.

    A file's cells are read from their spelling: its `values` go by a decimal mark that all the cells have voted on.
    """
    numbers = column.values
    if column.texts is not None or column.mark is not None:
        codes, words = pd.factorize(column.spellings())
        spelled = _spelled_numbers(words, highest)
        for place in np.flatnonzero(np.isnan(spelled)):
            spelled[place] = _seconds(words[place])
        numbers = np.append(spelled, np.nan)[codes]
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if column.texts is None and (other := int((np.abs(numbers - column.values) > np.abs(numbers) / 2).sum())):
        log.warning(
            "the private forest reads each cell by itself, and so %d such as 1,234 otherwise than the file's decimal "
            "mark would; save the numbers with a decimal point and no thousands separator",
            other,
        )
    return numbers


def _spelled_numbers(words: Sequence[str], highest: float = np.inf) -> Array:
    """With either decimal mark. "1,234" is a thousand and more, unless that is above the `highest` public value."""
    numbers = np.array(read_numbers(words, ".")[0])
    with_comma = [place for place, word in enumerate(words) if "," in word]
    as_point, as_comma = numbers[with_comma], read_numbers([words[place] for place in with_comma], ",")[0]
    numbers[with_comma] = np.where(np.isnan(as_comma) | (np.abs(as_point) <= abs(highest)), as_point, as_comma)
    return numbers


def _seconds(word: str) -> float:
    (time,) = read_times([word]) if looks_like_a_date(word) else [pd.NaT]
    return np.nan if time is pd.NaT else float(time.timestamp())
