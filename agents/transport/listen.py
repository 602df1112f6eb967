"""The connections that peers open to us: who is admitted, and whose each frame is."""

import logging
import math
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

import zmq
from zmq.utils import z85

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.links.asker_links import asker_peer
from peerfuse.agents.transport.channel import (
    ASKER_MARK,
    CLOSED,
    MORE,
    NOBLOCK,
    WORTH_NO_COPY,
    LocalAddress,
    Owner,
    Party,
    contents,
    endpoint,
    put,
)
from peerfuse.agents.transport.poller import Socket

log = logging.getLogger("peerfuse")
LOG_REFUSALS_EVERY = 10.0
TIDYING_SECONDS = 0.02  # that ZeroMQ needs after a connection has closed, before a send to it fails


def is_listed(key: str, roster: Roster) -> bool:
    """A relay's key is not: a relay dials nobody."""
    return key in roster.agent_by_key or key in roster.asker_by_key


class Gate:
    """ZeroMQ asks it whether to admit a key. The user id that it gives comes back with every frame."""

    def __init__(self, party: Party) -> None:
        self._party = party
        self.refused = 0
        self._logged_at = -math.inf
        party.poller.open(zmq.REP, self._decide).bind("inproc://zeromq.zap.01")

    def _decide(self, zap: Socket) -> None:
        version, request, _, origin, _, mechanism, credentials = zap.recv_multipart()
        key = z85.encode(credentials) if mechanism == b"CURVE" else b""
        if is_listed(key.decode(), self._party.roster):
            zap.send_multipart([version, request, b"200", b"OK", key, b""])
            return
        zap.send_multipart([version, request, b"400", b"unlisted key", b"", b""])
        self.refused += 1
        if time.monotonic() - self._logged_at >= LOG_REFUSALS_EVERY:
            self._logged_at = time.monotonic()
            by_ip = origin.decode().removeprefix("::ffff:")
            where = "through a relay" if not by_ip or by_ip.startswith("localhost") else f"from {by_ip}"
            fields = {"refused_key": key.decode(), "refusals": self.refused}
            text = "refused the unlisted key %s %s; %d refusals in all"
            log.warning(text, key.decode(), where, self.refused, extra={"fields": fields})


@dataclass(eq=False)
class Accepted:
    peer: str
    key: str
    relay: str | None
    send: Callable[[bytes], None]


class Listener:
    """A ROUTER at a port that is already open, or at the local end of a relay's streams."""

    def __init__(self, party: Party, owner: Owner, at: socket.socket | LocalAddress, relay: str | None = None) -> None:
        self._party, self._poller, self._owner, self._relay = party, party.poller, owner, relay
        self._accepted: dict[bytes, Accepted] = {}  # by route
        self._will_check = False

        router = self._router = party.secured(zmq.ROUTER, self._read)
        router.curve_server, router.router_mandatory = True, True
        router.zap_domain, router.zap_enforce_domain = b"peerfuse", True
        self._monitor = self._poller.monitor(router, zmq.EVENT_DISCONNECTED, self._someone_left)
        if isinstance(at, LocalAddress):
            router.bind(at.endpoint)
        else:  # the port outlives this ROUTER, so that nobody is refused while a new key takes over
            at.setblocking(False)
            router.ipv6, router.use_fd = at.family == socket.AF_INET6, os.dup(at.fileno())
            router.bind(endpoint(*at.getsockname()[:2]))

    def close(self) -> None:
        for route in list(self._accepted):
            self._lose(route)
        self._poller.discard(self._router, self._monitor)

    def drop_unlisted(self) -> None:
        """After a reload. ZeroMQ can't close such a connection, but nothing more crosses it."""
        roster = self._party.roster
        for route, channel in list(self._accepted.items()):
            if channel.peer != _peer(channel.key, route, roster):
                self._lose(route)

    def _read(self, router: Socket) -> None:
        route, frame = router.recv(), router.recv(copy=False)
        if frame.more:
            router.recv_multipart()
            return
        key, channel = frame.get("User-Id"), self._accepted.get(route)
        if channel is None or channel.key != key:
            channel = self._accept(route, str(key))
        if channel:
            self._owner.heard(channel, contents(frame))

    def _accept(self, route: bytes, key: str) -> Accepted | None:
        self._lose(route)
        if (peer := _peer(key, route, self._party.roster)) is None:
            return None
        channel = self._accepted[route] = Accepted(peer, key, self._relay, lambda frame: self._send(route, frame))
        return channel

    def _send(self, route: bytes, frame: bytes) -> None:
        if route not in self._accepted:
            return
        self._poller.stirred.add(self._router)
        try:
            put(self._router, route, MORE)
            put(self._router, frame, NOBLOCK, len(frame) < WORTH_NO_COPY)
        except zmq.Again:
            pass
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            self._lose(route)

    def _lose(self, route: bytes) -> None:
        if channel := self._accepted.pop(route, None):
            self._poller.post(lambda: self._owner.lost(channel, CLOSED))

    def _someone_left(self, monitor: Socket) -> None:
        """The event doesn't say who. An empty frame to each finds out."""
        monitor.recv_multipart()
        if not self._will_check:
            self._will_check = True
            self._poller.after(TIDYING_SECONDS, self._check)

    def _check(self) -> None:
        self._will_check = False
        for route in list(self._accepted):
            self._send(route, b"")


def _peer(key: str, route: bytes, roster: Roster) -> str | None:
    if key in roster.asker_by_key:
        return asker_peer(roster.asker_by_key[key], key, route.hex())
    name = roster.agent_by_key.get(key)
    if name and route.startswith(ASKER_MARK):  # the site's operator, who looks at `status`
        return asker_peer(name, key, route.hex())
    return name
