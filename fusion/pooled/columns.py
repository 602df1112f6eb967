"""What each input column holds, over all sites. Categories are found by sums, so nobody learns which site has which."""

import hashlib
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.cells import LEAST_ROWS, pooled_cells
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS, counts
from peerfuse.fusion.survey.classes import ordered_classes
from peerfuse.tables.converting import convert
from peerfuse.tables.names import label, loosely
from peerfuse.tables.rows import Rows
from peerfuse.tables.spelling import BLANKS
from peerfuse.tables.types import ColumnType

LONGEST_WORD = 200  # in bytes; a longer text is no category


class InputColumn(Frozen):
    """`codes` are categories that are numbers, such as the wards 1 to 4. A `time` is read as seconds since 1970."""

    name: str
    kind: Literal["number", "time", "codes", "words"]
    levels: tuple[str, ...] = ()  # the categories that enough rows have
    other_spellings: tuple[str, ...] = ()  # of those, as some sites write them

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
        return self._places.get(loosely(word), -1)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {loosely(level): place for place, level in enumerate(self.levels)}


class _Vocabulary(NamedTuple):
    """One site's categories in one column."""

    spelled: dict[int, tuple[bytes, int]]  # by key: the word, and how many rows have it
    keys: Array  # of all the rows, sorted


def pooled_columns(names: tuple[str, ...], own: list[Rows], all_rows: int) -> Method[tuple[InputColumn, ...]]:
    """`own` are this site's tables, if it has any."""
    kinds = yield from _pooled_kinds(names, own)
    columns = {name: InputColumn(name=name, kind=kind) for name, kind in zip(names, kinds, strict=True)}
    categories = [column for column in columns.values() if column.is_category]
    if not categories:
        return tuple(columns.values())

    vocabularies = yield from compute(lambda: [_vocabulary(column, own) for column in categories])
    cells = yield from pooled_cells([each.keys for each in vocabularies], [LEAST_ROWS] * len(categories), all_rows)
    wanted = [
        (column.name, vocabulary.spelled.get(int(key), (b"", 0)), int(rows))
        for column, vocabulary, found in zip(categories, vocabularies, cells, strict=True)
        for key, last, rows in zip(*found, strict=True)
        if key == last and rows >= LEAST_ROWS
    ]

    # Each row adds its word's bytes, so the total is those bytes times the number of rows.
    terms = np.zeros((len(wanted), LONGEST_WORD), np.int64)
    for place, (_, (word, own_rows), _) in enumerate(wanted):
        terms[place, : len(word)] = np.array(list(word)) * own_rows
    totals = yield from add_up(terms, counts(255 * max(all_rows, 1)))

    found: dict[str, dict[str, int]] = {column.name: {} for column in categories}
    for (name, _, rows), total in zip(wanted, totals, strict=True):
        word = (total // rows).astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace")
        found[name][word] = rows
    return tuple((columns | {name: _with_levels(columns[name], words) for name, words in found.items()}).values())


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


def _vocabulary(column: InputColumn, own: list[Rows]) -> _Vocabulary:
    words = np.concatenate([np.empty(0, object), *(_words(rows, column.name, column.kind) for rows in own)])
    spelled = {}
    for word, rows in pd.Series(words, dtype=object).value_counts().items():
        if 0 < len(encoded := word.encode(errors="replace")) <= LONGEST_WORD:
            spelled[int.from_bytes(hashlib.sha256(encoded).digest()[:8])] = encoded, int(rows)
    keys = np.repeat(np.array(list(spelled), np.uint64), [rows for _, rows in spelled.values()])
    return _Vocabulary(spelled, np.sort(keys))


def _with_levels(column: InputColumn, rows_by_word: dict[str, int]) -> InputColumn:
    """Words that are loosely the same are one level, under its most common spelling."""
    commonest: dict[str, str] = {}
    for word in sorted(rows_by_word, key=lambda word: (-rows_by_word[word], word)):
        commonest.setdefault(loosely(word), word)
    levels = ordered_classes(set(commonest.values()))
    others = tuple(sorted(rows_by_word.keys() - set(levels)))
    return InputColumn(name=column.name, kind=column.kind, levels=levels, other_spellings=others)
