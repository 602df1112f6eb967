"""Opening a connection through a proxy, which looks the name up. No message has its URL, which may hold a password."""

import base64
import contextlib
import os
import socket
import urllib.request
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

from peerfuse.agents.transport.channel import LocalAddress
from peerfuse.agents.transport.poller import Action, Poller


class ProxyFailure(Exception):
    pass


class _Head(HTTPResponse):
    """Reads no further than the head. A ZeroMQ server speaks first, so its greeting may come in the same packet."""

    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp.close()
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]


def is_exempt(host: str, port: int) -> bool:
    """Whether NO_PROXY names the host."""
    return bool(urllib.request.proxy_bypass_environment(f"{host}:{port}"))  # type: ignore[attr-defined]


def connect_through(url: str, host: str, port: int, seconds: float) -> socket.socket:
    """It blocks, and raises ProxyFailure with the cause."""
    from python_socks import ProxyError, ProxyTimeoutError
    from python_socks.sync import Proxy

    try:
        if urlsplit(url).scheme == "http":
            return _by_http(url, host, port, seconds)
        far: socket.socket = Proxy.from_url(url, rdns=True).connect(host, port, timeout=seconds)
        return far
    except (ProxyError, HTTPException) as error:
        raise ProxyFailure(f"the proxy gave no connection to it: {str(error)[:100]}") from None
    except (ProxyTimeoutError, TimeoutError):
        raise ProxyFailure(f"no answer from the proxy, or through it, for {seconds:g} s") from None
    except (OSError, ValueError):
        raise ProxyFailure("the proxy can't be reached") from None


def _by_http(url: str, host: str, port: int, seconds: float) -> socket.socket:
    """By hand: python-socks takes whatever one read brings for the head, and `http.client` may speak HTTP/1.0."""
    proxy = urlsplit(url)
    target = f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(credentials.encode()).decode()}")

    with contextlib.ExitStack() as on_failure:
        far = on_failure.enter_context(socket.create_connection((proxy.hostname, proxy.port or 0), seconds))
        far.sendall("\r\n".join([*lines, "", ""]).encode())
        with _Head(far, method="CONNECT") as head:
            head.begin()
        if not 200 <= head.status < 300:
            raise HTTPException(f"{head.status} {head.reason}")
        on_failure.pop_all()
    return far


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
