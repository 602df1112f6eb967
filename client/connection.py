"""An asker's connections to a running swarm. Any number of threads may ask at once; each borrows a line."""

import itertools
import threading
import time
from typing import Any

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.messages import Ask
from peerfuse.agents.runtime.sockets import Sockets
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.topology.summation import Schedule


class Connection:
    def __init__(self, roster: Roster, keys: KeyPair) -> None:
        if not roster.entry_points:
            raise InputError("no agent has an `address`, so none can be asked")
        self.roster, self._keys = roster, keys
        self._jobs, self._lock = itertools.count(1), threading.Lock()
        self._idle: list[tuple[Asker, Sockets]] = []
        self._busy: set[Sockets] = set()
        self._closed = False

    def ask(
        self,
        kind: str,
        options: dict[str, Any],
        *,
        schedule: Schedule = "once",
        masked: bool = False,
        via: str | None = None,
        only: bool = False,
        seconds: float | None = None,
    ) -> dict[str, Any]:
        if via is not None and via not in self.roster.entry_points:
            raise InputError(
                f"{via!r} is not an agent with an address; choose from {', '.join(self.roster.entry_points)}"
            )
        ask = Ask(
            next(self._jobs), kind, options, seconds or self.roster.deadline, schedule, masked or self.roster.masked
        )
        asker, sockets = self._borrow()
        try:
            sockets.wait(0)  # a connection may have closed while the line was idle
            asker.ask(ask, time.monotonic(), via, only)
            while asker.answer is None and not self._closed:
                sockets.flush()
                sockets.wait(asker.due)
                asker.tick(time.monotonic())
        finally:
            self._give_back(asker, sockets)
        if asker.answer is None:
            raise PeerfuseError("the swarm was closed while it was being asked")
        if asker.answer.problem:
            raise asker.answer.problem.error()
        return asker.answer.result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for sockets in self._busy:
                sockets.post(lambda: None)
            while self._idle:
                self._idle.pop()[1].close()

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
