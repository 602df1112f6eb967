"""What all members of a swarm share: who is in it, how they may link, and its policies."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from peerfuse.topology.graphs import allowed_links, require_connected, standing_links
from peerfuse.topology.tree import spanning_tree

MAX_SECONDS = 7 * 24 * 3600  # of any time-out or deadline


class Peer(NamedTuple):
    address: str | None  # None for a party that can only dial out
    key: str
    other_keys: tuple[str, ...] = ()  # accepted as well, while its key is rotated

    @property
    def keys(self) -> tuple[str, ...]:
        return self.key, *self.other_keys


@dataclass(frozen=True)
class Roster:
    agents: dict[str, Peer]
    askers: dict[str, Peer] = field(default_factory=dict)
    relays: dict[str, Peer] = field(default_factory=dict)
    name: str = "peerfuse"
    topology: Any = "complete"
    quorum: int = 1
    masked: bool = False
    peer_timeout: float = 5.0
    model_timeout: float = 60.0
    deadline: float = 120.0
    target: str | None = None
    target_range: tuple[float, float] | None = None
    columns: dict[str, list[str | bool | int | float]] = field(default_factory=dict)  # public ranges and categories
    classes: tuple[str, ...] | None = None
    rule: str = "auto"
    calibration: Path | None = None
    targets: tuple[str, ...] = ()  # if there are several. `target` is then None, or the one that is being asked about

    @property
    def target_setting(self) -> str | list[str] | None:
        return list(self.targets) or self.target

    @property
    def has_several_targets(self) -> bool:
        return bool(self.targets) and self.target is None

    def can_dial(self, agent: str) -> bool:
        return bool(self.relays or self.agents[agent].address)

    @cached_property
    def site_names(self) -> str:
        """A name to a line, as they travel with each job that is asked."""
        return "\n".join(self.agents)

    @cached_property
    def agent_by_key(self) -> dict[str, str]:
        return _by_key(self.agents)

    @cached_property
    def asker_by_key(self) -> dict[str, str]:
        return _by_key(self.askers)

    @cached_property
    def is_rotating(self) -> bool:
        return any(peer.other_keys for peers in (self.agents, self.askers, self.relays) for peer in peers.values())

    @cached_property
    def allowed(self) -> nx.Graph:
        """The topology's links that at least one end can dial."""
        graph = allowed_links(self.topology, list(self.agents))
        if hidden := {name for name in self.agents if not self.can_dial(name)}:
            graph.remove_edges_from(list(graph.subgraph(hidden).edges))
            require_connected(graph, "one end of a link needs an `address`, or the swarm a relay")
        return graph

    @cached_property
    def standing(self) -> nx.Graph:
        return standing_links(self.allowed)

    @cached_property
    def entry_points(self) -> list[str]:
        """The agents that an asker can dial, the most central first: a job opened there takes the fewest hops."""
        tree = spanning_tree(self.standing)
        in_reach = filter(self.can_dial, (tree.root, *tree.parents))
        return sorted(in_reach, key=lambda name: self.agents[name].address is None)  # a relay adds a hop


def target_fields(setting: str | list[str] | None) -> dict[str, Any]:
    """A roster's, from the setting `target`."""
    if isinstance(setting, list):
        return {"target": None, "targets": tuple(setting)}
    return {"target": setting, "targets": ()}


def _by_key(peers: dict[str, Peer]) -> dict[str, str]:
    return {key: name for name, peer in peers.items() for key in peer.keys}
