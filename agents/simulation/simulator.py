"""The same Node and Asker as in production, on virtual time. A run depends on its seed alone."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.messages import Answer, Ask
from peerfuse.agents.protocol.node import Node, is_asker
from peerfuse.experts.site import LoadedSite


class Simulator:
    """Connections keep frames in order, as TCP does. All other trouble comes from `Node.inject`, as in real swarms."""

    def __init__(self, roster: Roster, sites: Mapping[str, LoadedSite], secrets: Mapping[str, str], seed: int) -> None:
        self.roster, self._sites, self._secrets = roster, sites, secrets
        self.draws, self.now = random.Random(seed), 0.0
        self.nodes: dict[str, Node] = {}  # those that are running
        self.askers: dict[str, Asker] = {}
        self.frozen: dict[str, list[Callable[[], None]]] = {}  # with the events that wait for the thaw
        self.model_seconds: dict[str, float] = {}
        self.after_step: Callable[[], None] = lambda: None
        self.on_frame: Callable[[str, str, bytes], None] = lambda *_: None
        self.steps = 0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order, self._jobs = itertools.count(), itertools.count(1)
        self._wake_at: dict[str, float] = {}
        self._arrives_at: dict[tuple[str, str], float] = {}
        self._connected: dict[str, dict[str, None]] = {}

    def at(self, when: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (max(when, self.now), next(self._order), event))

    def run(self, seconds: float, until: Callable[[], Any] = lambda: False) -> None:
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
        self.nodes[name] = Node(self._sites[name], self.roster, self._secrets[name], draws, epoch, self.now, True)
        self.settle(name)

    def kill(self, name: str) -> None:
        del self.nodes[name]
        self.frozen.pop(name, None)
        self._wake_at.pop(name, None)
        for other in self._connected.pop(name, {}):
            self._travel(name, other, lambda machine: machine.closed(name, "connection closed", self.now))

    def freeze(self, name: str) -> None:
        self.frozen.setdefault(name, [])

    def thaw(self, name: str) -> None:
        for event in self.frozen.pop(name, []):
            event()
        self.settle(name)

    def submit(self, asker: str, kind: str, options: dict[str, Any], via: str | None = None, **how: Any) -> Asker:
        machine = self.askers.setdefault(f"{asker}#0", Asker(self.roster, 1))
        machine.ask(Ask(next(self._jobs), kind, options, self.roster.deadline, **how), self.now, via)
        self.settle(f"{asker}#0")
        return machine

    def ask(self, kind: str, options: dict[str, Any], via: str | None = None, **how: Any) -> Answer:
        machine = self.submit("asker", kind, options, via, **how)
        self.run(self.roster.deadline + 2, lambda: machine.answer)
        assert machine.answer is not None, "the job hung"
        return machine.answer

    def settle(self, name: str) -> None:
        """What a driver does after an event: tick, and carry out the effects."""
        if (machine := self._machine(name)) is None or name in self.frozen:
            return
        machine.tick(self.now)
        if isinstance(machine, Node):
            if machine.signal:
                action, machine.signal = self.kill if machine.signal == "kill" else self.freeze, None
                action(name)
                return
            while machine.calls.ready:
                took = self.draws.uniform(0.0005, 0.01) + self.model_seconds.get(name, 0)
                self.at(
                    self.now + took,
                    partial(self._happen, name, machine, partial(self._call, *machine.calls.ready.pop())),
                )
        frames, machine.frames = machine.frames, []
        for peer, frame in frames:
            if frame is not None:
                self._send(name, peer, frame)
        if (due := machine.due) < self._wake_at.get(name, math.inf):
            self._wake_at[name] = due
            self.at(max(due, self.now + 1e-6), partial(self._wake, name, due))

    def _wake(self, name: str, due: float) -> None:
        if self._wake_at.get(name) == due:
            del self._wake_at[name]
            self.settle(name)

    def _machine(self, name: str) -> Node | Asker | None:
        return self.askers.get(name) if is_asker(name) else self.nodes.get(name)

    def _call(self, ticket: int, call: Callable[[], Any], node: Node) -> None:
        try:
            value, failure = call(), None
        except Exception as error:
            value, failure = None, error
        node.done(ticket, value, failure, self.now)

    def _send(self, name: str, peer: str, frame: bytes) -> None:
        self.on_frame(name, peer, frame)
        if self._machine(peer) is None:
            self._travel(peer, name, lambda machine: machine.closed(peer, "connection refused", self.now))
            return
        self._connected.setdefault(name, {})[peer] = self._connected.setdefault(peer, {})[name] = None
        self._travel(name, peer, lambda machine: machine.receive(name, frame, self.now))

    def _travel(self, source: str, target: str, event: Callable[[Any], None]) -> None:
        when = max(self.now + 0.0002 + 0.002 * self.draws.random(), self._arrives_at.get((source, target), 0))
        self._arrives_at[source, target] = when
        self.at(when, partial(self._happen, target, self._machine(target), event))

    def _happen(self, name: str, machine: Node | Asker | None, event: Callable[[Any], None]) -> None:
        if machine is None or machine is not self._machine(name):
            return  # it was meant for a process that has died since
        if name in self.frozen:
            self.frozen[name].append(partial(self._happen, name, machine, event))
        else:
            event(machine)
            self.settle(name)
