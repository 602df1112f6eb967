"""Who voted on which row, and what a voter borrows from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.steps import Method, Seat, Sum, Total, add_up


@dataclass(frozen=True)
class Roll:
    """Who voted. It comes from notes and counts, so it is exactly the same on every member."""

    notes: dict[str, Any]
    voters: Array

    @classmethod
    def read(cls, me: Seat, notes: dict[str, Any], count: int, voters: Array | None = None) -> "Roll":
        failed = {name: str(note["failed"]) for name, note in notes.items() if "failed" in note}
        me.require_quorum(failed)
        if voters is None:
            voters = np.full(count, len(me.members) - len(failed))
            for note in notes.values():
                if "skipped" in note:
                    voters -= np.unpackbits(note["skipped"], count=count)
        return cls(notes, voters)


def call_roll(me: Seat, ballot: Ballot) -> Method[Roll]:
    """Count the voters before any value moves, so that no masked total is ever made of too few terms."""
    total: Total = yield Sum(ballot.ok.astype(np.int64) if me.masked else None, ballot.note(me.masked))
    roll = Roll.read(me, total.notes, len(ballot.ok), total.values)
    if me.masked:
        ballot.ok = ballot.ok & (roll.voters >= me.needed)
    return roll


def borrow_spread(ballot: Ballot, centre: float) -> Method[Array]:
    """A voter that doesn't know its spread takes the mean variance of those that do, or else that of the votes.

    Returns the rows on which there is nothing to go by.
    """
    knows, away = ballot.ok & ~np.isnan(ballot.std), (ballot.mean - centre) * ballot.ok
    terms = np.stack([knows, np.where(knows, ballot.std, 0) ** 2, ballot.ok, away, away**2])
    knowing, variance, count, first, second = yield from add_up(terms)
    between = (second - first**2 / np.maximum(count, 1)) / np.maximum(count - 1, 1)
    between = np.maximum(between, 1e-12 * second / np.maximum(count, 1) + 1e-20)
    borrowed = np.sqrt(np.where(knowing > 0, variance / np.maximum(knowing, 1), between))
    ballot.std = np.where(np.isnan(ballot.std), borrowed, ballot.std)
    return np.asarray((knowing == 0) & (count < 2))
