"""The one place that makes ZeroMQ sockets. CURVE is always on, and a sender is known by its key alone.

We dial with a DEALER pinned to the peer's key, one connection for each socket: when it fails we close it, and the
next frame looks the name up again and makes a new one. Peers dial our ROUTER. Frames go back the way that the
peer was last heard, so a link works both ways whichever end opened it.
"""

import contextlib
import itertools
import queue
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import zmq
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import split_address
from peerfuse.agents.protocol.link import MAX_FRAME, SMALL_BYTES, Body
from peerfuse.agents.runtime.addresses import endpoint, is_number, resolve
from peerfuse.errors import InputError, PeerfuseError

Socket = zmq.Socket[bytes]
FAILURES: dict[int, str] = {
    zmq.EVENT_CONNECT_RETRIED: "connection refused",
    zmq.EVENT_DISCONNECTED: "connection closed",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "wrong key: it doesn't list ours",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed: most likely a wrong key is listed for it",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed: a wrong key is listed for it, or it is not an agent",
}
NO_DESCRIPTORS = "this process has too many open files; close some, or raise `ulimit -n`"
SPARE_DESCRIPTORS = 16
FRAMES_KEPT = 4  # while a name is looked up
BURST = 64  # frames read from one socket before the others get a turn
# pyzmq's enums, and the Python wrappers round its methods, are too slow for the hot path.
EVENTS, POLLIN, NOBLOCK, MORE = zmq.EVENTS, int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_get: Any = zmq.backend.Socket.get
_put: Any = zmq.backend.Socket.send


class Machine(Protocol):
    def receive(self, peer: str, frame: Body, now: float) -> None: ...

    def closed(self, peer: str, cause: str, now: float) -> None: ...


@dataclass
class Dialled:
    dealer: Socket
    monitor: Socket


