"""Each site's own vote on the asker's rows, for `evaluate` and `calibrate`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from peerfuse._types import Frozen
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast_ballot
from peerfuse.fusion.predict.roll import share_ballots
from peerfuse.fusion.predict.spread import borrow_spread
from peerfuse.fusion.rules.ballot import Ballot, NumberBallot
from peerfuse.fusion.rules.base import Origin
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.tables.rows import Rows


class PollOptions(Frozen):
    rows: Rows


class Ballots(Frozen):
    by_site: dict[str, Ballot]


def joined_ballots(batches: Sequence[Ballots]) -> dict[str, Ballot]:
    joined = {}
    for name, first in batches[0].by_site.items():
        parts: list[Any] = [batch.by_site[name] for batch in batches]
        joined[name] = first.joined(parts)
    return joined


def poll(me: Seat, facts: Facts, options: PollOptions) -> Method[Ballots]:
    ballot = yield from cast_ballot(me, facts, options.rows, with_distance=not facts.no_distance)
    if facts.unsure and isinstance(ballot, NumberBallot):
        yield from borrow_spread(ballot, Origin.of(facts.task))
    ballots = yield from share_ballots(ballot)
    me.require_quorum({name: own.failure for name, own in ballots.items() if own.failure is not None})
    return Ballots(by_site=ballots)


POLL_TO_EVALUATE = Job(
    "evaluate",
    PollOptions,
    Ballots,
    permission="evaluate",
    masks=Masks("refused", "scoring or weighting each site on your own rows (unlike on the sites' holdouts)"),
    method=poll,
)
POLL_TO_CALIBRATE = replace(POLL_TO_EVALUATE, name="calibrate", permission="calibrate")
