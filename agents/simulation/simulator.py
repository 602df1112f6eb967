"""The same Node and Asker as in production, on virtual time. A run depends on its seed alone."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from peerfuse._types import Frozen
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import AskerLimits
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.effects import Call, Signal
from peerfuse.agents.protocol.links.asker_links import asker_peer
from peerfuse.agents.protocol.messages import Answer, Ask
from peerfuse.agents.protocol.node.node import Node
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.job import Question
from peerfuse.fusion.runtime.packing import parcel

Machine = Node | Asker
Event = Callable[[], None]


class Processor:
    """Cores that all parties share. A frame waits for one, so more frames make longer round trips."""

    def __init__(self, cores: int, seconds_per_frame: float, seconds_per_byte: float) -> None:
        self._free_at, self._per_frame, self._per_byte = [0.0] * cores, seconds_per_frame, seconds_per_byte

    def handled_at(self, arrival: float, size: int) -> float:
        done = max(arrival, self._free_at[0]) + self._per_frame + size * self._per_byte
        heapq.heapreplace(self._free_at, done)
        return done


@dataclass
class Submitted:
    asker: str
    number: int
    answer: Answer | None = None


class Simulator:
    """Connections keep frames in order, as TCP does. All other trouble is played by the agents, as in real swarms."""

    def __init__(self, roster: Roster, sites: Mapping[str, LoadedSite], keys: Mapping[str, KeyPair], seed: int) -> None:
        self.roster, self.sites, self.keys = roster, dict(sites), dict(keys)
        self.own_rosters: dict[str, Roster] = {}  # of agents whose swarm file differs
        self.limits: dict[str, dict[str, AskerLimits]] = {}  # by site, and then by asker
        self.draws, self.now = random.Random(seed), 0.0
        self.nodes: dict[str, Node] = {}  # those that are running
        self.askers: dict[str, Asker] = {}
        self.frozen: dict[str, list[Event]] = {}  # with the events that wait for the thaw
        self.model_seconds: dict[str, float] = {}  # added to each call of that site
        self.delays: dict[frozenset[str], float] = {}  # added each way between two parties
        self.processor: Processor | None = None  # without one, each agent has its own, and handling takes no time
        self.after_step: Callable[[], None] = lambda: None
        self.on_frame: Callable[[str, str, bytes], None] = lambda *_: None
        self.steps = 0
        self._events: list[tuple[float, int, Event]] = []
        self._order, self._jobs = itertools.count(), itertools.count(1)
        self._submitted: dict[int, Submitted] = {}
        self._wake_at: dict[str, float] = {}
        self._arrives_at: dict[tuple[str, str], float] = {}
        self._dialled: dict[tuple[str, str], None] = {}  # the connections, by who opened them and to whom

    def at(self, when: float, event: Event) -> None:
        heapq.heappush(self._events, (max(when, self.now), next(self._order), event))

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> None:
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, event = heapq.heappop(self._events)
            event()
            self.steps += 1
            self.after_step()
            if until():
                return
        self.now = end

    def start(self, name: str, clock_error: float = 0.0) -> None:
        epoch = int((1e6 + self.now + clock_error) * 1e9)
        draws = random.Random(self.draws.getrandbits(64))
        self.nodes[name] = Node(self._setup(name), draws, epoch, self.now, True)
        self.settle(name)

    def reload(self, name: str, site: LoadedSite) -> None:
        self.sites[name] = site
        setup = self._setup(name)
        self._happen(name, self.nodes.get(name), lambda node: node.adopt(setup, self.now))

    def kill(self, name: str) -> None:
        del self.nodes[name]
        self.frozen.pop(name, None)
        self._wake_at.pop(name, None)
        for pair in [pair for pair in self._dialled if name in pair]:
            del self._dialled[pair]
            self._close(name, pair[1] if pair[0] == name else pair[0], "connection closed")

    def freeze(self, name: str) -> None:
        self.frozen.setdefault(name, [])

    def thaw(self, name: str) -> None:
        for event in self.frozen.pop(name, []):
            event()
        self.settle(name)

    def submit(
        self, asker: str, question: Question[Any, Any], options: Frozen, via: str | None = None, **how: Any
    ) -> Submitted:
        """`how` holds further fields of the Ask."""
        peer, number = self.peer_of(asker), next(self._jobs)
        if peer not in self.askers:
            self.askers[peer] = Asker(self.roster, 1)
        self.askers[peer].ask(Ask(number, question.name, parcel(options), self.roster.deadline, **how), self.now, via)
        submitted = self._submitted[number] = Submitted(asker, number)
        self.settle(peer)
        return submitted

    def cancel(self, submitted: Submitted) -> None:
        peer = self.peer_of(submitted.asker)
        self.askers[peer].cancel(submitted.number, self.now)
        self.settle(peer)

    def ask(self, question: Question[Any, Any], options: Frozen, via: str | None = None, **how: Any) -> Answer:
        submitted = self.submit("asker", question, options, via, **how)
        self.run(self.roster.deadline + 2, lambda: submitted.answer)
        assert submitted.answer is not None, "the job hung"
        return submitted.answer

    def settle(self, name: str) -> None:
        """What a driver does after an event: tick, and carry out the effects."""
        machine = self._machine(name)
        if machine is None or name in self.frozen:
            return
        process = _Process(self, name, machine)
        machine.tick(self.now).carry_out(process, process)
        if isinstance(machine, Asker):
            for answer in machine.take_answers():
                self._submitted.pop(answer.job).answer = answer
        due = machine.due
        if machine is self._machine(name) and due < self._wake_at.get(name, math.inf):
            self._wake_at[name] = due
            self.at(max(due, self.now + 1e-6), partial(self._wake, name, due))

    def peer_of(self, asker: str) -> str:
        """Each asker has one connection to an agent."""
        return asker_peer(asker, self.roster.askers[asker].key, "0")

    def _setup(self, name: str) -> Setup:
        roster = self.own_rosters.get(name, self.roster)
        return Setup(self.sites[name], roster, self.keys[name], None, askers=self.limits.get(name, {}))

    def _wake(self, name: str, due: float) -> None:
        if self._wake_at.get(name) == due:
            del self._wake_at[name]
            self.settle(name)

    def _machine(self, name: str) -> Machine | None:
        return self.nodes.get(name) or self.askers.get(name)

    def _send(self, name: str, peer: str, frame: bytes) -> None:
        self.on_frame(name, peer, frame)
        if self._machine(peer) is None:
            self._close(peer, name, "connection refused")
            return
        if (peer, name) not in self._dialled:
            self._dialled[name, peer] = None
        self._travel(name, peer, lambda machine: machine.receive(name, frame, self.now), len(frame))

    def _hang_up(self, name: str, peer: str) -> None:
        """As with ZeroMQ, only the end that dialled can close a connection."""
        if (name, peer) in self._dialled:
            del self._dialled[name, peer]
            self._close(name, peer, "connection closed")

    def _close(self, source: str, target: str, cause: str) -> None:
        self._travel(source, target, lambda machine: machine.closed(source, cause, self.now))

    def _call(self, name: str, node: Machine, call: Call) -> None:
        took = self.draws.uniform(0.0005, 0.01) + self.model_seconds.get(name, 0)
        self.at(self.now + took, partial(self._happen, name, node, lambda node: node.returned(call.run(), self.now)))

    def _travel(self, source: str, target: str, event: Callable[[Any], None], size: int = 0) -> None:
        delay = 0.0002 + 0.002 * self.draws.random()
        if self.delays:
            delay += self.delays.get(frozenset((source, target)), 0)
        if self.processor:
            delay += self.processor.handled_at(self.now, size) - self.now
        when = max(self.now + delay, self._arrives_at.get((source, target), 0))
        self._arrives_at[source, target] = when
        self.at(when, partial(self._happen, target, self._machine(target), event))

    def _happen(self, name: str, machine: Machine | None, event: Callable[[Any], None]) -> None:
        self._when_running(name, machine, self._take_event, name, machine, event)

    def _take_event(self, name: str, machine: Machine, event: Callable[[Any], None]) -> None:
        event(machine)
        self.settle(name)

    def _when_running(self, name: str, machine: Machine | None, action: Callable[..., None], *args: object) -> None:
        if machine is None or machine is not self._machine(name):
            return  # it was meant for a process that has died since
        if name in self.frozen:
            self.frozen[name].append(partial(self._when_running, name, machine, action, *args))
        else:
            action(*args)


@dataclass(slots=True)
class _Process:
    """Carries out one machine's effects. After a signal the rest are lost, or wait for the thaw."""

    sim: Simulator
    name: str
    machine: Machine

    def send(self, peer: str, frame: bytes) -> None:
        self._do(self.sim._send, peer, frame)

    def hang_up(self, peer: str) -> None:
        self._do(self.sim._hang_up, peer)

    def call(self, call: Call) -> None:
        self._do(self.sim._call, self.machine, call)

    def signal(self, signal: Signal) -> None:
        if signal == "kill":
            self.sim.kill(self.name)
        else:
            self.sim.freeze(self.name)

    def _do(self, action: Callable[..., None], *args: object) -> None:
        self.sim._when_running(self.name, self.machine, action, self.name, *args)
