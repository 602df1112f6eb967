"""ZeroMQ can only dial an address. To send its bytes through a proxy or a relay, it is given a local one."""

import contextlib
import os
import socket
from collections.abc import Callable

from peerfuse.agents.runtime.addresses import LocalAddress
from peerfuse.agents.runtime.poller import Action, Poller

READ_BYTES = 64 << 10
MAX_UNWRITTEN = 64 << 20  # twice the largest window of a link


class Pipe:
    """A stream socket that never blocks the loop. `ended` is called once, unless `close` comes first."""

    def __init__(self, poller: Poller, received: Callable[[bytes], None], ended: Action) -> None:
        self._poller, self._received, self._ended = poller, received, ended
        self._sock: socket.socket | None = None
        self._door: socket.socket | None = None  # while it waits for ZeroMQ to connect
        self._unwritten = bytearray()
        self._closed = False

    def attach(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._sock = sock
        self._flush()

    def connect(self, address: LocalAddress) -> None:
        sock = socket.socket(socket.AF_UNIX)
        self.attach(sock)
        if sock.connect_ex(address.path):
            self._end()

    def await_zeromq(self) -> str:
        """Returns the endpoint for it to dial."""
        address, self._door = LocalAddress(), socket.socket(socket.AF_UNIX)
        self._door.bind(address.path)
        self._door.listen()
        self._door.setblocking(False)
        self._poller.watch(self._door, self._let_in)
        return address.endpoint

    def write(self, data: bytes | memoryview) -> None:
        if not self._closed:
            self._unwritten += data
            self._flush()

    def close(self) -> None:
        self._closed = True
        self._shut_door()
        if self._sock:
            self._poller.drop(self._sock)
            self._sock = None

    def _let_in(self) -> None:
        assert self._door is not None
        try:
            sock, _ = self._door.accept()
        except BlockingIOError:
            return
        except OSError:
            self._end()
            return
        self._shut_door()
        self.attach(sock)

    def _shut_door(self) -> None:
        if self._door:
            if isinstance(path := self._door.getsockname(), str):  # a file, where there are no abstract names
                os.unlink(path)
            self._poller.drop(self._door)
            self._door = None

    def _flush(self) -> None:
        if self._sock is None:
            return
        if self._unwritten:
            with contextlib.suppress(OSError):  # full; or broken, which the next read finds
                del self._unwritten[: self._sock.send(self._unwritten)]
        self._poller.watch(self._sock, self._ready, for_writing=bool(self._unwritten))
        if len(self._unwritten) > MAX_UNWRITTEN:
            self._end()

    def _ready(self) -> None:
        if self._unwritten:
            self._flush()
        if self._sock is None:
            return
        try:
            data = self._sock.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._received(data)
        else:
            self._end()

    def _end(self) -> None:
        self.close()
        self._ended()
