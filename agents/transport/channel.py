"""What dialled and accepted connections have in common. CURVE is always on, and a party is known by its key alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import zmq

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.link import MAX_FRAME, SMALL_BYTES, Body
from peerfuse.agents.runtime.poller import Poller, Socket

CLOSED = "connection closed"
NOBLOCK, MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
put: Any = zmq.backend.Socket.send  # without pyzmq's wrapper, which is too slow for the hot path


class Channel(Protocol):
    """A connection to one peer."""

    peer: str
    key: str  # that the peer has proved
    relay: str | None  # that it runs through

    def send(self, frame: bytes) -> None:
        """If the queue is full, the frame is lost."""


class Owner(Protocol):
    """Who is told what happens on a channel."""

    def heard(self, channel: Channel, frame: Body) -> None:
        """An empty frame says only that the channel is open."""

    def lost(self, channel: Channel, cause: str) -> None:
        """It has closed, or could not be opened."""


@dataclass
class Party:
    """This agent, asker or relay, as its connections need to know it."""

    keys: KeyPair
    roster: Roster
    proxy: str | None = field(default=None, repr=False)
    poller: Poller = field(default_factory=Poller)

    def secured(self, kind: int, reader: Callable[[Socket], None]) -> Socket:
        sock = self.poller.open(kind, reader)
        sock.curve_publickey, sock.curve_secretkey = self.keys.public.encode(), self.keys.secret.encode()
        sock.maxmsgsize = MAX_FRAME + 64  # CURVE adds to each frame
        # Longer than our own patience, so that a failed handshake is not that of a frozen peer.
        sock.handshake_ivl = min(int(1000 * self.roster.peer_timeout) + 2000, 1 << 30)
        sock.sndhwm, sock.rcvhwm = 4096, 256
        return sock


def contents(frame: zmq.Frame) -> Body:
    """A chunk is not copied: it soon will be, when its message is put together."""
    return frame.bytes if len(frame) <= SMALL_BYTES else frame.buffer
