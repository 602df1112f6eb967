import os
import subprocess
import sys
from collections import deque

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerfuse import InputError
from peerfuse.topology.graphs import allowed_links, standing_links
from peerfuse.topology.summation import TreeSum
from peerfuse.topology.tree import spanning_tree

TOPOLOGIES = ["line", "star", "ring", "complete", {"kind": "random", "degree": 3, "seed": 1}]


def names(count):
    return [f"n{index}" for index in range(count)]


def run_sum(tree, rounds, repeat=1):
    """Terms are powers of ten, so a total spells out how often each was counted."""
    own = {name: 10**index for index, name in enumerate(tree.members)}
    sums = {name: TreeSum(tree.neighbours[name], sum, rounds) for name in own}
    post = deque((name, *message) for name in own for message in sums[name].advance(own[name]))
    sent = 0
    while post:
        sender, to, round_, term = post.popleft()
        sent += 1
        for _ in range(repeat):
            sums[to].hear(sender, round_, term)
        post += [(to, *message) for message in sums[to].advance(own[to])]
    return [part.total == sum(own.values()) for part in sums.values()], sent


@pytest.mark.parametrize("topology", TOPOLOGIES, ids=str)
def test_sums_are_right_after_d_rounds_and_not_before(topology):
    for count in range(1, 21):
        tree = spanning_tree(allowed_links(topology, names(count)))
        d = tree.diameter
        assert run_sum(tree, None, repeat=2) == ([True] * count, 2 * (count - 1))
        assert run_sum(tree, d, repeat=2) == ([True] * count, 2 * (count - 1) * d)
        if count > 1:
            assert not all(run_sum(tree, d - 1)[0])


@given(st.integers(1, 40), st.integers(1, 6), st.integers(0, 99))
def test_the_tree_spans_allowed_links_and_knows_its_paths(count, degree, seed):
    allowed = allowed_links({"kind": "random", "degree": degree, "seed": seed}, names(count))
    tree = spanning_tree(standing_links(allowed))
    graph = nx.Graph(tree.edges)
    graph.add_node(tree.root)
    assert nx.is_tree(graph) and set(graph) == set(allowed)
    assert all(allowed.has_edge(*edge) for edge in tree.edges)
    assert tree.diameter == nx.diameter(graph)
    for goal, path in nx.shortest_path(graph, "n0").items():
        assert goal == "n0" or tree.next_hop("n0", goal) == path[1]


@pytest.mark.parametrize(("count", "depth"), [(10, 2), (100, 4), (400, 6)])
def test_a_complete_swarm_keeps_few_links_and_a_shallow_tree(count, depth):
    standing = standing_links(allowed_links("complete", names(count)))
    assert max(dict(standing.degree).values()) <= 6
    assert nx.is_biconnected(standing)
    assert spanning_tree(standing).diameter <= 2 * depth


def test_a_wheel_is_spanned_from_its_hub():
    assert spanning_tree(standing_links(allowed_links(nx.wheel_graph(30), names(30)))).diameter == 2


def test_every_process_draws_the_same_tree():
    script = (
        "from peerfuse.topology.graphs import *; from peerfuse.topology.tree import *;"
        "print(spanning_tree(standing_links(allowed_links(dict(kind='random', degree=7), list('abcdefghijklmnop')))))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": s}) for s in "123"
    ]
    assert len(set(runs)) == 1


@pytest.mark.parametrize(
    ("topology", "complaint"),
    [
        ([["n0", "n1"]], "disconnected.*n2"),
        ([["n0", "x"]], "'x'"),
        ("mesh", "unknown topology"),
        ([["n0"]], "not a pair"),
    ],
)
def test_bad_topologies_are_explained(topology, complaint):
    with pytest.raises(InputError, match=complaint):
        allowed_links(topology, names(3))
