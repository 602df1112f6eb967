"""Speed, held by counts. A budget is a little above today's count: raise one only with the benchmark's leave.

Those of `distill` are beside its other tests.
"""

import logging
import random
import sys
from collections import Counter, deque

import numpy as np
import pytest
from helpers import Gaussian, some_rows

from peerfuse import LocalSwarm
from peerfuse.agents.protocol.effects import Frame
from peerfuse.agents.protocol.messages import Ask
from peerfuse.agents.simulation.simulator import Processor
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.fusion.runtime.packing import parcel
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows

LEAF, OPENER, ASKER = 105, 295, 175  # calls of peerfuse's own functions, for one warm row
BYTES = 560  # on each link in each second
ONE_ROW = PredictOptions(rows=Rows.of(np.array([[-1.0]])), rule="poe")


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "peerfuse")


def calls_in(function, *args):
    """The result, and how many times a function of peerfuse was entered."""
    count = 0

    def profile(frame, event, _):
        nonlocal count
        count += event == "call" and frame.f_globals.get("__name__", "").startswith("peerfuse")

    sys.setprofile(profile)
    try:
        return function(*args), count
    finally:
        sys.setprofile(None)


def warm(count, seconds=1.5, processor=None):
    sim = line_swarm(count, 0)
    sim.processor = processor
    for name in sim.roster.agents:
        sim.start(name)
    sim.run(seconds)
    for _ in range(2):
        sim.ask(PREDICT, ONE_ROW, small=True)
    return sim


def test_python_calls_at_the_agents_for_one_row():
    sim, calls, frames = warm(10), Counter(), deque()
    asker = sim.peer_of("asker")

    def take(name, sender, data):
        """As the agent's loop does while there is traffic."""
        node, traffic = sim.nodes[name], []
        node.receive(sender, data, sim.now)
        while True:
            effects = node.tick(sim.now, timers=False)
            traffic += effects.traffic
            if not effects.calls:
                return traffic
            node.returned(effects.calls[0].run(), sim.now)

    sim.askers[asker].ask(Ask(99, "predict", parcel(ONE_ROW), 10.0, small=True), sim.now)
    frames.extend((peer, asker, data) for peer, data in sim.askers[asker].tick(sim.now).traffic)
    while frames[0][0] != asker:
        name, sender, data = frames.popleft()
        traffic, count = calls_in(take, name, sender, data)
        calls[name] += count
        frames.extend((frame.peer, name, frame.data) for frame in traffic if isinstance(frame, Frame))

    (_, opener), *_, (_, leaf) = calls.most_common()
    assert len(calls) == 10
    assert leaf <= LEAF
    assert opener <= OPENER


def test_python_calls_at_the_asker_for_one_row():
    row = some_rows(1)
    with LocalSwarm({"only": Gaussian(0)}, rule="poe") as swarm:
        counts = [calls_in(swarm.predict, row)[1] for _ in range(40)]
    assert sorted(counts)[len(counts) // 2] <= ASKER  # a few meet a heartbeat


def traffic_and_trees(sim, seconds, each_second=lambda: None):
    """At one row a second: the bytes for each link and second, heartbeats and all; and how many trees were used."""
    sent, trees = [], set()
    sim.on_frame = lambda _, __, frame: sent.append(len(frame))
    for _ in range(seconds):
        began = sim.now
        each_second()
        trees.add(sim.ask(PREDICT, ONE_ROW, small=True).report.edges)
        sim.run(max(began + 1 - sim.now, 0))
    return sum(sent) / seconds / (len(sim.nodes) - 1), len(trees)


def test_a_hundred_agents_under_jitter_on_two_cores_keep_one_plan_and_stay_quiet():
    sim, draws = warm(100, 5, Processor(2, 2e-4, 1e-8)), random.Random(0)

    def jitter():
        sim.delays = {frozenset(link): draws.uniform(0, 0.08) for link in sim.roster.standing.edges}

    bytes_a_link, trees = traffic_and_trees(sim, 30, jitter)
    assert trees == 1
    assert bytes_a_link <= BYTES


def test_the_tree_follows_a_link_that_really_becomes_slow():
    sim = warm(10)
    slow = sim.ask(PREDICT, ONE_ROW).report.edges[0]
    sim.delays = {frozenset(slow): 0.1}
    sim.run(20)
    assert set(slow) not in map(set, sim.ask(PREDICT, ONE_ROW).report.edges)
