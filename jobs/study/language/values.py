"""What an expression works out to: one value for each row, of one kind."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.column import Column
from peerfuse.tables.names import label, loosely

Kind = Literal["numbers", "truths", "words", "times", "durations"]
KINDS: dict[str, Kind] = {"boolean": "truths", "category": "words", "datetime": "times", "duration": "durations"}


@dataclass(frozen=True)
class Values:
    """`data` holds floats, with NaN for a gap: numbers, 0 and 1, seconds, or places in `words`.

    A literal has one value, which stands for every row's.
    """

    kind: Kind
    data: Array
    words: tuple[str, ...] = ()
    ordered: bool = False  # whether the order of `words` was declared

    @classmethod
    def of_column(cls, column: Column, kind: Kind) -> "Values":
        """Read as `kind`, which may be wider than the column's own: a site may have only the words that are numbers."""
        own = kind_of(column)
        if kind != "words":
            return cls(kind, column.numbers() if own else np.full(len(column.values), np.nan))
        words = cls("words", column.values, tuple(column.texts or ()))
        if column.texts is None:
            are_truths = any(isinstance(level, bool) for level in column.type.levels) if column.type else False
            words = cls("truths" if are_truths or own == "truths" else "numbers", column.values).as_words()
        if column.type is None or column.kind != "category":
            return words
        declared = tuple(dict.fromkeys([*map(label, column.type.levels), *words.words]))
        return cls("words", words.places(declared), declared, ordered=True)

    @property
    def gaps(self) -> Array:
        return np.asarray(np.isnan(self.data))

    @property
    def codes(self) -> Array:
        """Of words: each row's place in `words`, or -1 for a gap."""
        return np.asarray(np.nan_to_num(self.data, nan=-1).astype(np.intp))

    def take(self, rows: Array | slice) -> "Values":
        return replace(self, data=self.data[rows])

    def as_words(self) -> "Values":
        if self.kind == "words":
            return self
        if self.kind == "truths":
            return Values("words", self.data, ("False", "True"))
        if self.kind != "numbers":
            raise InputError(f"{self.kind} can't be categories; use year() or days()")
        codes, found = pd.factorize(self.data + 0.0)  # adding zero turns -0.0 into 0.0
        return Values("words", np.where(codes < 0, np.nan, codes), tuple(map(label, found)))

    def places(self, levels: tuple[str, ...]) -> Array:
        """Each row's place among the levels, with NaN for a gap or another value.

        A site's "south" is the level "SOUTH", unless the site or the levels tell such spellings apart.
        """
        own, place = self.as_words(), {level: place for place, level in enumerate(levels)}
        if strangers := [word for word in own.words if word not in place]:
            distinct = told_apart(own.words) | told_apart(levels)
            loose = {key: place[level] for level in levels if (key := loosely(level)) not in distinct}
            place |= {word: loose[loosely(word)] for word in strangers if loosely(word) in loose}
        return np.asarray(np.array([*(place.get(word, np.nan) for word in own.words), np.nan])[own.codes])


def told_apart(words: Iterable[str]) -> set[str]:
    """The loose spellings that stand for several of the words, as with the genotypes AA and aa."""
    return {key for key, count in Counter(map(loosely, words)).items() if count > 1}


def kind_of(column: Column) -> Kind | None:
    """None if it has only gaps, and so could be of any kind."""
    if np.isnan(column.values).all():
        return None
    return "words" if column.texts is not None else KINDS.get(column.kind, "numbers")
