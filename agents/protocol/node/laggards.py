"""Under `within`: noticing a neighbour whose term is overdue, because it has frozen or its link has stalled.

A member that is well sends its first term by the time to vote, with a vote or without. Each member watches those
beyond it, and allows more the further their branch goes. So the one next to the trouble is the first to say so.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from peerfuse.agents.protocol.links.link import Link
from peerfuse.agents.protocol.messages import AttemptId
from peerfuse.agents.protocol.node.quick import AnyAttempt

HOP_SECONDS = 0.04  # besides the round trip


class Watched(NamedTuple):
    overdue_at: float
    attempt: AttemptId
    neighbour: str


class Laggards:
    def __init__(self) -> None:
        self.due = math.inf
        self._watched: list[Watched] = []

    def watch(self, attempt: AnyAttempt, parent: str | None, links: Mapping[str, Link]) -> None:
        for name in attempt.neighbours:
            if name != parent:
                hops = attempt.tree.depth_beyond(attempt.seat.name, name)
                overdue_at = attempt.booking.vote_by + hops * (HOP_SECONDS + 1.5 * links[name].heartbeats.round_trip)
                self._watched.append(Watched(overdue_at, attempt.id, name))
                self.due = min(self.due, overdue_at)

    def overdue(self, attempts: Mapping[AttemptId, AnyAttempt], now: float) -> list[Watched]:
        silent = [
            each
            for each in self._watched
            if each.attempt in attempts and each.neighbour not in attempts[each.attempt].heard_from
        ]
        self._watched = [each for each in silent if now < each.overdue_at]
        self.due = min([each.overdue_at for each in self._watched], default=math.inf)
        return [each for each in silent if now >= each.overdue_at]
