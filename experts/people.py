"""Whose rows a site holds: counting people where a person has several rows, and leaving out those who opted out."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.column import Column
from peerfuse.tables.files.grid import OnlyAHeader
from peerfuse.tables.files.read import read_table
from peerfuse.tables.names import loosely, match_names
from peerfuse.tables.rows import Rows

MIN_COUNT = 5  # people in anything that is released, unless a site sets its own

People = Array | None  # for each row, a number that stands for its person. None: each row is a person of its own


def count_people(people: People, groups: Array) -> Array:
    """How many people have a row in each group. `groups` is true for the members: [rows], or [rows, groups]."""
    if people is None or not len(people):
        return np.asarray(np.count_nonzero(groups, axis=0))
    by_person = pd.DataFrame(groups, dtype=bool).groupby(people).any()
    return np.asarray(by_person.sum()).reshape(groups.shape[1:])


def people_by_cell(people: People, cells: Array, count: int) -> Array:
    """How many people have a row in each of `count` cells. `cells` has each row's, or -1 for none."""
    inside = cells >= 0
    if people is None or not inside.any():
        return np.bincount(cells[inside], minlength=count)
    pairs = pd.unique(people[inside].astype(np.int64) * count + cells[inside])
    return np.bincount(pairs % count, minlength=count)


def people_by_word(people: People, words: Array) -> Counter[str]:
    """How many people have each word. NaN is none."""
    codes, found = pd.factorize(words)
    return Counter(dict(zip(found, people_by_cell(people, codes, len(found)).tolist(), strict=True)))


def most_rows_each(people: People) -> int:
    """The most rows that one person has."""
    return 1 if people is None else int(np.bincount(people).max(initial=1))


def shares_of_a_person(people: People, rows: int, whole: int) -> Array:
    """A whole number for each row. One person's add up to `whole`, so a sum of them never overstates the people."""
    if people is None:
        return np.full(rows, whole)
    by_person = pd.Series(people).groupby(people)
    place, size = by_person.cumcount().to_numpy(), by_person.transform("size").to_numpy()
    return np.asarray((place + 1) * whole // size - place * whole // size)


def one_row_each(people: People, rows: int) -> Array:
    """The places of one row for each person, in order. It is drawn at random, and is the same every time."""
    if people is None:
        return np.arange(rows)
    shuffled = np.random.default_rng(0).permutation(rows)
    return np.sort(shuffled[np.unique(people[shuffled], return_index=True)[1]])


class Register(NamedTuple):
    """How a site tells people apart, and who has opted out."""

    person: str | None = None  # the column
    opted_out: Collection[str] = frozenset()

    def identify(self, rows: Rows, key: str) -> tuple[Rows, People, Array]:
        """The table without the person's column, whose each row is, and which rows are of people who opted out."""
        if self.person is None:
            return rows, None, np.zeros(len(rows), bool)
        column = match_names([self.person], rows.names).get(self.person)
        if column is None:
            raise InputError(f"{key} has no column {self.person!r}, which `person` names")
        if len(rows.names) == 1:
            raise InputError(f"{key} has only the column {column!r}, which `person` names")

        ids = _ids(rows.column(column))
        if blank := int((ids == "").sum()):
            raise InputError(f"{key} has {blank:,} rows with no {column!r}; fill it in, or remove those rows")
        others = rows.select([name for name in rows.names if name != column])
        return others, pd.factorize(ids)[0], ids.isin(self.opted_out)


def read_register(person: str | None, opt_outs: str | Path | None, folder: Path) -> Register:
    if opt_outs is None:
        return Register(person)
    if person is None:
        raise InputError('`opt_outs` lists people, so set `person` to the column that names them, such as "patient_id"')
    try:
        table = read_table(folder / opt_outs)
    except OnlyAHeader as empty:
        if not match_names([person], empty.names):  # its one line may be a person
            raise InputError(f"the first line of {opt_outs} should be {person!r}, as `person` is") from None
        return Register(person)
    return Register(person, frozenset(_ids(Rows.of(table).column(table.column(person)))))


def cover_for_opt_outs(rows: Rows, people: Array, count: int) -> Array:
    """The rows that remain once `count` more people are left out at random, of a table that has lost some opt-outs.

    Two answers from before and after a change of the list then differ by several unknown people, and never by one.
    The table itself seeds the draw, so that is as secret as the rows, new for each list, and the same after a restart.
    """
    seed = hashlib.sha256(people.tobytes() + np.ascontiguousarray(rows.values).tobytes()).digest()
    others = np.unique(people)
    drawn = np.random.default_rng(list(seed)).choice(others, min(count, len(others)), replace=False)
    return np.flatnonzero(~np.isin(people, drawn))


def _ids(column: Column) -> pd.Index:
    """Spelled so that a spreadsheet's habits don't make two people of one: 007, 7 and 7.0 are the same."""
    codes, spellings = pd.factorize(column.spellings())
    ids = [re.sub(r"^0*(\d+?)(?:[.,]0+)?$", r"\1", loosely(spelling)) for spelling in spellings]
    return pd.Index(np.array([*ids, ""], dtype=object)[codes], dtype=object)
