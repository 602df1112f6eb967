"""One connection that we open: a DEALER pinned to the peer's key. It is never reopened; the next is a new Dial."""

import socket
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import zmq
from zmq.utils.monitor import parse_monitor_message

from peerfuse.agents.config.settings import split_address
from peerfuse.agents.transport.channel import (
    CLOSED,
    NOBLOCK,
    WORTH_NO_COPY,
    Owner,
    Party,
    contents,
    endpoint,
    is_number,
    put,
    resolve,
)
from peerfuse.agents.transport.poller import NO_DESCRIPTORS, Action, Poller, Socket, has_descriptors_to_spare
from peerfuse.agents.transport.proxy import Pipe, ProxyFailure, connect_through, is_exempt


class Passage(NamedTuple):
    """What ZeroMQ is to dial, for one connection."""

    endpoint: str
    close: Action = lambda: None


class Traveller(Protocol):
    def arrived(self, passages: list[Passage]) -> None:
        """To be tried in turn."""

    def failed(self, cause: str) -> None:
        """It may come after `arrived`."""


Way = Callable[[Traveller], None]  # it answers later, from the loop


def way_to(address: str, party: Party) -> Way:
    host, port = split_address(address)
    if party.proxy and not is_exempt(host, port):
        return partial(_through_proxy, party.poller, party.proxy, host, port, party.roster.peer_timeout / 2)
    return partial(_straight, party.poller, host, port)


def _straight(poller: Poller, host: str, port: int, traveller: Traveller) -> None:
    """A name is looked up off the loop, and never by ZeroMQ, where one slow lookup stalls every socket."""

    def look_up() -> None:
        try:
            ips = [host] if is_number(host) else resolve(host)
        except (OSError, UnicodeError):
            poller.post(partial(traveller.failed, f"name lookup failed for {host}"))
        else:
            poller.post(partial(traveller.arrived, [Passage(endpoint(ip, port)) for ip in ips]))

    if is_number(host):
        look_up()
    else:
        threading.Thread(target=look_up, daemon=True).start()


def _through_proxy(poller: Poller, url: str, host: str, port: int, seconds: float, traveller: Traveller) -> None:
    def connect() -> None:
        try:
            far = connect_through(url, host, port, seconds)
        except ProxyFailure as failure:
            poller.post(partial(traveller.failed, str(failure)))
        else:
            poller.post(lambda: traveller.arrived([_spliced(poller, far)]))

    threading.Thread(target=connect, daemon=True).start()


def _spliced(poller: Poller, sock: socket.socket) -> Passage:
    def close() -> None:
        near.close()
        far.close()

    near: Pipe = Pipe(poller, lambda data: far.write(data), close)
    far: Pipe = Pipe(poller, near.write, close)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    far.attach(sock)
    return Passage(near.await_zeromq(), close)


REFUSED = "connection refused"
# A server that lacks the key that we pin just closes the connection, as a forwarder with nothing behind it does.
CUT_SHORT = "it closed the connection in the handshake: it is starting or down, or we list a wrong key for it"
FAILURES: dict[int, str] = {
    zmq.EVENT_CONNECT_RETRIED: REFUSED,
    zmq.EVENT_DISCONNECTED: CUT_SHORT,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: CUT_SHORT,
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "wrong key: it doesn't list ours",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed: it is not an agent, or we list a wrong key for it",
}
EVENTS = sum(FAILURES) | zmq.EVENT_HANDSHAKE_SUCCEEDED
MILLISECONDS_FOR_AN_ADDRESS = 700  # if the host has another
NEVER = 60_000


class Dial:
    """Tries each key listed for the peer, at each passage that the way gives, until a handshake succeeds."""

    def __init__(
        self,
        party: Party,
        owner: Owner,
        peer: str,
        keys: tuple[str, ...],
        way: Way,
        relay: str | None = None,
        route: bytes | None = None,
    ) -> None:
        """`route` is what the peer is to know this connection by. ZeroMQ makes one up if there is none."""
        self.peer, self.relay = peer, relay
        self.key, *self._keys_left = keys
        self.is_open = False
        self._party, self._poller, self._owner, self._way, self._route = party, party.poller, owner, way, route
        self._passages: deque[Passage] = deque()  # the first is in use
        self._sockets: tuple[Socket, Socket] | None = None  # the DEALER and its monitor
        self._cause, self._closed = REFUSED, False
        way(self)

    def send(self, frame: bytes) -> None:
        if self._sockets:
            dealer = self._sockets[0]
            self._poller.stirred.add(dealer)
            try:  # noqa: SIM105  (`suppress` is too slow for the hot path)
                put(dealer, frame, NOBLOCK, len(frame) < WORTH_NO_COPY)
            except zmq.Again:
                pass

    def close(self) -> None:
        self._closed, self.is_open = True, False
        while self._passages:
            self._leave_passage()

    def arrived(self, passages: list[Passage]) -> None:
        self._passages.extend(passages)
        if self._closed:
            self.close()
        else:
            self._connect()

    def failed(self, cause: str) -> None:
        if not self._closed:
            self.close()
            self._owner.lost(self, cause)

    def _connect(self) -> None:
        if not has_descriptors_to_spare():
            self.failed(NO_DESCRIPTORS)
            return
        endpoint = self._passages[0].endpoint
        dealer = self._party.secured(zmq.DEALER, self._read)
        dealer.curve_serverkey, dealer.reconnect_ivl, dealer.ipv6 = self.key.encode(), NEVER, "[" in endpoint
        if self._route:
            dealer.routing_id = self._route
        if len(self._passages) > 1:
            dealer.connect_timeout = MILLISECONDS_FOR_AN_ADDRESS
        self._sockets = dealer, self._poller.monitor(dealer, EVENTS, self._happened)
        dealer.connect(endpoint)

    def _read(self, dealer: Socket) -> None:
        self.is_open = True
        self._owner.heard(self, contents(dealer.recv(copy=False)))

    def _happened(self, monitor: Socket) -> None:
        event = parse_monitor_message(monitor.recv_multipart())["event"]
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.is_open = True
            self.send(b"")  # so that the peer knows of this channel, even if we use another
            self._owner.heard(self, b"")
        elif self.is_open:
            self.failed(CLOSED)
        else:
            self._try_next(FAILURES[event])

    def _try_next(self, cause: str) -> None:
        if self._cause in (REFUSED, CUT_SHORT) and cause != REFUSED:  # keep the one that says most
            self._cause = cause
        self._leave_passage()
        if self._passages:
            self._connect()
        elif self._keys_left and self._cause != REFUSED:
            self.key = self._keys_left.pop(0)
            self._way(self)
        else:
            self.failed(self._cause)

    def _leave_passage(self) -> None:
        if self._sockets:
            self._poller.discard(*self._sockets)
            self._sockets = None
        self._passages.popleft().close()
