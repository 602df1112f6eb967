"""Choosing between two readings of a column, by what the model says under each.

A model that is given 11 where it learned "11" answers as it would for a value that it never saw. So a reading that
it can't tell from a made-up value is the wrong one, if it can tell the other.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.schema.readings import Doubt
from peerfuse.experts.vote import ModelFailure, Vote
from peerfuse.tables.column import Column
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import ColumnType

Reading = Mapping[str, ColumnType]  # the types that it sets, beyond the site's own
PROBE_ROWS = 8  # on which a reading is tried first, since a wrong one often fails on every row
MADE_UP = 987_654_321  # as a number, or as its digits


class Ask(Protocol):
    def __call__(self, rows: Rows, reading: Reading, /, search: bool = True) -> Vote: ...


class Comparison(NamedTuple):
    """The masks are true only where the two votes differ."""

    other: Vote
    first_is_right: Array
    other_is_right: Array
    unclear: Array


def vote_despite(doubts: list[Doubt], guessed: list[str], ask: Ask, rows: Rows) -> Vote:
    """A row gets no vote if it stays unclear how it should be read, and the answer depends on that."""
    reading, vote = _first_that_works(doubts, guessed, ask, rows)
    for doubt in that_matter(doubts, ask, rows, vote, reading):
        if not reading.keys().isdisjoint(doubt.types):
            continue
        if (found := compare(doubt, ask, rows, vote, reading)) is None:
            continue

        gained = found.other.ok & ~vote.ok if doubt.standing == "cells" else np.zeros(len(rows), bool)
        if found.other_is_right.any() and not found.first_is_right.any():
            reading = {**reading, **doubt.types}
            values = np.where(found.other.ok[:, None], found.other.values, vote.values)
        else:
            values = np.where((gained | found.other_is_right)[:, None], found.other.values, vote.values)
        ok = (vote.ok | gained) & ~found.unclear
        why = doubt.question if found.unclear.any() else "" if ok.all() else vote.why
        vote = Vote(np.where(ok[:, None], values, 0.0), ok, why)
    return vote


def _with_fallbacks(doubts: list[Doubt], ask: Ask, rows: Rows, vote: Vote) -> Vote:
    """The rows that the first reading fails on get the one that they would have got without the others."""
    values, ok = vote.values.copy(), vote.ok.copy()
    for doubt in doubts:
        failed = np.flatnonzero(~ok)
        if doubt.standing == "fallback" and len(failed):
            with contextlib.suppress(ModelFailure):
                other = ask(rows.take(failed), doubt.types)
                values[failed], ok[failed] = other.values, other.ok
    return Vote(values, ok, "" if ok.all() else vote.why)


def that_matter(doubts: list[Doubt], ask: Ask, rows: Rows, first: Vote, reading: Reading) -> list[Doubt]:
    """Those that are to be compared one by one. Most rivals are dismissed together, in a call for each type."""
    doubts = [doubt for doubt in doubts if doubt.standing != "fallback" and reading.keys().isdisjoint(doubt.types)]
    rivals: dict[tuple[ColumnType, ...], list[Doubt]] = {}
    for doubt in doubts:
        if doubt.standing == "rival":
            rivals.setdefault(tuple(replace(kind, levels=()) for kind in doubt.types.values()), []).append(doubt)

    for alike in rivals.values():
        together = {name: kind for doubt in alike for name, kind in doubt.types.items()}
        with contextlib.suppress(ModelFailure):
            if len(alike) > 1 and agree(first, ask(rows, {**reading, **together}, search=False)):
                doubts = [doubt for doubt in doubts if doubt not in alike]
    return doubts


def agree(first: Vote, other: Vote) -> bool:
    """Whether `other` answers every row that `first` does, and the same."""
    return bool((other.ok >= first.ok).all() and not first.differs_from(other).any())


def compare(doubt: Doubt, ask: Ask, rows: Rows, first: Vote, reading: Reading) -> Comparison | None:
    """`first` is the vote under `reading`. Returns None if the model doesn't take the doubt's."""
    changed = {**reading, **doubt.types}
    if doubt.standing != "cells" and not _works(ask, rows, changed):
        return None
    try:
        other = ask(rows, changed)
    except ModelFailure:
        return None

    differ = first.differs_from(other)
    if not differ.any() or doubt.standing == "order":
        return Comparison(other, np.zeros_like(differ), np.zeros_like(differ), differ)
    made_up = _with_made_up(rows, doubt.types)
    first_ignored, other_ignored = _same(ask, made_up, reading, first), _same(ask, made_up, changed, other)
    return Comparison(
        other,
        first_is_right=differ & other_ignored & ~first_ignored,
        other_is_right=differ & first_ignored & ~other_ignored,
        unclear=differ & (first_ignored == other_ignored),
    )


def _first_that_works(doubts: list[Doubt], guessed: list[str], ask: Ask, rows: Rows) -> tuple[Reading, Vote]:
    try:
        vote: Vote | ModelFailure = ask(rows, {})
    except ModelFailure as failure:
        vote = failure
    if isinstance(vote, Vote) and vote.ok.any():
        return {}, vote if rows.mark or vote.ok.all() else _with_fallbacks(doubts, ask, rows, vote)

    for doubt in doubts:
        if doubt.standing != "order" and _works(ask, rows, doubt.types):
            return doubt.types, ask(rows, doubt.types)
    for doubt in doubts if len(rows) > 1 and not rows.mark else ():  # the few rows that were tried may be bad ones
        with contextlib.suppress(ModelFailure):
            if doubt.standing == "fallback" and (other := ask(rows, doubt.types)).ok.any():
                return doubt.types, other
    if isinstance(vote, Vote):
        return {}, vote
    raise ModelFailure(f"{vote}{hint_at_types(guessed)}")


def hint_at_types(guessed: Iterable[str]) -> str:
    names = list(dict.fromkeys(map(repr, guessed)))
    return f"; if it takes {', '.join(names[:5])} as another type, set `types`" if names else ""


def _works(ask: Ask, rows: Rows, reading: Reading) -> bool:
    most_complete = np.argsort(np.isnan(rows.values).sum(axis=1), kind="stable")[:PROBE_ROWS]
    for index in (most_complete, most_complete[-1:])[: len(rows)]:  # one odd row may spoil a call
        with contextlib.suppress(ModelFailure):
            return bool(ask(rows.take(index), reading, search=False).ok.any())
    return False


def _with_made_up(rows: Rows, names: Iterable[str]) -> Rows:
    columns = {name: rows.column(name) for name in rows.names}
    for name in names:
        if columns[name].texts is None:
            columns[name] = replace(columns[name], values=np.full(len(rows), float(MADE_UP)), cells=None)
            columns[name] = replace(columns[name], type=None) if columns[name].kind == "boolean" else columns[name]
        else:
            columns[name] = Column(np.zeros(len(rows)), [str(MADE_UP)], mark=rows.mark)
    return Rows.of_columns(columns, rows.named)


def _same(ask: Ask, made_up: Rows, reading: Reading, vote: Vote) -> Array:
    """On which rows the model says the same about the made-up value."""
    if not _works(ask, made_up, reading):
        return np.zeros(len(made_up), bool)
    said = ask(made_up, reading)
    return np.asarray(said.ok & vote.ok & ~vote.differs_from(said))
