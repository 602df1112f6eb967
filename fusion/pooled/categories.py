"""The categories of a column over all sites: which spellings are one of them, and what order they come in.

If one site writes SOUTH and another south, those are one category. If any one table has both, as it may have the
genotypes AA and aa, they stay apart everywhere.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.people import MIN_COUNT, People, people_by_word
from peerfuse.fusion.pooled.levels import pooled_levels
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.tables.names import label, loosely, sorted_labels
from peerfuse.tables.types import ColumnType


class OwnWords(NamedTuple):
    """One site's, in one column."""

    rows: Counter[str]
    told_apart: set[str]  # the loose spellings that stand for several words in one of its tables
    order: tuple[str, ...]  # of the levels, if the site declares one
    people: Counter[str] | None = None  # with each word, if they are fewer than the rows

    @classmethod
    def of(cls, tables: Iterable[tuple[Array, ColumnType | None]], people: People = None) -> "OwnWords":
        """From the column's words and its type, in each of the site's tables. `people` are those of its only table."""
        rows, told_apart, order = Counter[str](), set[str](), tuple[str, ...]()
        holders = None
        for words, kind in tables:
            holders = None if people is None else people_by_word(people, words)
            own = Counter(pd.Series(words, dtype=object).value_counts().to_dict())
            listed = tuple(map(label, kind.levels)) if kind and kind.kind == "category" else ()
            rows += own
            told_apart |= {key for key, count in Counter(map(loosely, {*own, *listed})).items() if count > 1}
            order = order or listed
        declared = () if order == sorted_labels(order) else order  # pandas sorts them unasked
        return cls(rows, told_apart, declared, holders)


class Categories(NamedTuple):
    rows: dict[str, int]  # by level, in order
    other_spellings: tuple[str, ...]  # of those, as some sites write them
    exact: tuple[str, ...]  # the levels for which no other spelling will do


def pooled_categories(
    own: Sequence[OwnWords], all_rows: int, min_count: int = MIN_COUNT, most: int | None = None
) -> Method[list[Categories]]:
    """For each column, the categories that `min_count` people have in all. The rest is as in `pooled_levels`."""
    found = yield from pooled_levels([column.people or column.rows for column in own], all_rows, min_count, most)
    terms = yield from compute(lambda: [_terms(column, list(words)) for column, words in zip(own, found, strict=True)])
    totals = yield from add_up(np.vstack(terms), COUNTS)
    by_column = np.split(totals, np.cumsum([len(words) for words in found])[:-1])
    return [_categories(list(words), each) for words, each in zip(found, by_column, strict=True)]


def _terms(own: OwnWords, words: list[str]) -> Array:
    """For each word: whether the site tells it from another spelling, its rows so and however spelled, its place."""
    keys = {word: loosely(word) for word in words}
    rows = Counter[str]()
    for word, count in own.rows.items():
        rows[loosely(word)] += count
    places = {loosely(level): place for place, level in enumerate(own.order)}
    places |= {level: place for place, level in enumerate(own.order) if loosely(level) in own.told_apart}

    def terms(word: str, key: str) -> list[int]:
        place = places.get(word if key in own.told_apart else key, len(own.order))
        return [key in own.told_apart, own.rows[word], 0 if key in own.told_apart else rows[key], place]

    return np.array([terms(word, key) for word, key in keys.items()], np.int64).reshape(len(words), 4)


def _categories(words: list[str], totals: Array) -> Categories:
    """A category goes by its commonest spelling. Where the sites declare different orders, each has an equal say."""
    is_apart, rows_by_word, rows_however_spelled, place = (
        dict(zip(words, each, strict=True)) for each in totals.T.tolist()
    )
    commonest: dict[str, str] = {}
    for word in sorted(rows_by_word, key=lambda word: (-rows_by_word[word], word)):
        commonest.setdefault(loosely(word), word)

    kept = [word for word in rows_by_word if is_apart[word] or commonest[loosely(word)] == word]
    levels = sorted(sorted_labels(kept), key=place.__getitem__)
    return Categories(
        {word: (rows_by_word if is_apart[word] else rows_however_spelled)[word] for word in levels},
        tuple(sorted(rows_by_word.keys() - set(levels))),
        tuple(word for word in levels if is_apart[word]),
    )
