"""What dialled and accepted connections have in common. CURVE is always on, and a party is known by its key alone."""

import errno
import ipaddress
import secrets
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import zmq

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import split_address
from peerfuse.agents.protocol.links.link import MAX_FRAME, SMALL_BYTES, Body
from peerfuse.agents.transport.poller import Poller, Socket
from peerfuse.errors import InputError

CLOSED = "connection closed"
ASKER_MARK = b"a"
NOBLOCK, MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
WORTH_NO_COPY = 512 << 10  # bytes. For fewer, keeping a frame alive until ZeroMQ has sent it costs more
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


def asker_route() -> bytes:
    """What an asker's connection goes by. Those that ZeroMQ makes up, as for agents, start with a zero."""
    return ASKER_MARK + secrets.token_bytes(12)


def contents(frame: zmq.Frame) -> Body:
    """A chunk is not copied: it soon will be, when its message is put together."""
    return frame.bytes if len(frame) <= SMALL_BYTES else frame.buffer


BACKLOG = 1024


def resolve(host: str) -> list[str]:
    """IPv4 first."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    found.sort(key=lambda entry: entry[0] != socket.AF_INET)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def endpoint(ip: str, port: int) -> str:
    return f"tcp://[{ip}]:{port}" if ":" in ip else f"tcp://{ip}:{port}"


def listening(address: str, setting: str) -> socket.socket:
    """The host `*` is every interface, by IPv4 and IPv6 alike."""
    host, port = split_address(address)
    try:
        both = host in ("*", "::") and socket.has_dualstack_ipv6()
        ip = "::" if both else "0.0.0.0" if host == "*" else resolve(host)[0]
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        return socket.create_server((ip, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"can't listen on {address}: {cause}; choose another {setting}") from None


class LocalAddress:
    """Of a Unix socket, by which this process passes bytes to and from its own ZeroMQ sockets."""

    def __init__(self) -> None:
        name = f"peerfuse-{secrets.token_hex(12)}"
        self.path = f"\0{name}" if sys.platform == "linux" else f"{tempfile.gettempdir()}/{name}"
        self.endpoint = "ipc://" + self.path.replace("\0", "@")
