"""The faults of a run, and which refusals they can excuse. It knows nothing of how the protocol works."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from peerfuse.agents.config.roster import Roster

Kind = Literal["down", "noise", "link", "slow", "bad model"]
RECOVERY_TIME_OUTS = 2  # after a fault has ended, or the swarm has been cut, finding each other may take this long


@dataclass
class Trouble:
    kind: Kind
    where: frozenset[str]  # a site, or the two ends of a link
    began: float
    ended: float = math.inf


class Troubles:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._recovery = RECOVERY_TIME_OUTS * roster.peer_timeout
        self._troubles: list[Trouble] = []

    def begin(self, kind: Kind, where: Iterable[str], now: float) -> None:
        self._troubles.append(Trouble(kind, frozenset(where), now))

    def end(self, now: float, kind: Kind | None = None, site: str | None = None) -> None:
        """All troubles, or those of one kind at one site."""
        for trouble in self._troubles:
            if kind is None or (trouble.kind == kind and site in trouble.where):
                trouble.ended = min(trouble.ended, now)

    def excuse_time_out(self, since: float) -> bool:
        """Only a bad network or a slow site may cost a job its whole deadline. After any other fault it is a hang."""
        return bool(self._hit(since, "noise", "slow"))

    def excuse_absence(self, site: str, since: float, hurried: bool = False) -> bool:
        """Whether a member of an attempt may have taken no part in it. A `hurried` job is one with `within`."""
        return site in self._may_not_vote(since, hurried) | self._hit(since, "down")

    def excuse_no_quorum(
        self, since: float, via: str | None, needed: int, host: str | None = None, hurried: bool = False
    ) -> bool:
        """Unless so many sites with sound models were joined by sound links, to each other, `via` and `host`."""
        recent = self._recent(since)
        # Only the standing links are open when a fault strikes. Others take a while to be tried.
        settled = all(trouble.began < since - self._recovery and trouble.ended == math.inf for trouble in recent)
        links = nx.Graph(self._roster.allowed if settled else self._roster.standing)
        links.remove_edges_from(tuple(trouble.where) for trouble in recent if trouble.kind == "link")
        links.remove_nodes_from(self._hit(since, "down", "noise"))

        no_vote = self._may_not_vote(since, hurried)
        named = {name for name in (via, host) if name}
        return not any(named <= part and len(part - no_vote) >= needed for part in nx.connected_components(links))

    def _may_not_vote(self, since: float, hurried: bool) -> set[str]:
        """A hurried job has no time to go round a bad link, so either end of one may be late."""
        late = self._hit(since, "link") if hurried else set()
        return self._hit(since, "bad model", "slow") | late

    def _recent(self, since: float) -> list[Trouble]:
        return [trouble for trouble in self._troubles if trouble.ended >= since - self._recovery]

    def _hit(self, since: float, *kinds: Kind) -> set[str]:
        return {site for trouble in self._recent(since) if trouble.kind in kinds for site in trouble.where}
