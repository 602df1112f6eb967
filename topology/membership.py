"""Who can be reached, from what each agent says about its own links.

An agent writes only its own record, and every change floods the swarm. A link works when both of its ends
list it. So a dead agent needs no verdict: its neighbours stop listing it, and it falls out of everyone's view.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import networkx as nx

from peerfuse.topology.delays import DELAY


class About(NamedTuple):
    """What an agent says of itself. It changes only with the stamp."""

    key: str = ""  # the one that it uses, of those listed for it
    protocol: int = 0  # the highest version that it speaks, so that an opener can choose one that all do
    askers: tuple[str, ...] = ()  # that it grants all that it allows
    features: Mapping[str, int] = {}  # that it has, with their versions


class Record(NamedTuple):
    name: str
    version: int  # a later record replaces an earlier one
    stamp: int  # random, and new for each run of the agent and each model that it loads
    up: tuple[str, ...]
    down: dict[str, str]  # neighbour -> why it can't be reached
    delays: dict[str, float]  # neighbour -> the round trip to it, unless that is negligible
    about: About = About()


class Membership:
    def __init__(self, own: Record) -> None:
        self.name = own.name
        self.records = {own.name: own}

    @property
    def own(self) -> Record:
        return self.records[self.name]

    def announce(self, record: Record) -> bool:
        """Update the own record, and say whether that changed it. `record` has the version that it has had so far."""
        if record == self.own:
            return False
        self.records[self.name] = record._replace(version=record.version + 1)
        return True

    def merge(self, record: Record) -> bool:
        """Take in a record, and say whether there is news of that agent to pass on."""
        known = self.records.get(record.name)
        if known is not None and (record.version < known.version or record == known):
            return False
        if record.name == self.name:  # from an earlier run, whose clock was ahead: outbid it
            record = self.own._replace(version=record.version + 1)
        elif known is not None and record.version == known.version:
            return False
        self.records[record.name] = record
        return True

    def reachable(self, without: Collection[str] = (), over: nx.Graph | None = None) -> set[str]:
        """By any links that work, or only by those that are also in `over`."""
        found, edge = {self.name}, [self.name]
        while edge:
            name = edge.pop()
            for other in self._linked(name):
                if other not in found and other not in without and (over is None or over.has_edge(name, other)):
                    found.add(other)
                    edge.append(other)
        return found

    def working_links(self, standing: nx.Graph, without: Collection[str] = ()) -> nx.Graph:
        """The standing links that work, and just enough of the other open ones to join what those leave apart."""
        members = self.reachable(without)
        pairs = [(a, b) for a in sorted(members) for b in self._linked(a) if a < b and b in members]
        graph, parts = nx.Graph(), nx.utils.UnionFind(members)
        graph.add_nodes_from(members)
        for a, b in sorted(pairs, key=lambda pair: not standing.has_edge(*pair)):
            if standing.has_edge(a, b) or parts[a] != parts[b]:
                graph.add_edge(a, b, **{DELAY: self._delay(a, b)})
                parts.union(a, b)
        return graph

    def why_missing(self, names: Iterable[str], members: Collection[str]) -> dict[str, str]:
        """For each name outside `members`, what a member found when it tried to reach it."""
        found: dict[str, str] = {}
        for witness in [*sorted(members), self.name]:
            found.update(self.records[witness].down)
        return {name: found.get(name, "no working link reaches it") for name in names if name not in members}

    def _delay(self, a: str, b: str) -> float:
        told = self.records[a].delays.get(b, 0.0), self.records[b].delays.get(a, 0.0)
        return max([0.0, *filter(math.isfinite, told)])

    def _linked(self, name: str) -> list[str]:
        records = self.records
        return [other for other in records[name].up if other in records and name in records[other].up]
