"""An agent's or asker's connection to one relay, and the streams that it has through it."""

import itertools
import logging
from functools import partial

from peerfuse.agents.protocol.links.link import Body
from peerfuse.agents.transport.channel import Channel, LocalAddress, Owner, Party, asker_route
from peerfuse.agents.transport.dial import Dial, Passage, Traveller, way_to
from peerfuse.agents.transport.listen import Listener
from peerfuse.agents.transport.poller import NO_DESCRIPTORS, has_descriptors_to_spare
from peerfuse.agents.transport.proxy import Pipe
from peerfuse.agents.transport.relay_frames import NUMBERS, REASONS, FrameKind, RelayFrame, decode

log = logging.getLogger("peerfuse")
PINGS_PER_TIMEOUT = 10
PINGS_MISSED = 4  # and the relay is given up, in time for a link to move to another before its own time-out
LONGEST_PAUSE = 0.5  # before the relay is dialled again


class Tunnel:
    """It stays connected until it is closed. With an `owner`, it takes streams that others open, too."""

    def __init__(self, party: Party, name: str, owner: Owner | None) -> None:
        self.name, self.address = name, str(party.roster.relays[name].address)
        self._party, self._poller = party, party.poller
        self._inside = LocalAddress()
        self.listener = Listener(party, owner, self._inside, name) if owner else None

        self._streams: dict[int, Pipe] = {}
        self._numbers = itertools.count(1, 2)
        self._travellers: dict[int, Traveller] = {}  # of the streams that we opened
        self._waiting: list[tuple[str, Traveller]] = []  # for the relay to be reached

        self.dial: Dial | None = None
        self._unanswered = 0  # pings
        self.cause, self._closed = "", False
        self._redial()
        self._ping()

    def travel(self, agent: str, traveller: Traveller) -> None:
        """A `Way`, once it is given the agent."""
        if self.dial is None:
            self._poller.post(partial(traveller.failed, self.cause))
        elif not self.dial.is_open:
            self._waiting.append((agent, traveller))
        elif not has_descriptors_to_spare():
            self._poller.post(partial(traveller.failed, NO_DESCRIPTORS))
        else:
            number = next(self._numbers) % NUMBERS
            self._travellers[number] = traveller
            self._send(FrameKind.OPEN, number, agent.encode())
            passage = Passage(self._stream(number).await_zeromq(), partial(self._leave, number))
            self._poller.post(partial(traveller.arrived, [passage]))

    def close(self) -> None:
        self._closed = True
        self.give_up("it is no longer used")
        if self.listener:
            self.listener.close()

    def give_up(self, cause: str) -> None:
        """On the present connection to the relay, and all its streams."""
        if self.dial is None:
            return
        self.dial.close()
        was_working, cause = not self.cause, f"the relay can't be reached: {cause}"
        if cause != self.cause and not self._closed:
            log.warning("%s: %s", self.name, cause)
        self.dial, self.cause = None, cause

        for number in list(self._streams):
            self._forget(number, cause)
        waiting, self._waiting = self._waiting, []
        for _, traveller in waiting:
            self._poller.post(partial(traveller.failed, cause))
        if was_working:
            self._redial()
        else:
            self._poller.after(LONGEST_PAUSE, self._redial)

    def heard(self, channel: Channel, data: Body) -> None:
        self._unanswered = 0
        if not data:
            self._greet()
        elif frame := decode(data):
            self._take(frame)

    def lost(self, channel: Channel, cause: str) -> None:
        self.give_up(cause)

    def _redial(self) -> None:
        if not self._closed:
            keys = self._party.roster.relays[self.name].keys
            way, route = way_to(self.address, self._party), None if self.listener else asker_route()
            self.dial, self._unanswered = Dial(self._party, self, self.name, keys, way, route=route), 0

    def _greet(self) -> None:
        self._send(FrameKind.PING)
        waiting, self._waiting = self._waiting, []
        for agent, traveller in waiting:
            self.travel(agent, traveller)

    def _ping(self) -> None:
        """Pings are counted, not timed, so that a process that was itself held up doesn't blame the relay."""
        if self._closed:
            return
        every = self._party.roster.peer_timeout / PINGS_PER_TIMEOUT
        self._unanswered += 1
        if self.dial and self._unanswered > (PINGS_MISSED if self.dial.is_open else PINGS_PER_TIMEOUT):
            self.give_up("no answer")
        self._send(FrameKind.PING)
        self._poller.after(every, self._ping)

    def _take(self, frame: RelayFrame) -> None:
        kind, number, body = frame
        if kind == FrameKind.PING and self.cause:
            log.info("connected to the relay %s", self.name)
            self.cause = ""
        elif kind == FrameKind.DATA and number in self._streams:
            self._streams[number].write(body)
        elif kind == FrameKind.CLOSE:
            self._forget(number, REASONS.get(bytes(body)))
        elif kind == FrameKind.OPEN and number % 2 == 0 and number not in self._streams:
            if self.listener and has_descriptors_to_spare():
                self._stream(number).connect(self._inside)
            else:
                self._send(FrameKind.CLOSE, number)

    def _stream(self, number: int) -> Pipe:
        pipe = Pipe(self._poller, partial(self._send, FrameKind.DATA, number), partial(self._leave, number))
        self._streams[number] = pipe
        return pipe

    def _leave(self, number: int) -> None:
        if number in self._streams:
            self._send(FrameKind.CLOSE, number)
            self._forget(number, None)

    def _forget(self, number: int, cause: str | None) -> None:
        """Without a cause, it is left to ZeroMQ to find that the connection has closed, and say how."""
        if pipe := self._streams.pop(number, None):
            pipe.close()
        traveller = self._travellers.pop(number, None)
        if traveller and cause:
            self._poller.post(partial(traveller.failed, cause))

    def _send(self, kind: FrameKind, stream: int = 0, body: bytes = b"") -> None:
        if self.dial and self.dial.is_open:
            self.dial.send(RelayFrame(kind, stream, body).encode())
