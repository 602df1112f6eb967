"""Opening a connection through a proxy, which looks the name up. No message has its URL, which may hold a password."""

import base64
import socket
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit


class ProxyFailure(Exception):
    pass


class _Head(HTTPResponse):
    """Reads no further than the head. A ZeroMQ server speaks first, so its greeting may come in the same packet."""

    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp.close()
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]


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
    """Not by python-socks, which takes whatever one read brings for the head."""
    proxy, headers = urlsplit(url), {}
    if proxy.username:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"

    connection = HTTPConnection(str(proxy.hostname), proxy.port, seconds)
    connection.response_class = _Head
    connection.set_tunnel(f"[{host}]" if ":" in host else host, port, headers)
    try:
        connection.connect()
    except (OSError, HTTPException) as error:
        connection.close()
        if type(error) is OSError and error.errno is None:  # how http.client reports a refusal
            raise HTTPException(str(error).removeprefix("Tunnel connection failed: ")) from None
        raise
    far: socket.socket = connection.sock
    return far
