"""A relay's whole work, with no sockets and no clock: it joins one party's stream to another's, and passes bytes on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from peerfuse.agents.protocol.links.asker_links import is_asker
from peerfuse.agents.transport.relay_frames import ABSENT, NUMBERS, TOO_MANY, FrameKind, RelayFrame, decode

MAX_OPENED = 256  # streams, by one connection
MAX_STREAMS = 2048  # on one connection
MAX_CALLERS = 4096
LONGEST_NAME = 256  # in bytes


class Connection(Protocol):
    peer: str

    def send(self, frame: bytes) -> None: ...


class StreamEnd(NamedTuple):
    caller: "Caller"
    number: int


@dataclass(eq=False)
class Caller:
    connection: Connection
    heard_at: float
    streams: dict[int, StreamEnd] = field(default_factory=dict)  # the other end of each, by its number here
    opened: int = 0  # of those, by this caller
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(2, 2))

    def send(self, kind: FrameKind, stream: int = 0, body: bytes | memoryview = b"") -> None:
        self.connection.send(RelayFrame(kind, stream, body).encode())


class Switchboard:
    def __init__(self) -> None:
        self.callers: dict[Connection, Caller] = {}
        self.agents: dict[str, Caller] = {}  # those that streams can be opened to
        self.carried = 0  # bytes

    def receive(self, connection: Connection, data: bytes | memoryview, now: float) -> None:
        frame, caller = decode(data), self.callers.get(connection)
        if frame is None or (caller is None and len(self.callers) >= MAX_CALLERS):
            return
        if caller is None:
            caller = self.callers[connection] = Caller(connection, now)
            self.agents.pop(connection.peer, None)  # as at its peers, the later of two processes is the site
        caller.heard_at = now

        kind, number, body = frame
        if kind == FrameKind.PING:
            if not is_asker(connection.peer):
                self.agents.setdefault(connection.peer, caller)
            caller.send(FrameKind.PING)
        elif kind == FrameKind.OPEN:
            self._open(caller, number, bytes(body[:LONGEST_NAME]).decode(errors="replace"))
        elif number in caller.streams:
            other, its_number = caller.streams[number]
            if kind == FrameKind.DATA:
                other.send(FrameKind.DATA, its_number, body)
                self.carried += len(body)
            else:
                self._close(caller, number)

    def forget(self, connection: Connection) -> None:
        if (caller := self.callers.pop(connection, None)) is None:
            return
        if self.agents.get(connection.peer) is caller:
            del self.agents[connection.peer]
        for number in list(caller.streams):
            self._close(caller, number)
            caller.send(FrameKind.CLOSE, number)  # it may only have been slow

    def forget_silent(self, since: float) -> None:
        for caller in list(self.callers.values()):
            if caller.heard_at < since:
                self.forget(caller.connection)

    def _open(self, caller: Caller, number: int, name: str) -> None:
        if number % 2 == 0 or number in caller.streams:
            return
        agent = self.agents.get(name)
        if agent is None or agent is caller:
            caller.send(FrameKind.CLOSE, number, ABSENT)
            return
        if caller.opened >= MAX_OPENED or max(len(agent.streams), len(caller.streams)) >= MAX_STREAMS:
            caller.send(FrameKind.CLOSE, number, TOO_MANY)
            return

        its_number = next(free % NUMBERS for free in agent.numbers if free % NUMBERS not in agent.streams)
        caller.streams[number], agent.streams[its_number] = StreamEnd(agent, its_number), StreamEnd(caller, number)
        caller.opened += 1
        agent.send(FrameKind.OPEN, its_number)

    def _close(self, caller: Caller, number: int) -> None:
        """Tells the other end."""
        other, its_number = caller.streams.pop(number)
        del other.streams[its_number]
        (caller if number % 2 else other).opened -= 1
        other.send(FrameKind.CLOSE, its_number)
