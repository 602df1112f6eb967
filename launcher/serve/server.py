"""Listening, and running the gateway until a signal ends it."""

import asyncio
import gc
import ipaddress
import signal
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import uvicorn

from peerfuse.client.display.console import say
from peerfuse.errors import InputError
from peerfuse.launcher.serve.app import make_app
from peerfuse.launcher.serve.connection import Connection
from peerfuse.launcher.serve.gateway import Gateway, divert_warnings
from peerfuse.launcher.serve.guards import MAKE_ONE

GRACE_SECONDS = 25  # for requests under way at a stop; Kubernetes kills after 30
IDLE_SECONDS = 75  # of a connection; longer than the usual 60 of a load balancer, so that it hangs up first


@dataclass(frozen=True)
class Listener:
    """It is opened before the swarm, so that a wrong flag costs no wait."""

    socket: socket.socket
    cert: Path | None
    key: Path | None

    @classmethod
    def open(cls, host: str, port: int, cert: Path | None, key: Path | None, has_tokens: bool) -> Self:
        _check_certificate(cert, key)
        try:
            family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise InputError(f"there is no host {host!r}; give an address, such as 127.0.0.1 or 0.0.0.0") from None

        if not ipaddress.ip_address(address[0]).is_loopback:
            if not has_tokens:
                raise InputError(f"other machines can reach {host}, so it needs --token-file; {MAKE_ONE}")
            if not cert:
                say("warning: without --tls-cert, or a proxy that adds TLS, tokens and rows travel in the clear")
        try:
            return cls(socket.create_server(address, family=family), cert, key)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0].lower()
            raise InputError(f"can't listen on {host}, port {port}: {cause}; choose another --host or --port") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"{'https' if self.cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def run(gateway: Gateway, listener: Listener) -> None:
    """SIGTERM or Ctrl-C closes the port, lets the requests under way finish, and is then raised again."""
    divert_warnings()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it reloads an agent; the gateway follows its files by itself
    config = uvicorn.Config(
        make_app(gateway),
        http=Connection,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
        ssl_certfile=listener.cert,
        ssl_keyfile=listener.key,
    )
    gc.freeze()  # or each full collection would walk all that the libraries hold, while requests wait
    _Server(config, gateway, listener.url).run([listener.socket])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, url: str) -> None:
        super().__init__(config)
        self._gateway, self._url = gateway, url

    async def main_loop(self) -> None:
        """If the watch fails the server ends too, since it would otherwise go on giving a stale readiness."""
        watching = asyncio.create_task(self._gateway.watch(lambda: print(f"ready {self._url}", flush=True)))
        serving = asyncio.create_task(super().main_loop())
        done, _ = await asyncio.wait([watching, serving], return_when=asyncio.FIRST_COMPLETED)
        watching.cancel()
        done.pop().result()


def _check_certificate(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        if key:
            raise InputError("--tls-key needs --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InputError(
            "--tls-cert and --tls-key must be a certificate and its own private key, in PEM and with no password"
        ) from None
    except OSError as error:
        raise InputError(f"can't read --tls-cert or --tls-key: {error.strerror}") from None
