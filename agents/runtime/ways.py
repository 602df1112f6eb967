"""The ways to a peer that need no relay: straight to each address of its host, or through a proxy."""

import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from peerfuse.agents.config.settings import split_address
from peerfuse.agents.runtime.addresses import endpoint, is_number, resolve
from peerfuse.agents.runtime.channels import Party
from peerfuse.agents.runtime.pipes import Pipe
from peerfuse.agents.runtime.poller import Action, Poller
from peerfuse.agents.runtime.proxies import ProxyFailure, connect_through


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
    if party.proxy:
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
