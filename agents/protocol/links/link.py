"""One link: whole messages, once each, over frames that may be lost, repeated or reordered.

The rules:

- Each end has an epoch, which rises whenever it gives the link up. A frame names the sender's epoch and the
  receiver's. The link is up once a frame has named ours, which proves that it works both ways. An
  asker's link needs no such proof, as it has a connection of its own: its first question may come with its hello.
- A higher epoch from the peer means that it restarted or gave up, so we start again too. Nothing sent under
  old epochs is ever delivered.
- Each end begins in the highest version that it speaks, and steps down to the other's if it can. Only an end that
  can't says MISMATCH, so the older of two ends never gives up on the newer.
- A frame is sent again only when the peer reports a gap, never on a timer: TCP under a slow link loses nothing.
- Large messages go in chunks, as the window has room. A small one goes at once, between two chunks, unless an
  earlier message on its topic is still waiting. So only the messages of one topic keep their order.
"""

import hashlib
import math
import struct
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from peerfuse.agents.protocol.codec import OLDER_VERSION, PROTOCOL_VERSION
from peerfuse.agents.protocol.links.awareness import MOST_PATIENCE, Awareness
from peerfuse.agents.protocol.links.heartbeat import Heartbeats
from peerfuse.agents.protocol.links.window import QUICK_CHUNK, Backlog, RateMeter, Window
from peerfuse.fusion.runtime.packing import MAX_MESSAGE

SPOKEN = (OLDER_VERSION, PROTOCOL_VERSION)
# Version, swarm, kind, the sender's epoch, the receiver's, a sequence number, and how many have been received.
# The first three fields keep their places in every version, so that a mismatch can be named.
HEADER = struct.Struct("<H8sBQQQQ")
BEAT, PROBE, GAPS, CHUNK, LAST_CHUNK, MISMATCH, WHOLE, ABANDON, ACK = range(9)
NUMBERED = (WHOLE, CHUNK, LAST_CHUNK, ABANDON)
SMALL_BYTES = 32 << 10
MAX_FRAME = QUICK_CHUNK + HEADER.size
MAX_AHEAD = 256  # frames held ahead of a gap
MAX_CHUNKS = 1 << 16  # to a message
HELLO_EVERY = 0.5
PROBE_AFTER, PROBE_AFTER_LOSS = 0.3, 0.1  # until a link has lost a frame, an acknowledgement is in no hurry
BEATS_PER_TIMEOUT = 3
Body = bytes | memoryview


class End(NamedTuple):
    """What all the links of one agent or asker share."""

    epochs: Iterator[int]
    awareness: Awareness
    versions: tuple[int, ...] = SPOKEN
    phase: float = 0.0  # of its beats, as a share of their period


def is_hello(frame: Body) -> bool:
    """Whether a frame may open a link that we don't have: it names no epoch of ours, or isn't of our version."""
    if len(frame) < HEADER.size:
        return False
    version, _, _, _, target, _, _ = HEADER.unpack_from(frame)
    return bool(target == 0 or version not in SPOKEN)


