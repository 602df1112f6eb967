"""The spanning tree that one attempt runs on."""

from dataclasses import dataclass
from functools import cached_property

import networkx as nx

CENTRES_TRIED = 12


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

    def next_hop(self, here: str, goal: str) -> str:
        """The neighbour of `here` on the path to `goal`."""
        while goal in self.parents:
            if self.parents[goal] == here:
                return goal
            goal = self.parents[goal]
        return self.parents[here]


def spanning_tree(links: nx.Graph) -> Tree:
    """Breadth-first from a centre, which keeps the tree shallow. It depends on the graph alone, not on its order."""
    graph = nx.Graph()
    graph.add_nodes_from(sorted(links))
    graph.add_edges_from(sorted(map(sorted, links.edges)))
    # The exact centre costs a search from every node. The middle of a longest path, or a hub, is as good.
    end = _longest_path_from(graph, min(graph))[-1]
    path = _longest_path_from(graph, end)
    hubs = sorted(graph, key=lambda name: -len(graph[name]))[:CENTRES_TRIED]
    centre = min([*hubs, path[len(path) // 2]], key=lambda name: nx.eccentricity(graph, name))
    return Tree(centre, tuple(nx.bfs_edges(graph, centre)))


def _longest_path_from(graph: nx.Graph, start: str) -> list[str]:
    return list(max(nx.single_source_shortest_path(graph, start).values(), key=len))
