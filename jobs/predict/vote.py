"""Asking a site's expert, and making a ballot of what it says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.search import Watch
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.vote import SEARCHING, Late
from peerfuse.fusion.rules.distance import distance
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, Query, Sum, Total, gather
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.tasks import Abstention, Ballot, NumberBallot
from peerfuse.jobs.predict.solvers.own_density import locate_peak
from peerfuse.tables.rows import Rows


def cast_ballot(
    me: Seat, facts: Facts, rows: Rows, with_distance: bool = False, adapted: bool = True
) -> Method[Ballot]:
    """A site that can't vote, or won't, casts a blank ballot with the reason."""
    watch = Watch()
    try:
        ballot: Ballot = yield Query(partial(watch.run, _ask_expert, me, me.site, facts, rows, with_distance, adapted))
        return ballot
    except ModelFailure as failure:
        was_held_up = watch.is_searching and isinstance(failure, Late)
        return facts.task.blank_ballot(len(rows), SEARCHING if was_held_up else str(failure))
    finally:
        watch.given_up = True


def _ask_expert(me: Seat, site: LoadedSite, facts: Facts, rows: Rows, with_distance: bool, adapted: bool) -> Ballot:
    if with_distance and site.train is None:
        raise ModelFailure("it has no train_data")
    me.queries += len(rows)
    ballot = facts.task.ballot(site, site.expert.vote(rows), adapted)
    if site.expert.kind == "density":
        locate_peak(me, cast(NumberBallot, ballot), rows)
    if with_distance:
        ballot.distance = distance(site, facts, rows)
    return ballot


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


def call_roll(me: Seat, ballot: Ballot, faint: Collection[str] = ()) -> Method[Roll]:
    """Count the voters before any value moves, so that no masked total is ever made of too few terms."""
    votes = np.stack([ballot.ok, ballot.ok & (me.name not in faint)]) if faint else ballot.ok
    total: Total = yield Sum(votes if me.masked else None, VOTES, ballot.abstention(me.masked))
    roll = Roll.of(me, total.read_notes(Abstention), len(ballot.ok))
    if not me.masked:
        return roll
    voters = total.values
    if faint:  # their votes hide no other, so they don't make up the number
        voters = np.where(voters[1] >= MASKED_QUORUM, voters[0], voters[1])
    ballot.ok = ballot.ok & (voters >= me.needed)
    return replace(roll, voters=voters)


def share_ballots(ballot: Ballot) -> Method[dict[str, Ballot]]:
    """Every member's own vote, in the clear."""
    return gather(type(ballot), ballot.shown())
