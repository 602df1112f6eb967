"""Reading one column of a site's own table, and saying what about it is in doubt.

The remarks reach askers, so they quote no cell, and one that says which rows is a `Remark`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse.experts.remark import Remark
from peerfuse.tables.column import Column
from peerfuse.tables.convert import convert
from peerfuse.tables.names import label, loosely
from peerfuse.tables.seeming import Spelled, has_codes
from peerfuse.tables.spelling import BLANKS
from peerfuse.tables.types import ColumnType


class Read(NamedTuple):
    column: Column  # with a gap for each cell that can't be read
    remarks: tuple[str, ...]  # each follows the column's name in a sentence


def read_cells(column: Column, kind: ColumnType, is_guessed: bool) -> Read:
    """The column has its gaps for `na_values` already. It `is_guessed` if neither a model nor a setting types it."""
    if not kind.holds_words and column.texts is not None:
        column = replace(column, mark=column.mark or "?")  # one site's cells are all spelled by one custom
    read, unreadable, problem = convert(column, kind)

    remarks: list[str] = []
    if unreadable is not None and unreadable.any():
        remedy = "; mend it, or set `na_values` or `types`"
        remarks.append(Remark.about(f"{problem}. That counts as a gap", unreadable, remedy))
    if kind.symbol:
        remarks.append(f"is read as numbers, without the sign {kind.symbol}; check that all sites use that currency")
    if kind.holds_words and kind.kind != "text":
        remarks += _about_gaps(column, read)
        remarks += _about_spellings(read) if kind.kind != "category" or is_guessed else _about_strangers(read, kind)
    if is_guessed and kind.kind == "label" and _spells_numbers(column):
        remarks.append("is read as categories, though most of its cells spell numbers; set `na_values` or `types`")
    return Read(read, tuple(remarks))


def _spells_numbers(column: Column) -> bool:
    return column.texts is not None and Spelled.of(column).is_mostly_numbers and not has_codes(column)


def _about_gaps(column: Column, read: Column) -> list[str]:
    """Among words, a file's "None" or "NA" may be one of them."""
    if column.mark is None:
        return []
    spelled = pd.Series(column.spellings()[np.isnan(read.values)], dtype=object).str.strip()
    words = sorted(set(spelled) & BLANKS - {""})
    return [f"has {word!r}, which counts as a gap; list it in `na_values`, or else in `categories`" for word in words]


def _about_spellings(read: Column) -> list[str]:
    words = pd.Series(read.texts or [], dtype=object)
    repeats = words.map(loosely).duplicated().to_numpy()
    if not repeats.any():
        return []
    remedy = ". The spellings are kept apart; mend them, or list them in `categories`"
    return [Remark.about("spells a value in another letter case or spacing", read.decode(repeats, False), remedy)]


def _about_strangers(read: Column, kind: ColumnType) -> list[str]:
    strangers = ~pd.Series(read.texts or [], dtype=object).isin(list(map(label, kind.levels))).to_numpy()
    if not kind.levels or not strangers.any():
        return []
    return [Remark.about("has a value that `categories` doesn't list", read.decode(strangers, False))]
