"""One thread's sockets and timers, and waiting for any of them."""

import contextlib
import heapq
import itertools
import queue
import select
import socket
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import zmq

from peerfuse.errors import PeerfuseError

Socket = zmq.Socket[bytes]
Action = Callable[[], None]
NO_DESCRIPTORS = "this process has too many open files; close some, or raise `ulimit -n`"
SPARE_DESCRIPTORS = 16
BURST = 64  # frames read from one socket before the others get a turn
LONGEST_WAIT = 60.0
# pyzmq's enums, and the Python wrappers round its methods, are too slow for the hot path.
EVENTS, POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_get: Any = zmq.backend.Socket.get


class Poller:
    def __init__(self) -> None:
        if not has_descriptors_to_spare():
            raise PeerfuseError(NO_DESCRIPTORS)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 8192)
        self._context.setsockopt(zmq.LINGER, 0)
        self._poll = select.poll()

        self._by_descriptor: dict[int, Socket] = {}
        self._readers: dict[Socket, Action] = {}
        self._plain: dict[int, Action] = {}  # what to do when a descriptor that is not ZeroMQ's is ready
        self.stirred: set[Socket] = set()  # ZeroMQ's descriptor only signals a change, which a send may swallow

        self._numbers = itertools.count()
        self._timers: list[tuple[float, int, Action]] = []
        self._posted: queue.SimpleQueue[Action] = queue.SimpleQueue()
        self._alarm, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._is_woken = False
        self.watch(self._alarm, self._hear_alarm)

    def open(self, kind: int, reader: Callable[[Socket], None]) -> Socket:
        sock = self._context.socket(kind)
        self._readers[sock] = partial(reader, sock)
        self._by_descriptor[sock.fileno()] = sock
        self._poll.register(sock, select.POLLIN)
        self.stirred.add(sock)
        return sock

    def monitor(self, sock: Socket, events: int, reader: Callable[[Socket], None]) -> Socket:
        address = f"inproc://monitor-{next(self._numbers)}"
        sock.monitor(address, events)
        monitor = self.open(zmq.PAIR, reader)
        monitor.rcvhwm = 0  # a full queue would block ZeroMQ's I/O thread
        monitor.connect(address)
        return monitor

    def discard(self, sock: Socket, monitor: Socket) -> None:
        sock.disable_monitor()
        for each in (monitor, sock):
            self._poll.unregister(each)
            del self._readers[each], self._by_descriptor[each.fileno()]
            each.close()

    def watch(self, plain: socket.socket, ready: Action, for_writing: bool = False) -> None:
        self._plain[plain.fileno()] = ready
        self._poll.register(plain, select.POLLIN | (select.POLLOUT if for_writing else 0))

    def drop(self, plain: socket.socket) -> None:
        if self._plain.pop(plain.fileno(), None):
            self._poll.unregister(plain)
        plain.close()

    def after(self, seconds: float, action: Action) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._numbers), action))

    def post(self, action: Action) -> None:
        """From any thread: have `wait` do this."""
        self._posted.put(action)
        self.wake()

    def wake(self) -> None:
        """From any thread: have `wait` return."""
        if self._is_woken:  # each send would give up the GIL, and among many threads it is long in coming back
            return
        self._is_woken = True
        with contextlib.suppress(OSError):  # full means awake already; closed means nobody is waiting
            self._waker.send(b"!")

    def wait(self, until: float) -> None:
        """Handle whatever has arrived, waiting for something at most until the monotonic time given."""
        timers = self._timers
        if self.stirred and self._read((), BURST):
            timeout = 0.0
        else:
            timeout = (min(until, timers[0][0]) if timers else until) - time.monotonic()
        if timeout > 0:  # what ends a sleep is usually one frame, and looking for a second would hold it up
            self._read(self._poll.poll(1000 * min(timeout, LONGEST_WAIT)), 1)
        else:
            self._read(self._poll.poll(0), BURST)

        self._is_woken = False
        while not self._posted.empty():
            self._posted.get()()
        while timers and timers[0][0] <= time.monotonic():
            heapq.heappop(timers)[2]()

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._alarm.close()
        self._waker.close()

    def _read(self, ready: Iterable[tuple[int, int]], most: int) -> bool:
        """So many frames from each socket. One that may have more is looked at again before the next sleep."""
        stirred, self.stirred, found = self.stirred, set(), False
        for descriptor, _ in ready:
            if descriptor in self._by_descriptor:
                stirred.add(self._by_descriptor[descriptor])
            elif descriptor in self._plain:
                self._plain[descriptor]()
        for sock in stirred:
            for _ in range(most):
                if sock not in self._readers or not _get(sock, EVENTS) & POLLIN:
                    break
                self._readers[sock]()
                found = True
            else:
                self.stirred.add(sock)
        return found

    def _hear_alarm(self) -> None:
        self._alarm.recv(4096)


def has_descriptors_to_spare() -> bool:
    """libzmq aborts the whole process if it can't get one."""
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(SPARE_DESCRIPTORS):
                opened.enter_context(socket.socket())
    except OSError:
        return False
    return True
