"""An agent's or asker's connections to its peers, and which of them carries a peer's frames.

A peer is dialled by all ways at once: its address, and each relay. Frames go back by the channel that it was last
heard on, so a link works whichever end opened it; but a direct channel comes before a relayed one. A link sends
again whatever is lost, so one channel can take over from another unnoticed. The machine is told that a peer's
connection has closed only when no channel is left, and no other can be had.
"""

import math
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.links.asker_links import is_asker, name_of
from peerfuse.agents.protocol.links.link import Body
from peerfuse.agents.transport.channel import CLOSED, Channel, Party, asker_route, listening
from peerfuse.agents.transport.dial import Dial, way_to
from peerfuse.agents.transport.listen import Gate, Listener
from peerfuse.agents.transport.tunnel import Tunnel

FRAMES_KEPT = 4  # while a peer is dialled
DIRECT_EVERY = 5.0  # seconds between tries at the address of a peer that is reached through a relay
NEW_KEY_SECONDS, NEW_KEY_PAUSE = 2.0, 0.05  # for which, and how often, a peer that may be changing its key is dialled


class Machine(Protocol):
    def receive(self, peer: str, frame: Body, now: float) -> bytes | None:
        """It returns a notice if the frame is from another process than the one that it knows as that peer."""

    def closed(self, peer: str, cause: str, now: float) -> None: ...


@dataclass(eq=False)
class Contact:
    """All that is open, or being opened, to one peer. The ways are named by their relay, or None."""

    name: str
    route: bytes | None  # an asker gives all its channels to an agent the same, which shows them to be one asker's
    channels: list[Channel] = field(default_factory=list)  # the first is in use
    dials: dict[str | None, Dial] = field(default_factory=dict)
    causes: dict[str | None, str] = field(default_factory=dict)
    kept: deque[bytes] = field(default_factory=lambda: deque(maxlen=FRAMES_KEPT))
    direct_at: float = -math.inf  # when its address is next tried
    is_wanted: bool = False  # the machine has sent it something


