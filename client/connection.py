"""An asker's connections to a running swarm. Any number of threads may ask at once; each borrows a line."""

import itertools
import threading
import time
from typing import Generic, NamedTuple

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.messages import Answer, Ask, Report
from peerfuse.agents.runtime.sockets import Sockets
from peerfuse.client.cancelling import Cancellation
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.fusion.runtime.job import Job, Options, Outcome, Question
from peerfuse.fusion.runtime.packing import open_parcel, parcel
from peerfuse.topology.summation import Schedule


class Route(NamedTuple):
    """How a job is put to the swarm."""

    via: str | None = None  # the agent to ask first
    only: bool = False  # and then nobody else
    schedule: Schedule = "once"
    masked: bool = False  # even if the swarm file doesn't say so


ANY_ROUTE = Route()


class Reply(NamedTuple, Generic[Outcome]):
    outcome: Outcome
    report: Report


class Connection:
    def __init__(self, roster: Roster, keys: KeyPair) -> None:
        if not roster.entry_points:
            raise InputError("no agent has an `address`, so none can be asked")
        self.roster, self._keys = roster, keys
        self._jobs, self._lock = itertools.count(1), threading.Lock()
        self._idle: list[tuple[Asker, Sockets]] = []
        self._busy: set[Sockets] = set()
        self._closed = False

    def ask(self, job: Job[Options, Outcome], options: Options, route: Route = ANY_ROUTE) -> Reply[Outcome]:
        """Raises the swarm's refusal as a PeerfuseError."""
        answer = self._exchange(job.name, options, route, self.roster.deadline)
        assert answer.outcome is not None and answer.report is not None
        return Reply(open_parcel(answer.outcome, job.outcome), answer.report)

    def ask_agent(self, question: Question[Options, Outcome], options: Options, route: Route = ANY_ROUTE) -> Outcome:
        """For what one agent answers by itself, and so at once."""
        answer = self._exchange(question.name, options, route, 2 * self.roster.peer_timeout + 1)
        assert answer.outcome is not None
        return open_parcel(answer.outcome, question.outcome)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for sockets in self._busy:
                sockets.wake()
            while self._idle:
                self._idle.pop()[1].close()

    def _exchange(self, kind: str, options: Options, route: Route, seconds: float) -> Answer:
        entry_points = self.roster.entry_points
        if route.via is not None and route.via not in entry_points:
            raise InputError(f"{route.via!r} is not an agent with an address; choose from {', '.join(entry_points)}")
        ask = Ask(next(self._jobs), kind, parcel(options), seconds, route.schedule, route.masked or self.roster.masked)

        asker, sockets = self._borrow()
        cancellation = Cancellation.current()
        try:
            cancellation.on_cancel = sockets.wake
            sockets.wait(0)  # a connection may have closed while the line was idle
            asker.ask(ask, time.monotonic(), route.via, route.only)
            while not self._closed:
                cancellation.check()
                asker.tick(time.monotonic()).carry_out(sockets)
                if asker.answer:
                    break
                sockets.wait(asker.due)
        finally:
            self._give_back(asker, sockets)

        if asker.answer is None:
            raise PeerfuseError("the swarm was closed while it was being asked")
        if asker.answer.problem:
            raise asker.answer.problem.error()
        return asker.answer

    def _borrow(self) -> tuple[Asker, Sockets]:
        with self._lock:
            if self._closed:
                raise PeerfuseError("the swarm is closed; ask inside its `with` block")
            if not self._idle:
                asker = Asker(self.roster, time.time_ns())
                self._idle.append((asker, Sockets(self._keys, self.roster, asker)))
            self._busy.add(self._idle[-1][1])
            return self._idle.pop()

    def _give_back(self, asker: Asker, sockets: Sockets) -> None:
        with self._lock:
            self._busy.discard(sockets)
            if asker.answer is None or self._closed:
                sockets.close()  # the agent sees this, and drops the job
            else:
                self._idle.append((asker, sockets))