class Sockets:
    def __init__(self, keys: KeyPair, roster: Roster, machine: Machine, listen: str | None = None) -> None:
        if not _descriptors_to_spare():
            raise PeerfuseError(NO_DESCRIPTORS)
        self._keys, self._machine = keys, machine
        self.adopt(roster)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 8192)
        self._context.setsockopt(zmq.LINGER, 0)
        self._poll = select.poll()
        self._by_descriptor: dict[int, Socket] = {}
        self._readers: dict[Socket, Callable[[], None]] = {}
        self._stirred: set[Socket] = set()  # ZeroMQ's descriptor only signals a change, which a send may swallow
        self._dialled: dict[str, Dialled] = {}
        self._routes: dict[str, bytes] = {}  # peers last heard through the ROUTER
        self._looking_up: dict[str, deque[bytes]] = {}  # with the last frames, to send once the address is known
        self._posted: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._names = itertools.count()
        self._recheck_at = float("inf")
        self._alarm, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._poll.register(self._alarm, select.POLLIN)
        self._router: Socket | None = None
        if listen:
            try:
                self._listen(listen)
            except BaseException:
                self.close()
                raise

    def adopt(self, roster: Roster) -> None:
        self._roster = roster
        self._owners = roster.agent_by_key | {key: f"{name}#" for key, name in roster.asker_by_key.items()}

    def post(self, call: Callable[[], None]) -> None:
        """From any thread: have `wait` make this call."""
        self._posted.put(call)
        self.wake()

    def wake(self) -> None:
        """From any thread: have `wait` return."""
        with contextlib.suppress(OSError):  # full means awake already; closed means nobody is waiting
            self._waker.send(b"!")

    def wait(self, until: float) -> None:
        """Hand the machine whatever has arrived, waiting for something at most until the monotonic time given."""
        timeout = 0 if self._stirred and self._read(()) else min(until, self._recheck_at) - time.monotonic()
        self._read(self._poll.poll(1000 * min(timeout, 60) if timeout > 0 else 0))
        while not self._posted.empty():
            self._posted.get()()
        if time.monotonic() >= self._recheck_at:
            self._recheck_at = float("inf")
            for peer in list(self._routes):
                self.send(peer, b"")

    def _read(self, ready: Iterable[tuple[int, int]]) -> bool:
        stirred, self._stirred, found = self._stirred, set(), False
        for descriptor, _ in ready:
            if descriptor in self._by_descriptor:
                stirred.add(self._by_descriptor[descriptor])
            else:
                self._alarm.recv(4096)
        for sock in stirred:
            for _ in range(BURST):
                if sock not in self._readers or not _get(sock, EVENTS) & POLLIN:
                    break
                self._readers[sock]()
                found = True
            else:
                self._stirred.add(sock)
        return found

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._alarm.close()
        self._waker.close()

    def _socket(self, kind: int, reader: Callable[[Socket], None]) -> Socket:
        sock = self._context.socket(kind)
        self._readers[sock] = partial(reader, sock)
        self._by_descriptor[sock.fileno()] = sock
        self._poll.register(sock, select.POLLIN)
        self._stirred.add(sock)
        return sock

    def _secured(self, kind: int, reader: Callable[[Socket], None], host: str) -> Socket:
        sock = self._socket(kind, reader)
        sock.curve_publickey, sock.curve_secretkey = self._keys.public.encode(), self._keys.secret.encode()
        sock.maxmsgsize, sock.ipv6 = MAX_FRAME + 64, ":" in host  # CURVE adds to each frame
        # Longer than our own patience, so that a failed handshake points to a key and not to a frozen peer.
        sock.handshake_ivl = min(int(1000 * self._roster.peer_timeout) + 2000, 1 << 30)
        sock.sndhwm, sock.rcvhwm = 4096, 256
        return sock

    def _watch(self, sock: Socket, events: int, reader: Callable[[Socket], None]) -> Socket:
        address = f"inproc://monitor-{next(self._names)}"
        sock.monitor(address, events)
        monitor = self._socket(zmq.PAIR, reader)
        monitor.rcvhwm = 0  # a full queue would block ZeroMQ's I/O thread
        monitor.connect(address)
        return monitor

    def _discard(self, sock: Socket) -> None:
        self._poll.unregister(sock)
        del self._readers[sock], self._by_descriptor[sock.fileno()]
        sock.close()

    def _listen(self, address: str) -> None:
        host, port = split_address(address)
        self._socket(zmq.REP, self._authenticate).bind("inproc://zeromq.zap.01")
        try:
            host = "0.0.0.0" if host == "*" else resolve(host)
            router = self._router = self._secured(zmq.ROUTER, self._read_router, host)
            router.curve_server, router.router_mandatory = True, True
            router.zap_domain, router.zap_enforce_domain = b"peerfuse", True
            self._watch(router, zmq.EVENT_DISCONNECTED, self._someone_left)
            router.bind(endpoint(host, port))
        except (zmq.ZMQError, OSError) as error:
            cause = "the port is in use" if error.errno == zmq.EADDRINUSE else error.strerror
            raise InputError(f"can't listen on {address}: {cause}; choose another `address` or `listen`") from None

    def _authenticate(self, zap: Socket) -> None:
        """ZeroMQ asks whether to admit a key. The user id that we give comes back with every frame."""
        version, request, *_, mechanism, credentials = zap.recv_multipart()
        key = z85.encode(credentials) if mechanism == b"CURVE" else b""
        verdict = [b"200", b"OK", key] if key.decode() in self._owners else [b"400", b"unlisted key", b""]
        zap.send_multipart([version, request, *verdict, b""])

    def _read_router(self, router: Socket) -> None:
        route, frame = router.recv(), router.recv(copy=False)
        owner = self._owners.get(str(frame.get("User-Id")))  # checked for every frame: a key may have been revoked
        if frame.more:
            router.recv_multipart()
        elif owner and len(frame):
            peer = owner + route.hex() if owner.endswith("#") else owner
            self._routes[peer] = route
            self._machine.receive(peer, _contents(frame), time.monotonic())

    def _someone_left(self, monitor: Socket) -> None:
        """The event doesn't say who. An empty frame to each, once ZeroMQ has tidied up, finds out."""
        monitor.recv_multipart()
        self._recheck_at = min(self._recheck_at, time.monotonic() + 0.02)

    def _read_dealer(self, peer: str, dealer: Socket) -> None:
        frame = dealer.recv(copy=False)
        if len(frame):
            self._routes.pop(peer, None)
            self._machine.receive(peer, _contents(frame), time.monotonic())

    def _dial_failed(self, peer: str, monitor: Socket) -> None:
        event = parse_monitor_message(monitor.recv_multipart())["event"]
        self._close_dealer(peer)
        if peer not in self._routes:
            self._machine.closed(peer, FAILURES[event], time.monotonic())

    def send(self, peer: str, frame: bytes) -> None:
        try:
            if self._router and (route := self._routes.get(peer)):
                self._stirred.add(self._router)
                _put(self._router, route, MORE)
                _put(self._router, frame, NOBLOCK)
            elif dialled := self._dialled.get(peer):
                self._stirred.add(dialled.dealer)
                _put(dialled.dealer, frame, NOBLOCK)
            elif peer in self._roster.agents and (address := self._roster.agents[peer].address):
                self._look_up(peer, address, frame)
        except zmq.Again:
            pass  # the queue is full; the link sends it again when the peer reports the gap
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            del self._routes[peer]
            self.post(lambda: self._machine.closed(peer, "connection closed", time.monotonic()))

    def _look_up(self, peer: str, address: str, frame: bytes) -> None:
        """Off the loop, and never in ZeroMQ, where one slow lookup stalls every socket."""
        host, port = split_address(address)
        under_way = peer in self._looking_up
        self._looking_up.setdefault(peer, deque(maxlen=FRAMES_KEPT)).append(frame)

        def look() -> None:
            try:
                found = resolve(host)
            except (OSError, UnicodeError):
                found = None
            self.post(partial(self._dial, peer, found, port, host))

        if under_way:
            return
        if is_number(host):  # posted, so that the machine hears of a failure before it is next due
            self.post(partial(self._dial, peer, host, port, host))
        else:
            threading.Thread(target=look, daemon=True).start()

    def _dial(self, peer: str, ip: str | None, port: int, host: str) -> None:
        frames = self._looking_up.pop(peer, None)
        if not frames or peer not in self._roster.agents or peer in self._routes:
            return
        if ip is None:
            self._machine.closed(peer, f"name lookup failed for {host}", time.monotonic())
            return
        if not _descriptors_to_spare():
            self._machine.closed(peer, NO_DESCRIPTORS, time.monotonic())
            return
        dealer = self._secured(zmq.DEALER, partial(self._read_dealer, peer), ip)
        dealer.curve_serverkey, dealer.reconnect_ivl = self._roster.agents[peer].key.encode(), 60_000
        self._dialled[peer] = Dialled(dealer, self._watch(dealer, sum(FAILURES), partial(self._dial_failed, peer)))
        dealer.connect(endpoint(ip, port))
        for frame in frames:
            self.send(peer, frame)

    def _close_dealer(self, peer: str) -> None:
        if dialled := self._dialled.pop(peer, None):
            dialled.dealer.disable_monitor()
            self._discard(dialled.monitor)
            self._discard(dialled.dealer)

    def hang_up(self, peer: str) -> None:
        self._routes.pop(peer, None)
        self._close_dealer(peer)
        if peer in self._looking_up:
            self._looking_up[peer].clear()


def _contents(frame: zmq.Frame) -> Body:
    """A chunk is not copied: it soon will be, when its message is put together."""
    return frame.bytes if len(frame) <= SMALL_BYTES else frame.buffer


def _descriptors_to_spare() -> bool:
    """libzmq aborts the whole process if it can't get one."""
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(SPARE_DESCRIPTORS):
                opened.enter_context(socket.socket())
    except OSError:
        return False
    return True
