"""The spanning tree that one attempt runs on."""

from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from peerfuse.topology.delays import DELAY, NEGLIGIBLE, has_delays, round_trips

CENTRES_TRIED = 12
NEAR_ENOUGH = 1.3  # of the best centre's round trips to all the members


@dataclass(frozen=True)
class Tree:
    """`edges` are (parent, child) pairs, with every parent named before its children."""

    root: str
    edges: tuple[tuple[str, str], ...]

    def __post_init__(self) -> None:
        seen = {self.root}
        for parent, child in self.edges:
            if parent not in seen or child in seen:
                raise ValueError("the edges do not form a tree")
            seen.add(child)

    @cached_property
    def members(self) -> tuple[str, ...]:
        return tuple(sorted([self.root, *self.parents]))

    @cached_property
    def parents(self) -> dict[str, str]:
        return {child: parent for parent, child in self.edges}

    @cached_property
    def neighbours(self) -> dict[str, list[str]]:
        around: dict[str, list[str]] = {name: [] for name in self.members}
        for parent, child in self.edges:
            around[parent].append(child)
            around[child].append(parent)
        return around

    @cached_property
    def diameter(self) -> int:
        height, longest = dict.fromkeys(self.members, 0), 0
        for parent, child in reversed(self.edges):
            longest = max(longest, height[parent] + height[child] + 1)
            height[parent] = max(height[parent], height[child] + 1)
        return longest

    def depth_beyond(self, here: str, neighbour: str) -> int:
        """The hops from `here` to the farthest member that lies through that neighbour."""
        depth, links = 0, [(here, neighbour)]
        while links:
            depth += 1
            links = [(near, far) for behind, near in links for far in self.neighbours[near] if far != behind]
        return depth

    def spanning(self, needed: set[str]) -> "Tree":
        """The least part of it that joins those members."""
        graph = nx.Graph(self.edges)
        graph.add_node(self.root)
        while spare := [name for name in graph if name not in needed and len(graph[name]) <= 1]:
            graph.remove_nodes_from(spare)
        edges = tuple(edge for edge in self.edges if graph.has_edge(*edge))
        return Tree(edges[0][0] if edges else min(needed), edges)

    def on(self, links: nx.Graph) -> nx.Graph:
        """Its edges, with what `links` says of them."""
        return links.edge_subgraph(self.edges) if self.edges else links

    def next_hop(self, here: str, goal: str) -> str:
        """The neighbour of `here` on the path to `goal`."""
        while goal in self.parents:
            if self.parents[goal] == here:
                return goal
            goal = self.parents[goal]
        return self.parents[here]


def spanning_tree(links: nx.Graph, opener: str | None = None) -> Tree:
    """The shortest paths from a centre: by round trips if any were measured, and else by hops.

    The centre is the `opener` if no other is clearly better. The tree doesn't depend on the order of the graph.
    """
    graph = nx.Graph()
    graph.add_nodes_from(sorted(links))
    graph.add_edges_from((a, b, links[a][b]) for a, b in sorted(map(sorted, links.edges)))
    # The exact centre costs a search from every node. The middle of a longest path, or a hub, is as good.
    end = _longest_path_from(graph, min(graph))[-1]
    path = _longest_path_from(graph, end)
    hubs = sorted(graph, key=lambda name: -len(graph[name]))[:CENTRES_TRIED]
    candidates = [*([opener] if opener else []), *hubs, path[len(path) // 2]]
    if has_delays(graph):
        return _quickest_tree(graph, candidates, opener)
    centre = min(candidates, key=lambda name: nx.eccentricity(graph, name))
    return Tree(centre, tuple(nx.bfs_edges(graph, centre)))


def _quickest_tree(graph: nx.Graph, candidates: list[str], opener: str | None) -> Tree:
    seconds = {name: sum(round_trips(graph, name)) for name in candidates}
    centre = min(seconds, key=seconds.__getitem__)
    if opener and seconds[opener] <= NEAR_ENOUGH * seconds[centre] + NEGLIGIBLE:
        centre = opener
    # A hop has a cost of its own, so that a detour must really be quicker.
    paths = nx.single_source_dijkstra_path(graph, centre, weight=lambda _, __, edge: edge.get(DELAY, 0) + NEGLIGIBLE)
    return Tree(centre, tuple((path[-2], path[-1]) for path in sorted(paths.values(), key=len)[1:]))


def _longest_path_from(graph: nx.Graph, start: str) -> list[str]:
    return list(max(nx.single_source_shortest_path(graph, start).values(), key=len))
