"""The links that a swarm allows, and the few of them that its agents keep open."""

import hashlib
import itertools
import random
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx

from peerfuse.errors import InputError

KINDS = ("complete", "line", "ring", "star", "random")
FEW_LINKS = 4  # an agent with no more than this keeps them all open
BRANCHING = 3


def allowed_links(topology: Any, names: Sequence[str]) -> nx.Graph:
    """The connected graph that a `topology` setting describes. Names keep the swarm file's order."""
    if isinstance(topology, str):
        topology = {"kind": topology}
    if isinstance(topology, nx.Graph):
        if set(topology) == set(range(len(names))):
            topology = nx.relabel_nodes(topology, dict(enumerate(names)))
        pairs = list(topology.edges())
    elif isinstance(topology, Mapping):
        pairs = _pairs_of_kind(dict(topology), names)
    elif isinstance(topology, Sequence):
        pairs = list(topology)
    else:
        raise InputError(f"topology must be one of {', '.join(KINDS)}, or a list of pairs; got {topology!r}")
    graph = nx.Graph()
    graph.add_nodes_from(names)
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f'topology: {pair!r} is not a pair of two agents, such as ["north", "south"]')
        for name in pair:
            if name not in graph:
                raise InputError(f"topology names {name!r}, which is not an agent; the agents are {', '.join(names)}")
    graph.add_edges_from(pairs)
    require_connected(graph, "add a link to the topology")
    return graph


def require_connected(graph: nx.Graph, remedy: str) -> None:
    parts = sorted(map(sorted, nx.connected_components(graph)), key=len)
    if len(parts) > 1:
        raise InputError(f"the topology is disconnected: no link joins {', '.join(parts[0])} to the rest; {remedy}")


def _pairs_of_kind(settings: dict[str, Any], names: Sequence[str]) -> list[Any]:
    kind = str(settings.pop("kind", "")).strip().lower()
    if kind not in KINDS:
        raise InputError(f"unknown topology {kind!r}; choose one of {', '.join(KINDS)}, or list the pairs")
    if unknown := set(settings) - ({"degree", "seed"} if kind == "random" else set()):
        raise InputError(f"a {kind} topology has no setting {min(unknown)!r}; only random takes degree and seed")
    if kind == "complete":
        return list(itertools.combinations(names, 2))
    if kind == "star":
        return [(names[0], name) for name in names[1:]]
    if kind == "random":
        return _random_pairs(names, settings.get("degree", 4), settings.get("seed", 0))
    closing = [(names[-1], names[0])] if kind == "ring" and len(names) > 2 else []
    return [*itertools.pairwise(names), *closing]


def _random_pairs(names: Sequence[str], degree: Any, seed: Any) -> list[Any]:
    """A random path, so that the graph is connected, and then random links up to the mean degree.

    Every site must draw the same graph, and `random()` is the one draw that Python keeps fixed across versions.
    """
    if not isinstance(degree, int) or degree < 1 or not isinstance(seed, int):
        raise InputError("a random topology needs a whole-number degree of 1 or more, and a whole-number seed")
    draw = random.Random(seed).random
    pairs = {tuple(sorted(pair)) for pair in itertools.pairwise(sorted(sorted(names), key=lambda _: draw()))}
    for pair in sorted(itertools.combinations(sorted(names), 2), key=lambda _: draw()):
        if 2 * len(pairs) >= degree * len(names):
            break
        pairs.add(pair)
    return sorted(pairs)


def standing_links(allowed: nx.Graph) -> nx.Graph:
    """The links kept open in good health: a shallow tree, and a ring so that one failure cuts nobody off.

    On a complete graph that is six links an agent at most, whatever the size of the swarm.
    """
    standing = nx.Graph()
    standing.add_nodes_from(sorted(allowed))
    standing.add_edges_from(_backbone(allowed))
    ring = sorted(allowed, key=lambda name: hashlib.sha256(name.encode()).digest())
    for index, name in enumerate(ring):
        if len(allowed[name]) <= FEW_LINKS:
            standing.add_edges_from((name, other) for other in sorted(allowed[name]))
        else:
            onward = (other for other in ring[index + 1 :] + ring[:index] if other in allowed[name])
            standing.add_edge(name, next(onward))
    return standing


def _backbone(allowed: nx.Graph) -> list[tuple[str, str]]:
    """Breadth-first, a few children at a time. A parent comes round again only when all others have had a turn."""
    root = min(allowed, key=lambda name: (-len(allowed[name]), name))
    edges: list[tuple[str, str]] = []
    left, fresh, again = set(allowed) - {root}, deque([root]), deque[str]()
    while left and (fresh or again):
        parent = (fresh or again).popleft()
        children = sorted(left.intersection(allowed[parent]))[:BRANCHING]
        edges += [(parent, child) for child in children]
        left.difference_update(children)
        fresh.extend(children)
        if children:
            again.append(parent)
    return edges
