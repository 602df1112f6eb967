"""An agent's links to the askers that have dialled it."""

import math
from functools import partial

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.codec import PROTOCOL_VERSION, encode
from peerfuse.agents.protocol.effects import Outbox
from peerfuse.agents.protocol.links.link import Body, End, Link, is_hello
from peerfuse.agents.protocol.messages import Answer, Problem
from peerfuse.errors import InputError

MAX_ASKER_LINKS = 512
NO_ASKER = ""  # in place of a key, for a survey that the swarm makes for itself


def asker_peer(name: str, key: str, connection: str) -> str:
    """What one connection of an asker goes by. An agent goes by its name, and no name has a `#`."""
    return f"{name}#{connection}#{key}"


def is_asker(peer: str) -> bool:
    return "#" in peer


def key_of(asker: str) -> str:
    return asker.split("#", 2)[2]


def name_of(peer: str) -> str:
    return peer.partition("#")[0]


class AskerLinks:
    def __init__(self, end: End, outbox: Outbox) -> None:
        self._end, self._outbox = end, outbox
        self.links: dict[str, Link] = {}

    @property
    def due(self) -> float:
        return min([link.due for link in self.links.values()], default=math.inf)

    def receive(self, peer: str, frame: Body, roster: Roster, now: float) -> list[bytes]:
        if peer not in self.links:
            if not is_hello(frame) or len(self.links) >= MAX_ASKER_LINKS:
                self._outbox.hang_up(peer)
                return []
            emit = partial(self._outbox.send, peer)
            self.links[peer] = Link(self._end, roster.name, roster.peer_timeout, emit, now)
            self.links[peer].to_asker = True
        return self.links[peer].receive(frame, now)

    def is_old(self, peer: str) -> bool:
        """Whether it is an asker of the last release."""
        return peer in self.links and self.links[peer].version < PROTOCOL_VERSION

    def answer(self, peer: str, answer: Answer, now: float) -> None:
        link = self.links.get(peer)
        if link is None or not link.up:
            return
        try:
            data = encode(answer, link.version)
        except InputError as too_large:
            data = encode(Answer(answer.job, problem=Problem("input", str(too_large))), link.version)
        link.send(data, now, answer.job)

    def discard(self, peer: str, job: int, now: float) -> None:
        self.links[peer].discard(job, now)

    def close(self, peer: str) -> None:
        self.links.pop(peer, None)
        self._outbox.hang_up(peer)

    def tick(self, now: float) -> list[str]:
        """The askers that have fallen silent, for the caller to close."""
        silent = []
        for peer, link in self.links.items():
            if link.silent(now):
                silent.append(peer)
            else:
                link.tick(now)
        return silent
