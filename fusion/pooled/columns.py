"""What each input column holds, over all sites. Categories are found by sums, so nobody learns which site has which."""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import People
from peerfuse.fusion.pooled.categories import OwnWords, pooled_categories
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.tables.convert import convert
from peerfuse.tables.names import label, loosely, tidy_word
from peerfuse.tables.rows import Rows
from peerfuse.tables.spelling import BLANKS
from peerfuse.tables.types import ColumnType


class InputColumn(Frozen):
    """`codes` are categories that are numbers, such as the wards 1 to 4. A `time` is read as seconds since 1970."""

    name: str
    kind: Literal["number", "time", "codes", "words"]
    levels: tuple[str, ...] = ()  # the categories that enough people have
    other_spellings: tuple[str, ...] = ()  # of those, as some sites write them
    exact: tuple[str, ...] = ()  # the levels that some site tells from another spelling, so that no other will do

    @property
    def is_category(self) -> bool:
        return self.kind in ("codes", "words")

    def places(self, rows: Rows) -> Array:
        """Where each row's category stands among the levels, with -1 for a gap or for any other."""
        if self.kind == "words" and rows.mark and set(self.levels) & set(BLANKS):  # a file's "None" is no gap
            cells = convert(rows.column(self.name), ColumnType("label", self.levels)).column.words()
        else:
            cells = _words(rows, self.name, self.kind)
        codes, words = pd.factorize(cells)
        return np.asarray(np.array([*map(self.place, words), -1])[codes])

    def place(self, word: str) -> int:
        exact, loose = self._places
        return exact.get(tidy_word(word), loose.get(loosely(word), -1))

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        """By a level's own spelling, and by what its other spellings share."""
        places = {level: place for place, level in enumerate(self.levels)}
        loose = {loosely(level): place for level, place in places.items() if level not in self.exact}
        return {tidy_word(level): place for level, place in places.items()}, loose


def pooled_columns(
    names: tuple[str, ...], own: list[Rows], all_rows: int, min_count: int, people: People = None
) -> Method[tuple[InputColumn, ...]]:
    """`own` are this site's tables, if it has any. `people` are those of its only table."""
    kinds = yield from _pooled_kinds(names, own)
    columns = {name: InputColumn(name=name, kind=kind) for name, kind in zip(names, kinds, strict=True)}
    categories = [column for column in columns.values() if column.is_category]
    if not categories:
        return tuple(columns.values())

    own_words = yield from compute(lambda: [_own_words(column, own, people) for column in categories])
    for column, found in zip(categories, (yield from pooled_categories(own_words, all_rows, min_count)), strict=True):
        levels = {"levels": tuple(found.rows), "other_spellings": found.other_spellings, "exact": found.exact}
        columns[column.name] = column.model_copy(update=levels)
    return tuple(columns.values())


def _pooled_kinds(names: tuple[str, ...], own: list[Rows]) -> Method[list[Literal["number", "time", "codes", "words"]]]:
    """Of the kinds that any site sees in a column, the one that loses least."""
    seen = np.zeros((len(names), 3), bool)
    for rows in own:
        for place, column in enumerate(map(rows.column, names)):
            seen[place] |= (bool(column.texts), column.kind in ("category", "label"), column.kind == "datetime")

    totals = yield from add_up(seen, COUNTS)
    return ["words" if words else "codes" if codes else "time" if time else "number" for words, codes, time in totals]


def _words(rows: Rows, name: str, kind: str) -> Array:
    if kind == "words":
        return rows.words(name)
    codes, numbers = pd.factorize(rows.numbers(name))
    return np.asarray(np.array([*map(label, numbers), np.nan], dtype=object)[codes])


def _own_words(column: InputColumn, own: list[Rows], people: People) -> OwnWords:
    tables = ((_words(rows, column.name, column.kind), rows.column(column.name).type) for rows in own)
    return OwnWords.of(tables, people)
