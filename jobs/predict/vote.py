"""Who voted on which row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.ballot import Abstention, Ballot, NumberBallot
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, gather
from peerfuse.fusion.runtime.sums import VOTES


@dataclass(frozen=True)
class Roll:
    """It comes from notes and counts, so it is exactly the same on every member."""

    abstentions: dict[str, Abstention]
    voters: Array  # how many, on each row

    @classmethod
    def of(cls, me: Seat, abstentions: dict[str, Abstention], rows: int) -> "Roll":
        """Raises NoQuorum if too few members have any vote."""
        voters = np.full(rows, len(me.members))
        for abstention in abstentions.values():
            voters -= abstention.skips(rows)
        roll = cls(abstentions, voters)
        me.require_quorum(roll.absent)
        return roll

    @classmethod
    def of_ballots(cls, me: Seat, ballots: Mapping[str, Ballot]) -> "Roll":
        notes = {name: note for name, ballot in ballots.items() if (note := ballot.abstention(masked=False))}
        return cls.of(me, notes, len(ballots[me.name].ok))

    @property
    def absent(self) -> dict[str, str]:
        """The members with no vote at all, and why."""
        return {name: note.why for name, note in self.abstentions.items() if note.skipped is None}


def call_roll(me: Seat, ballot: Ballot) -> Method[Roll]:
    """Count the voters before any value moves, so that no masked total is ever made of too few terms."""
    total: Total = yield Sum(ballot.ok if me.masked else None, VOTES, ballot.abstention(me.masked))
    roll = Roll.of(me, total.read_notes(Abstention), len(ballot.ok))
    if not me.masked:
        return roll
    ballot.ok = ballot.ok & (total.values >= me.needed)
    return replace(roll, voters=total.values)


def share_ballots(ballot: Ballot) -> Method[dict[str, Ballot]]:
    """Every member's own vote, in the clear."""
    shown = replace(ballot, peak=None) if isinstance(ballot, NumberBallot) else ballot
    return (yield from gather(type(shown), shown))