class Sockets:
    def __init__(
        self,
        keys: KeyPair,
        roster: Roster,
        machine: Machine,
        listen: str | None = None,
        proxy: str | None = None,
        is_agent: bool = False,
    ) -> None:
        self._party, self._machine, self._is_agent = Party(keys, roster, proxy), machine, is_agent
        self.poller = self._party.poller
        self.sent, self.received = Counter[str](), Counter[str]()  # bytes, by the peer's name
        self._contacts: dict[str, Contact] = {}
        self._excused_until: dict[str, float] = {}
        self._afresh_until = -math.inf  # after its own key has changed, which its swarm file may no longer show
        self._tunnels: dict[str, Tunnel] = {}
        self._listener: Listener | None = None
        try:
            self._port = listening(listen, "`address` or `listen`") if listen else None
        except BaseException:
            self.poller.close()
            raise
        self.gate = Gate(self._party) if self._is_agent else None
        self._open_doors()

    def adopt(self, keys: KeyPair, roster: Roster, proxy: str | None) -> None:
        """After a reload. A new key or proxy takes new connections, but the links on them carry on."""
        party, before = self._party, self._party.roster
        afresh = (keys, proxy) != (party.keys, party.proxy)
        party.keys, party.roster, party.proxy = keys, roster, proxy
        if afresh:
            self._afresh_until = time.monotonic() + NEW_KEY_SECONDS

        for name, tunnel in list(self._tunnels.items()):
            if afresh or name not in roster.relays or roster.relays[name].address != before.relays[name].address:
                self._tunnels.pop(name).close()
            elif tunnel.dial and tunnel.dial.key not in roster.relays[name].keys:
                tunnel.give_up("its key is no longer listed")
        if afresh and self._listener:
            self._listener.close()
            self._listener = None
        self._open_doors()

        for listener in (self._listener, *(tunnel.listener for tunnel in self._tunnels.values())):
            if listener:
                listener.drop_unlisted()
        for dial in [dial for contact in self._contacts.values() for dial in contact.dials.values()]:
            if afresh or roster.agent_by_key.get(dial.key) != dial.peer:
                self.poller.post(partial(dial.failed, CLOSED))

    @property
    def relays(self) -> dict[str, str]:
        """For each relay, why it can't be reached; or nothing, if it can."""
        return {name: tunnel.cause for name, tunnel in self._tunnels.items()}

    def close(self) -> None:
        for peer in list(self._contacts):
            self.hang_up(peer)
        for tunnel in self._tunnels.values():
            tunnel.close()
        self.poller.close()
        if self._port:
            self._port.close()

    def send(self, peer: str, frame: bytes) -> None:
        contact = self._contacts.get(peer)
        if contact and contact.channels:
            channel = contact.channels[0]
            channel.send(frame)
            contact.is_wanted = True
            self.sent[contact.name] += len(frame)
            if channel.relay and time.monotonic() >= contact.direct_at:
                self._dial(peer, contact, [None])
        elif peer in self._party.roster.agents and self._party.roster.can_dial(peer):
            if contact is None:
                contact = self._contact(peer)
                self._dial(peer, contact, self._ways)
            contact.kept.append(frame)

    def hang_up(self, peer: str) -> None:
        if contact := self._contacts.pop(peer, None):
            for dial in contact.dials.values():
                dial.close()

    def heard(self, channel: Channel, frame: Body) -> None:
        contact = self._contacts.get(channel.peer) or self._contact(channel.peer)
        if not contact.channels or contact.channels[0] is not channel:
            self._note(contact, channel, speaks=bool(frame))
        if frame:
            self.received[contact.name] += len(frame)
            if notice := self._machine.receive(channel.peer, frame, time.monotonic()):
                channel.send(notice)
                contact.channels = [other for other in contact.channels if other is not channel] or [channel]

    def lost(self, channel: Channel, cause: str) -> None:
        peer = channel.peer
        if (contact := self._contacts.get(peer)) is None:
            return
        was_open, was_dialled = channel in contact.channels, contact.dials.get(channel.relay) is channel
        if was_open:
            contact.channels.remove(channel)
        if was_dialled:
            del contact.dials[channel.relay]
            contact.causes[channel.relay] = cause
        if contact.channels:
            return
        if was_open:
            self._lost_the_last(peer, contact)
        elif was_dialled and not contact.dials:
            self._all_ways_failed(peer, contact)

    @property
    def _ways(self) -> list[str | None]:
        return [None, *self._tunnels]

    def _open_doors(self) -> None:
        if self._port and not self._listener:
            self._listener = Listener(self._party, self, self._port)
        for name in self._party.roster.relays:
            if name not in self._tunnels:
                self._tunnels[name] = Tunnel(self._party, name, self if self._is_agent else None)

    def _contact(self, peer: str) -> Contact:
        route = None if self._is_agent else asker_route()
        contact = self._contacts[peer] = Contact(name_of(peer), route)
        return contact

    def _note(self, contact: Contact, channel: Channel, speaks: bool) -> None:
        others = [other for other in contact.channels if other is not channel]
        if speaks:
            contact.channels = [channel, *others]
        elif channel not in contact.channels:
            contact.channels = [*others, channel]
        contact.channels.sort(key=lambda each: each.relay is not None)
        while contact.kept:
            self.send(channel.peer, contact.kept.popleft())

    def _dial(self, peer: str, contact: Contact, ways: list[str | None]) -> None:
        contact.direct_at, contact.causes = time.monotonic() + DIRECT_EVERY, {}
        if (listed := self._party.roster.agents.get(peer)) is None:
            return
        for relay in ways:
            if relay in contact.dials or not (relay or listed.address):
                continue
            way = partial(self._tunnels[relay].travel, peer) if relay else way_to(str(listed.address), self._party)
            contact.dials[relay] = Dial(self._party, self, peer, listed.keys, way, relay, contact.route)

    def _lost_the_last(self, peer: str, contact: Contact) -> None:
        """An asker's link ends with its channels. That of two agents is given the chance of another."""
        roster = self._party.roster
        is_rotating = roster.is_rotating or time.monotonic() < self._afresh_until
        if is_rotating and not is_asker(peer):
            self._excused_until[peer] = time.monotonic() + NEW_KEY_SECONDS
        if self._is_agent and contact.is_wanted and peer in roster.agents and (is_rotating or roster.relays):
            self._redial(peer, contact)
        else:
            self._report(peer, CLOSED)

    def _redial(self, peer: str, contact: Contact) -> None:
        if self._contacts.get(peer) is contact and not contact.channels:
            self._dial(peer, contact, self._ways)

    def _all_ways_failed(self, peer: str, contact: Contact) -> None:
        if time.monotonic() < self._excused_until.get(peer, -math.inf):
            self.poller.after(NEW_KEY_PAUSE, partial(self._redial, peer, contact))
            return
        by_way = sorted(contact.causes.items(), key=lambda entry: entry[0] or "")
        self._report(peer, "; ".join(f"through {relay}, {cause}" if relay else cause for relay, cause in by_way))

    def _report(self, peer: str, cause: str) -> None:
        self.hang_up(peer)
        self._machine.closed(peer, cause, time.monotonic())
