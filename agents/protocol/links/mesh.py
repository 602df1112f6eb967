"""One agent's links to other agents, and its view of who can be reached.

It keeps the roster's standing links open. While anyone is out of reach it also probes a few of the missing,
and closes those extra links again once they are not needed. So its sockets and idle traffic stay bounded.
"""

import logging
import math
import random
from collections.abc import Callable, Hashable
from functools import partial

from peerfuse.agents.config.roster import Peer, Roster
from peerfuse.agents.protocol.codec import encode
from peerfuse.agents.protocol.links.link import HELLO_EVERY, Body, End, Link, is_hello
from peerfuse.agents.protocol.links.twins import STANDING_BY, Twins
from peerfuse.agents.protocol.messages import Message, News
from peerfuse.topology.delays import to_tell
from peerfuse.topology.membership import About, Membership, Record

log = logging.getLogger("peerfuse")
REPAIR_EVERY = 0.5
PROBE_LIFE = 2.0
DYING_SECONDS = 0.05  # a process that is exiting still accepts a connection, and looks like one with a wrong key
RESCUERS = 8  # about this many agents dial one that has just been lost


class Mesh:
    def __init__(
        self,
        name: str,
        about: About,
        roster: Roster,
        end: End,
        draws: random.Random,
        emit: Callable[[str, bytes], None],
        hang_up: Callable[[str], None],
        now: float,
    ) -> None:
        self.name, self._about, self.roster = name, about, roster
        self._end, self._draws, self._emit, self._hang_up = end, draws, emit, hang_up
        self.stamp = draws.getrandbits(63)
        self.view = Membership(Record(name, next(end.epochs), self.stamp, (), {}, {}, about))
        self.links: dict[str, Link] = {}
        self.twins = Twins()
        self.broken: list[tuple[str, str]] = []  # links lost since the caller last emptied this, and why
        self.version = 0  # rises with every change of the view
        self.members, self.changed_at = {name}, now
        self._seen_version = 0
        self._causes: dict[str, str] = {}
        self._refused: set[str] = set()  # peers whose cause came from the transport since the last time-out
        self._extra: dict[str, float] = {}  # links that are not standing, and when each is reviewed
        self._news: dict[str, str] = {}  # records to pass on, and whom each came from
        self._newcomers: set[str] = set()  # neighbours that are owed every record
        self._gossip_at, self._repair_at = math.inf, math.inf
        self._calm_until: float | None = None  # while a swarm starts, everyone is missing; probing would only slow it
        self._most_members = 1  # the calm lasts while this grows
        self._open_standing(now)

    @property
    def gossip_delay(self) -> float:
        """News waits this long for more news, or a large swarm would drown in it while it starts."""
        return min(0.1, 0.01 + 0.001 * len(self.roster.agents))

    @property
    def due(self) -> float:
        return min(self._gossip_at, self._repair_at, *self._extra.values(), *[link.due for link in self.links.values()])

    def is_up(self, peer: str) -> bool:
        return peer in self.links and self.links[peer].up

    def send(self, peer: str, message: bytes, now: float, topic: Hashable = None) -> None:
        link = self.links.get(peer)
        if link and link.up:
            link.send(message, now, topic)

    def tell(self, peer: str, message: Message, now: float, topic: Hashable = None) -> int:
        """In the version that the peer speaks. Returns the bytes."""
        link = self.links.get(peer)
        if link is None or not link.up:
            return 0
        link.send(data := encode(message, link.version), now, topic)
        return len(data)

    def discard(self, topic: Hashable, now: float) -> None:
        for link in self.links.values():
            link.discard(topic, now)

    def receive(self, peer: str, frame: Body, now: float) -> list[bytes]:
        if peer not in self.links:
            if not is_hello(frame) or peer not in self.roster.allowed[self.name] or self.twins.stands_by(now):
                return []
            self._open(peer, now).pause(now)
        link = self.links[peer]
        was_up, epoch = link.up, link.epoch
        messages = link.receive(frame, now)
        if link.epoch != epoch:
            self._lost(peer, "it gave up on the link, or restarted", was_up, now)
        elif link.up and not was_up:
            log.log(logging.INFO if self._causes.pop(peer, None) else logging.DEBUG, "link to %s is up", peer)
            self._refused.discard(peer)
            self._newcomers.add(peer)
            self._announce(now)
        elif link.mismatch and not link.up:
            self._refused.add(peer)
            self._lost(peer, link.mismatch, False, now)
        return messages

    def look_for_a_twin(self, peer: str, frame: Body, now: float) -> bytes | None:
        """For a frame that brought no message. Returns a notice, if it came from the earlier of two processes."""
        if (link := self.links.get(peer)) is None:
            return None
        if self.twins.is_notice(link, frame, now):
            self.closed(peer, STANDING_BY, now)
        return self.twins.notice_for(peer, link, frame, now)

    def closed(self, peer: str, cause: str, now: float) -> None:
        if link := self.links.get(peer):
            was_up = link.up
            link.reset(now)
            link.pause(now, DYING_SECONDS if was_up else HELLO_EVERY)
            self._refused.add(peer)
            self._lost(peer, cause, was_up, now)

    def hear(self, peer: str, news: News, now: float) -> None:
        for record in news.records:
            if record.name in self.roster.agents and 0 <= record.version < 2**63 and self.view.merge(record):
                self._pass_on(record.name, self.name if record.name == self.name else peer, now)
        if news.wants_all:
            self._newcomers.add(peer)
            self._gossip_at = min(self._gossip_at, now)

    def tick(self, now: float, in_use: Callable[[str], bool]) -> None:
        if self._calm_until is None:
            self._repair_at = self._calm_until = now + PROBE_LIFE
        for peer, link in list(self.links.items()):
            if link.silent(now):
                self._give_up(peer, link, now)
        for peer in [peer for peer, review_at in self._extra.items() if now >= review_at]:
            if self.is_up(peer) and (in_use(peer) or self._joins_the_swarm(peer)):
                self._extra[peer] = now + PROBE_LIFE
            else:
                self._close(peer, now)
        if self._delays() != self.view.own.delays:
            self._announce(now)
        if now >= self._gossip_at:
            self._gossip(now)
        if now >= self._repair_at:
            self._repair(now)
        for link in self.links.values():
            link.tick(now)

    def refresh(self, now: float) -> set[str]:
        """Who is in reach now. Those who have just dropped out are dialled at once, in case only links failed."""
        if self._seen_version != self.version:
            self._seen_version, before, self.members = self.version, self.members, self.view.reachable()
            if len(self.members) > self._most_members and now < (self._calm_until or 0):
                self._most_members = len(self.members)
                self._repair_at = self._calm_until = now + PROBE_LIFE
            if before != self.members:
                self.changed_at = now
                self._repair_at = min(self._repair_at, max(now + REPAIR_EVERY, self._calm_until or 0))
            if before - self.members and self._draws.random() * len(self.members) < RESCUERS:
                self._probe(before - self.members, RESCUERS, now)
        return self.members

    def restamp(self, now: float) -> None:
        """End every plan that names this agent, and all that was cached about it."""
        self.stamp = self._draws.getrandbits(63)
        self._announce(now)

    def adopt(self, about: About, roster: Roster, now: float) -> None:
        """After a reload."""
        before, self.roster = self.roster, roster
        self._about, self.stamp = about, self._draws.getrandbits(63)
        for peer in list(self.links):
            still_allowed = peer in roster.allowed[self.name] and roster.name == before.name
            if not still_allowed or _is_another(roster.agents[peer], before.agents[peer]):
                self._close(peer, now)
            else:
                self.links[peer].timeout = roster.peer_timeout
        for name in set(self.view.records) - set(roster.agents):
            del self.view.records[name]
            self._news.pop(name, None)
        self._extra = {peer: now + PROBE_LIFE for peer in self.links if peer not in roster.standing[self.name]}
        self._open_standing(now)
        self._announce(now)
        self._repair_at = min(self._repair_at, now + REPAIR_EVERY)
        for peer in self.links:
            self.tell(peer, News([], wants_all=True), now)

    def _give_up(self, peer: str, link: Link, now: float) -> None:
        was_up = link.up
        cause = self._causes[peer] if peer in self._refused and not was_up else self._silence(peer)
        link.reset(now)
        self._refused.discard(peer)
        self._hang_up(peer)  # the next hello looks the name up again, and dials afresh
        self._lost(peer, cause, was_up, now)

    def _joins_the_swarm(self, peer: str) -> bool:
        """Whether the link to it is needed to join what the standing links leave apart."""
        if peer in self.view.reachable(over=self.roster.standing):
            return False
        return bool(self.view.working_links(self.roster.standing).has_edge(self.name, peer))

    def _silence(self, peer: str) -> str:
        if not self.roster.can_dial(peer) and not self.view.records.get(peer):
            return "it has no address, and has not dialled in"
        return f"no answer for {self.roster.peer_timeout:g} s"

    def _open_standing(self, now: float) -> None:
        for peer in self.roster.standing[self.name]:
            if peer not in self.links:
                self._open(peer, now)

    def _open(self, peer: str, now: float) -> Link:
        if peer not in self.roster.standing[self.name]:
            self._extra[peer] = now + PROBE_LIFE
        self.links[peer] = Link(self._end, self.roster.name, self.roster.peer_timeout, partial(self._emit, peer), now)
        return self.links[peer]

    def _close(self, peer: str, now: float) -> None:
        if self.links.pop(peer).up:
            self.broken.append((peer, "the link was closed"))
        self._extra.pop(peer, None)
        self._causes.pop(peer, None)
        self._refused.discard(peer)
        self._hang_up(peer)
        self._announce(now)

    def _lost(self, peer: str, cause: str, was_up: bool, now: float) -> None:
        if was_up:
            self.broken.append((peer, cause))
        if peer in self._extra:
            self._close(peer, now)
        elif was_up or self._causes.get(peer) != cause:
            if was_up:
                log.warning("lost %s: %s", peer, cause)
            else:
                log.info("can't reach %s: %s", peer, cause)
            self._causes[peer] = cause
            self._announce(now)

    def _announce(self, now: float) -> None:
        up = tuple(sorted(peer for peer, link in self.links.items() if link.up))
        record = Record(
            self.name, self.view.own.version, self.stamp, up, dict(self._causes), self._delays(), self._about
        )
        if self.view.announce(record):
            self._pass_on(self.name, self.name, now)

    def _delays(self) -> dict[str, float]:
        told, delays = self.view.own.delays, {}
        for peer, link in self.links.items():
            if link.up and (delay := to_tell(link.heartbeats.samples, told.get(peer, 0.0), len(self.roster.agents))):
                delays[peer] = delay
        return delays

    def _pass_on(self, name: str, source: str, now: float) -> None:
        self.version += 1
        self._news[name] = source
        self._gossip_at = min(self._gossip_at, now + self.gossip_delay)

    def _gossip(self, now: float) -> None:
        records = self.view.records
        for peer in self.links:
            names = records if peer in self._newcomers else [name for name, by in self._news.items() if by != peer]
            if names:
                self.tell(peer, News([records[name] for name in names]), now)
        self._news, self._newcomers, self._gossip_at = {}, set(), math.inf
        self.refresh(now)

    def _repair(self, now: float) -> None:
        members = self.refresh(now)
        missing = set(self.roster.agents) - members
        self._repair_at = now + REPAIR_EVERY if missing else math.inf
        if self._draws.random() * len(members) < 4 * len(missing):  # few dial one lost agent; a lost agent dials many
            self._probe(missing, 1 if len(missing) < len(members) else 2, now)

    def _probe(self, names: set[str], count: int, now: float) -> None:
        if self.twins.stands_by(now):
            return
        allowed, can_dial = self.roster.allowed[self.name], self.roster.can_dial
        choices = sorted(name for name in names if name in allowed and name not in self.links and can_dial(name))
        for peer in self._draws.sample(choices, min(count, len(choices))):
            self._open(peer, now)


def _is_another(now: Peer, before: Peer) -> bool:
    return now.address != before.address or set(now.keys).isdisjoint(before.keys)
