"""Finding the rows that a model refuses, so that they cost no other row its answer."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.vote import ModelFailure
from peerfuse.tables.rows import Rows

T = TypeVar("T")
MOST_CALLS = 400  # for one batch, where no time limit ends the search
CALLS_IN_VAIN = 30  # before a model that has never answered a row is taken to answer none
LAST_TRIES = 8  # single rows from all over the batch, which are tried first
PLAIN, GAP, INFINITE, UNFAMILIAR = range(4)  # what a cell is


@dataclass
class Watch:
    """Between a job and the thread that asks the model for it. A search that is watched has no limit of calls."""

    is_searching: bool = False
    given_up: bool = False  # nobody waits for the answer any longer

    def run(self, ask: Callable[..., T], *args: object) -> T:
        token = WATCH.set(self)
        try:
            return ask(*args)
        finally:
            WATCH.reset(token)


WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)


def answer_some(
    answer: Callable[[Rows], Array], rows: Rows, unfamiliar: Array, sample: Rows | None, width: int
) -> Array:
    """The answers to the rows that the model takes, and NaN for the rest. It has just refused them all together.

    Args:
        answer: One call of the model.
        rows: Tidy rows.
        unfamiliar: True for each cell that is not among its column's levels.
        sample: Rows that the model is known to take.
        width: Of an answer.
    """
    search = _Search(answer, width, WATCH.get(), is_proven=sample is not None)
    marks = _marks(rows, unfamiliar)
    values = np.full((len(rows), width), np.nan)
    marked = np.flatnonzero(marks.any(axis=1))
    search.halve(rows, np.flatnonzero(~marks.any(axis=1)), values, is_refused=not len(marked))

    answered = np.flatnonzero(~np.isnan(values[:, 0]))
    host = rows.take(answered[:1]) if len(answered) else sample
    if len(marked) > 1 and rows.names and host is not None and len(host.names) == len(rows.names):
        marked = marked[~search.have_a_refused_cell(rows.take(marked), marks[marked], host)]
    search.halve(rows, marked, values, is_refused=len(marked) == len(rows))
    return values


def _marks(rows: Rows, unfamiliar: Array) -> Array:
    """For each cell of a table, or for each whole row of an array."""
    if not rows.names:
        return np.where(np.isfinite(rows.values).reshape(len(rows), -1).all(axis=1, keepdims=True), PLAIN, GAP)
    return np.select([np.isnan(rows.values), np.isinf(rows.values), unfamiliar], [GAP, INFINITE, UNFAMILIAR], PLAIN)


@dataclass
class _Search:
    answer: Callable[[Rows], Array]
    width: int
    watch: Watch | None
    is_proven: bool  # whether the model has answered any row
    calls: int = 0

    def halve(self, rows: Rows, index: Array, values: Array, is_refused: bool = False) -> None:
        """Fills in `values` at `index`. If those rows are known to be refused together, they are not asked so again."""
        pending = [index] if not is_refused else np.array_split(index, 2)[::-1] if len(index) > 1 else []
        began = self.calls
        while pending and len(index) and self._may_go_on():
            part = pending.pop()
            if not self._fill(rows, part, values) and len(part) > 1:
                pending += np.array_split(part, 2)[::-1]
            if not self.is_proven and self.calls - began == CALLS_IN_VAIN:
                spread = np.array_split(index, min(LAST_TRIES, len(index)))
                if not any(self._fill(rows, some[-1:], values) for some in spread):
                    return

    def have_a_refused_cell(self, rows: Rows, marks: Array, host: Rows) -> Array:
        """Which rows have a cell of a sort that spoils even the `host`, a row that the model takes.

        A model that takes no gap in a column is then asked about that once, and not for each row that has one.
        """
        sorts = [(column, mark) for column in range(marks.shape[1]) for mark in set(marks[:, column]) - {PLAIN}]
        refused = np.zeros(len(rows), bool)
        pending = [sorts]
        while pending and self._may_go_on():
            some = pending.pop()
            donors = {column: int(np.argmax(marks[:, column] == mark)) for column, mark in some}
            if len(donors) == len(some) and self._ask(_grafted(host, rows, donors)) is not None:
                continue
            if len(some) > 1:
                pending += [some[: len(some) // 2], some[len(some) // 2 :]]
            else:
                refused |= marks[:, some[0][0]] == some[0][1]
        return refused

    def _may_go_on(self) -> bool:
        return self.calls < MOST_CALLS if self.watch is None else not self.watch.given_up

    def _fill(self, rows: Rows, index: Array, values: Array) -> bool:
        if (said := self._ask(rows.take(index))) is not None:
            values[index] = said
        return said is not None

    def _ask(self, rows: Rows) -> Array | None:
        self.calls += 1
        try:
            said = self.answer(rows)
        except ModelFailure:
            return None
        self.is_proven = True
        return said


def _grafted(host: Rows, rows: Rows, donors: dict[int, int]) -> Rows:
    """The host's first row, with some of its cells from other rows: `donors` has the row for each such column."""
    first, columns = host.take(slice(1)), {}
    for place, name in enumerate(rows.names):
        own = rows.select([name]).take(np.array([donors[place]])) if place in donors else None
        columns[name] = own.column(name) if own else first.column(first.names[place])
    return Rows.of_columns(columns, rows.named)
