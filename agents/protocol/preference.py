"""Which agent an asker tries first. Over wide-area links, the one through which an answer comes soonest."""

import math
from collections.abc import Mapping

from peerfuse.agents.protocol.links.link import Link
from peerfuse.topology.delays import NEGLIGIBLE, to_tell

CANDIDATES = 8
COMPARE_EVERY, LOOK_AGAIN_AFTER = 300.0, 1.0  # seconds; the second, while no delay has been proven
WORTH_MOVING = 0.75  # of the present time to an answer, so that near ties don't make it flap


class Preference:
    def __init__(self, entry_points: list[str], agents: int) -> None:
        self._entry_points, self._agents = entry_points, agents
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
        if self._now_takes(links) < NEGLIGIBLE:
            self._compare_at = now + LOOK_AGAIN_AFTER
            return []
        known = [name for name in self._entry_points if name in reach or not reach]
        return sorted(known, key=lambda name: reach.get(name, 0))[:CANDIDATES]

    def consider(self, name: str, links: Mapping[str, Link]) -> None:
        if self._reach and name not in self._reach:
            return
        would_take = links[name].heartbeats.round_trip + self._reach.get(name, 0.0)
        if would_take + NEGLIGIBLE < WORTH_MOVING * self._now_takes(links):
            self.agent = name

    def _now_takes(self, links: Mapping[str, Link]) -> float:
        """Only what is proven to be distance. A move costs a survey, so a busy agent is no cause for one."""
        samples = links[self.agent].heartbeats.samples if self.agent in links else ()
        return to_tell(samples, 0.0, self._agents) + self._reach.get(self.agent, 0.0)