class Link:
    def __init__(self, end: End, swarm: str, timeout: float, emit: Callable[[bytes], None], now: float) -> None:
        self.to_asker = False
        self._end, self.timeout, self._emit = end, timeout, emit
        self._tag = hashlib.sha256(swarm.encode()).digest()[:8]
        self.mismatch = ""  # set when the peer turns out to be of another swarm or version
        self._probe_after = PROBE_AFTER
        self.reset(now)

    def reset(self, now: float) -> None:
        self.version = self._end.versions[-1]  # the peer may have been upgraded
        self.up, self.up_at, self.heard_at = False, math.inf, now
        self.epoch, self.their_epoch = next(self._end.epochs), 0
        self.heartbeats, self.window = Heartbeats(), Window()
        self._beat_at, self._probe_at = now, math.inf

        self._sent = 0
        self._unacknowledged: deque[tuple[int, Body]] = deque()
        self._backlog = Backlog()

        self._received = 0
        self._early: dict[int, tuple[int, Body]] = {}
        self._chunks: list[Body] = []
        self._chunk_bytes = 0
        self._meter = RateMeter()

    @property
    def due(self) -> float:
        return min(self._beat_at, self._probe_at, self._give_up_at)

    @property
    def _give_up_at(self) -> float:
        awareness = self._end.awareness
        patience = min(max(awareness.patience, self.heartbeats.their_patience), MOST_PATIENCE * self.timeout)
        return max(self.heard_at + self.timeout + patience, awareness.listening_until)

    def silent(self, now: float) -> bool:
        return now >= self._give_up_at

    def is_outdated(self, frame: Body) -> bool:
        """Whether the frame has an earlier epoch than the other end of this link."""
        return self.up and len(frame) >= HEADER.size and HEADER.unpack_from(frame)[3] < self.their_epoch

    def pause(self, now: float, seconds: float = HELLO_EVERY) -> None:
        """Wait before the next hello."""
        self._beat_at = now + seconds

    def tick(self, now: float) -> None:
        if now >= self._probe_at:
            self._probe_at = now + PROBE_AFTER_LOSS
            self._frame(PROBE, self._sent)
        if now >= self._beat_at:
            self.beat(now)

    def beat(self, now: float) -> None:
        every = self.timeout / BEATS_PER_TIMEOUT
        # An agent wakes once for all its links. Each has its own phase, or on one machine all beats would queue.
        on_grid = now + every - (now - self._end.phase * every) % every + 1e-6
        if not self.up:
            self._beat_at = now + HELLO_EVERY
        else:
            self._beat_at = on_grid if self.heartbeats.is_measured else min(on_grid, now + HELLO_EVERY)
        self._frame(BEAT, self._sent, self.heartbeats.body(now, self._end.awareness.patience))

    def send(self, message: bytes, now: float, topic: Hashable = None) -> None:
        if len(message) <= SMALL_BYTES and topic not in self._backlog.topics:
            self._send_numbered(WHOLE, message, now)
        else:
            self._backlog.add(message, topic)
            self._fill_window(now)

    def discard(self, topic: Hashable, now: float) -> None:
        """Send no more of that topic's messages."""
        if self._backlog.discard(topic):
            self._send_numbered(ABANDON, b"", now)

    def receive(self, frame: Body, now: float) -> list[bytes]:
        """The messages that this frame completes. The link was lost meanwhile if `epoch` has changed."""
        if len(frame) < HEADER.size:
            return []
        version, tag, kind, source, target, number, acknowledged = HEADER.unpack_from(frame)
        if (version != self.version or tag != self._tag or kind == MISMATCH) and not self._agree(version, tag, kind):
            return []
        if self.up and source != self.their_epoch:
            if source < self.their_epoch:
                return []
            self.reset(now)
            self.pause(now)
        self.version = version
        if kind == BEAT:
            self.heartbeats.hear(frame[HEADER.size :], now, loaded=self.window.makes_a_queue or bool(self._chunks))
        if target != self.epoch and not (self.to_asker and target == 0):
            header = HEADER.pack(version, tag, BEAT, self.epoch, source, self._sent, self._received)
            self._emit(header + self.heartbeats.body(now, self._end.awareness.patience))
            return []

        self.heard_at = now
        if not self.up:
            self.up, self.up_at, self.their_epoch, self.mismatch = True, now, source, ""
            self.beat(now)
        if kind == ACK:
            self.window.hear(frame[HEADER.size :], self.heartbeats.round_trip)
        if self._unacknowledged:
            self._take_acknowledgement(acknowledged, now)
        if kind == WHOLE and number == self._received and not self._early:
            self._received += 1
            return [bytes(frame[HEADER.size :])]
        if kind in NUMBERED:
            return self._take(kind, number, memoryview(frame)[HEADER.size :], now)
        if kind == PROBE:
            self._report_gaps(number)
        elif kind == GAPS:
            self._fill_gaps({acknowledged + offset for offset in frame[HEADER.size : HEADER.size + MAX_AHEAD]})
        return []

    def _agree(self, version: int, tag: bytes, kind: int) -> bool:
        """Whether the frame can be read. If not, the peer is shown our version."""
        ours = self._end.versions
        if tag == self._tag and kind != MISMATCH:
            if version in ours:
                return True
            if version > ours[-1]:
                self._frame(BEAT, self._sent)
                return False

        if tag != self._tag:
            self.mismatch = "it has another swarm name"
        else:
            older = "it" if version < ours[-1] else "this side"
            self.mismatch = f"it speaks protocol version {version}, not {ours[-1]}; {older} must upgrade peerfuse"
        if kind != MISMATCH:
            self._frame(MISMATCH, 0)
        return False

    def _fill_window(self, now: float) -> None:
        while self._backlog.topics and self.window.is_open:
            chunk, is_last = self._backlog.next_chunk(self.window.chunk_bytes(self.version >= PROTOCOL_VERSION))
            self.window.sent(len(chunk), now)
            self._send_numbered(LAST_CHUNK if is_last else CHUNK, chunk, now)

    def _send_numbered(self, kind: int, body: Body, now: float) -> None:
        self._unacknowledged.append((kind, body))
        self._emit(
            HEADER.pack(self.version, self._tag, kind, self.epoch, self.their_epoch, self._sent, self._received) + body
        )
        self._sent += 1
        self._probe_at = min(self._probe_at, now + self._probe_after)

    def _take_acknowledgement(self, acknowledged: int, now: float) -> None:
        newly = len(self._unacknowledged) - (self._sent - acknowledged)
        if newly <= 0 or acknowledged > self._sent:
            return
        for _ in range(newly):
            kind, body = self._unacknowledged.popleft()
            if kind in (CHUNK, LAST_CHUNK):
                self.window.acknowledged(len(body), now)
        self._probe_at = now + self._probe_after if self._unacknowledged else math.inf
        if self._backlog.topics:
            self._fill_window(now)

    def _report_gaps(self, sent: int) -> None:
        offsets = range(min(sent - self._received, MAX_AHEAD))
        self._frame(GAPS, self._sent, bytes(offset for offset in offsets if self._received + offset not in self._early))

    def _fill_gaps(self, lost: set[int]) -> None:
        first = self._sent - len(self._unacknowledged)
        for number in sorted(lost):
            if first <= number < self._sent:
                self._probe_after = PROBE_AFTER_LOSS
                kind, body = self._unacknowledged[number - first]
                self._frame(kind, number, body)

    def _take(self, kind: int, number: int, body: Body, now: float) -> list[bytes]:
        if self._received <= number < self._received + MAX_AHEAD:
            self._early[number] = kind, body

        rate = self._meter.measure(len(body), not self._chunks, now)
        messages = []
        while self._received in self._early:
            kind, body = self._early.pop(self._received)
            self._received += 1
            if kind == WHOLE:
                messages.append(bytes(body))
                continue
            self._chunks.append(body)
            self._chunk_bytes += len(body)
            if self._chunk_bytes > MAX_MESSAGE or len(self._chunks) > MAX_CHUNKS:
                self.reset(now)
                return []
            if kind == LAST_CHUNK:
                messages.append(b"".join(self._chunks))
            if kind != CHUNK:
                self._chunks, self._chunk_bytes = [], 0
        self._frame(ACK, self._sent, rate)  # the sender's window waits for it
        return messages

    def _frame(self, kind: int, number: int, body: Body = b"") -> None:
        header = HEADER.pack(self.version, self._tag, kind, self.epoch, self.their_epoch, number, self._received)
        self._emit(header + body)
