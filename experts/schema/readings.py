"""The other things that a column could mean, where nothing says what it does.

A file's `11` may be an integer, a float or a code, and its `NA` a gap or a word. Whether that matters is found by
asking the model under each reading.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from peerfuse.tables.column import Column
from peerfuse.tables.convert import category_of
from peerfuse.tables.names import label
from peerfuse.tables.spelling import BLANKS, TRUTH, looks_like_a_date
from peerfuse.tables.types import BOOLEAN, DATETIME, INTEGER, LABEL, NUMBER, ColumnType

MOST_COLUMNS = 50  # of numbers that are doubted; codes are likeliest among those with few values
LITERAL = replace(LABEL, literal=True)

# rival     as likely as the first reading, so the two must agree
# cells     the same, but it changes only some cells, so it may answer the rows that the first reading can't
# order     a rival that only gives a category other codes, so the model has no way to tell which is right
# fallback  tried only on the rows for which the first reading gets no answer
Standing = Literal["rival", "cells", "order", "fallback"]


class Doubt(NamedTuple):
    types: Mapping[str, ColumnType]  # the other reading
    question: str  # it names the column, and the setting that would settle it
    standing: Standing


def doubts(columns: Mapping[str, Column], thorough: bool) -> list[Doubt]:
    """About open columns. Without `thorough`, numbers stay numbers, as a black box is promised."""
    found = [doubt for name, column in columns.items() for doubt in _about_words(name, column, thorough)]
    if thorough:
        numeric = [name for name, column in columns.items() if column.mark and column.texts is None]
        for name in sorted(numeric, key=lambda name: len(pd.unique(columns[name].values)))[:MOST_COLUMNS]:
            found += _about_numbers(name, columns[name])

    for kind in (DATETIME, NUMBER, LABEL):  # a model that needs two dates takes neither alone
        alike = [doubt for doubt in found if list(doubt.types.values()) == [kind]]
        if len(alike) > 1:
            together = {name: kind for doubt in alike for name in doubt.types}
            found.append(Doubt(together, alike[0].question, "fallback"))
    return found


def about_order(name: str, column: Column, known: ColumnType | None = None) -> Iterator[Doubt]:
    """For a category whose levels nobody has listed. In the other reading, every level has another code."""
    levels = (known or category_of(column)).levels
    if not levels:
        return
    question = f"the model goes by the codes of the category {name!r}; list its levels in `categories`"
    spare = f"not {levels[0]}" if isinstance(levels[0], str) else min(levels) - 1
    yield Doubt({name: ColumnType("category", (spare, *reversed(levels)))}, question, "order")
    yield Doubt({name: ColumnType("category", (*reversed(levels), spare))}, question, "order")
    if column.mark and column.texts is None:
        question = f"the levels of the category {name!r} could be numbers or text; list them in `categories`"
        yield Doubt({name: ColumnType("category", tuple(map(label, levels)))}, question, "rival")


def about_hashed(name: str, column: Column) -> Iterator[Doubt]:
    """For a model that knows its categories only by the hash of their spelling. It spells True as 1, and 7.0 as 7."""
    words = {word.strip().lower() for word in pd.unique(column.words()) if isinstance(word, str)}
    if words and words <= TRUTH.keys():
        yield Doubt({name: BOOLEAN}, f"the column {name!r} could hold booleans or text; set `types`", "rival")
    elif column.mark and column.kind == "number" and words and all(word.endswith(".0") for word in words):
        yield Doubt({name: INTEGER}, f"the column {name!r} could hold integers or text; set `types`", "rival")


def _about_words(name: str, column: Column, thorough: bool) -> Iterator[Doubt]:
    if column.mark and column.cells is not None and (column.texts is not None or np.isnan(column.values).all()):
        gaps = pd.unique(column.spellings()[np.isnan(column.values)])
        if words := [word for word in gaps if word.strip() and word.strip() in BLANKS]:
            question = f"{words[0]!r} in the column {name!r} could be a word or a gap; set `types` or `na_values`"
            yield Doubt({name: LITERAL}, question, "cells")
    if not column.texts or column.kind != "label":
        return

    dates = sum(map(looks_like_a_date, column.texts[:100]))
    if 2 * dates >= len(column.texts[:100]) or (dates and not column.mark):  # only a file is judged as a whole
        question = f"the column {name!r} could hold dates or text; set `types`"
        yield Doubt({name: DATETIME}, question, "rival" if thorough and column.mark else "fallback")
    elif column.mark and 2 * np.isfinite(column.numbers()).sum() >= np.isfinite(column.values).sum():
        yield Doubt({name: NUMBER}, f"the column {name!r} could hold numbers or text; set `types`", "fallback")


def _about_numbers(name: str, column: Column) -> Iterator[Doubt]:
    given = column.values[~np.isnan(column.values)]
    if not len(given):
        return
    seeming = "booleans" if column.kind == "boolean" else "numbers"
    yield Doubt({name: LABEL}, f"the column {name!r} could hold {seeming} or text; set `types`", "rival")
    if column.kind != "boolean" and (given == np.floor(given)).all() and np.abs(given).max() < 2**53:
        question = f"the column {name!r} could hold integers or floats; set `types`"
        yield Doubt({name: NUMBER if column.kind == "integer" else INTEGER}, question, "rival")
