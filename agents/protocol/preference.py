"""Which agent an asker tries first. Over wide-area links, the one through which an answer comes soonest."""

import math
from collections.abc import Mapping

from peerfuse.agents.protocol.link import Link
from peerfuse.topology.delays import NEGLIGIBLE

CANDIDATES = 8
COMPARE_EVERY = 300.0
WORTH_MOVING = 0.75  # of the present time to an answer, so that near ties don't make it flap


class Preference:
    def __init__(self, entry_points: list[str]) -> None:
        self._entry_points = entry_points
        self.agent = entry_points[0]
        self._reach: Mapping[str, float] = {}  # the seconds that a sum takes if opened at each agent
        self._compare_at = -math.inf

    def order(self, via: str | None) -> list[str]:
        return list(dict.fromkeys([via or self.agent, self.agent, *self._entry_points]))

    def to_measure(self, reach: Mapping[str, float], links: Mapping[str, Link], now: float) -> list[str]:
        """After an answer: the agents to dial, only to time the round trip to them."""
        if now < self._compare_at and reach == self._reach:
            return []
        self._reach, self._compare_at = reach, now + COMPARE_EVERY
        if self._seconds(self.agent, links) < NEGLIGIBLE:
            return []
        known = [name for name in self._entry_points if name in reach or not reach]
        return sorted(known, key=lambda name: reach.get(name, 0))[:CANDIDATES]

    def consider(self, name: str, links: Mapping[str, Link]) -> None:
        if self._reach and name not in self._reach:
            return
        if self._seconds(name, links) + NEGLIGIBLE < WORTH_MOVING * self._seconds(self.agent, links):
            self.agent = name

    def _seconds(self, name: str, links: Mapping[str, Link]) -> float:
        round_trip = links[name].heartbeats.round_trip if name in links else 0.0
        return round_trip + self._reach.get(name, 0.0)
