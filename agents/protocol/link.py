"""One link: whole messages, in order and once each, over frames that may be lost, repeated or reordered.

The rules:

- Each end has an epoch, which rises whenever it gives the link up. A frame names the sender's epoch and the
  receiver's. The link is up once a frame has named ours, which proves that it works both ways.
- A higher epoch from the peer means that it restarted or gave up, so we start again too. Nothing sent under
  old epochs is ever delivered.
- A frame is sent again only when the peer reports a gap, never on a timer: TCP under a slow link loses nothing.
- Large messages go in chunks, so a long transfer is not taken for silence.
"""

import hashlib
import math
import struct
from collections import deque
from collections.abc import Callable, Iterator

from peerfuse.fusion.runtime.packing import MAX_MESSAGE

PROTOCOL_VERSION = 2

# Version, swarm, kind, the sender's epoch, the receiver's, a sequence number, and how many have been received.
# The first three fields keep their places in every version, so that a mismatch can be named.
HEADER = struct.Struct("<H8sBQQQQ")
BEAT, PROBE, GAPS, CHUNK, LAST_CHUNK, MISMATCH = range(6)
CHUNK_BYTES = 256 << 10
MAX_FRAME = CHUNK_BYTES + HEADER.size
WINDOW = 256  # frames held ahead of a gap
HELLO_EVERY = 0.5
PROBE_AFTER, PROBE_AFTER_LOSS = 0.3, 0.1  # until a link has lost a frame, an acknowledgement is in no hurry
BEATS_PER_TIMEOUT = 3
Chunk = bytes | memoryview


def swarm_tag(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[:8]


def is_hello(frame: bytes) -> bool:
    """Whether a frame may open a link that we don't have: it names no epoch of ours, or isn't of our version."""
    return len(frame) >= HEADER.size and (frame[19:27] == bytes(8) or HEADER.unpack_from(frame)[0] != PROTOCOL_VERSION)


class Link:
    def __init__(self, tag: bytes, epochs: Iterator[int], timeout: float, emit: Callable[[bytes], None], now: float):
        self._tag, self._epochs, self.timeout, self._emit = tag, epochs, timeout, emit
        self.mismatch = ""  # set when the peer turns out to be of another swarm or version
        self._probe_after = PROBE_AFTER
        self.reset(now)

    def reset(self, now: float) -> None:
        self.up, self.heard_at = False, now
        self.epoch, self._theirs = next(self._epochs), 0
        self._sent = self._received = self._size = 0
        self._unacked: deque[tuple[int, Chunk]] = deque()
        self._early: dict[int, tuple[int, Chunk]] = {}
        self._chunks: list[Chunk] = []
        self._beat_at, self._probe_at = now, math.inf

    @property
    def due(self) -> float:
        return min(self._beat_at, self._probe_at, self.heard_at + self.timeout)

    def silent(self, now: float) -> bool:
        return now >= self.heard_at + self.timeout

    def pause(self, now: float, seconds: float = HELLO_EVERY) -> None:
        """Wait before the next hello."""
        self._beat_at = now + seconds

    def tick(self, now: float) -> None:
        if now >= self._probe_at:
            self._probe_at = now + PROBE_AFTER_LOSS
            self._frame(PROBE, self._sent)
        if now >= self._beat_at:
            self._plan_beat(now)
            self._frame(BEAT, self._sent)

    def send(self, message: bytes, now: float) -> None:
        whole = message if len(message) <= CHUNK_BYTES else memoryview(message)
        for start in range(0, len(message), CHUNK_BYTES):
            kind = CHUNK if start + CHUNK_BYTES < len(message) else LAST_CHUNK
            self._unacked.append((kind, chunk := whole[start : start + CHUNK_BYTES]))
            self._frame(kind, self._sent, chunk)
            self._sent += 1
        self._probe_at = min(self._probe_at, now + self._probe_after)

    def receive(self, frame: bytes, now: float) -> list[bytes]:
        """The messages that this frame completes. The link was lost meanwhile if `epoch` has changed."""
        if len(frame) < HEADER.size:
            return []
        version, tag, kind, source, target, number, acked = HEADER.unpack_from(frame)
        if version != PROTOCOL_VERSION or tag != self._tag:
            other_version = f"it speaks protocol version {version}, not {PROTOCOL_VERSION}"
            self.mismatch = other_version if version != PROTOCOL_VERSION else "it has another swarm name"
            if kind != MISMATCH:
                self._frame(MISMATCH, 0)
            return []
        if self.up and source != self._theirs:
            if source < self._theirs:
                return []
            self.reset(now)
            self.pause(now)
        if target != self.epoch:
            self._emit(HEADER.pack(version, tag, BEAT, self.epoch, source, self._sent, self._received))
            return []
        self.heard_at = now
        if not self.up:
            self.up, self._theirs, self.mismatch = True, source, ""
            self._plan_beat(now)
            self._frame(BEAT, 0)
        self._acknowledge(acked, now)
        if kind in (CHUNK, LAST_CHUNK):
            return self._take(kind, number, memoryview(frame)[HEADER.size :], now)
        if kind == PROBE:
            gaps = [n for n in range(self._received, min(number, self._received + WINDOW)) if n not in self._early]
            self._frame(GAPS, self._sent, bytes(n - self._received for n in gaps))
        elif kind == GAPS:
            first = self._sent - len(self._unacked)
            for lost in sorted({acked + offset for offset in frame[HEADER.size : HEADER.size + WINDOW]}):
                if first <= lost < self._sent:
                    self._probe_after = PROBE_AFTER_LOSS
                    self._frame(self._unacked[lost - first][0], lost, self._unacked[lost - first][1])
        return []

    def _plan_beat(self, now: float) -> None:
        every = self.timeout / BEATS_PER_TIMEOUT  # on a common grid, so that an idle agent wakes once for all links
        self._beat_at = (now // every + 1) * every + 1e-6 if self.up else now + HELLO_EVERY

    def _acknowledge(self, acked: int, now: float) -> None:
        done = len(self._unacked) - (self._sent - acked)
        if done > 0 and acked <= self._sent:
            for _ in range(done):
                self._unacked.popleft()
            self._probe_at = now + self._probe_after if self._unacked else math.inf

    def _take(self, kind: int, number: int, chunk: Chunk, now: float) -> list[bytes]:
        if number == self._received and kind == LAST_CHUNK and not (self._early or self._chunks):
            self._received += 1
            return [bytes(chunk)]
        if self._received <= number < self._received + WINDOW:
            self._early[number] = kind, chunk
        messages = []
        while self._received in self._early:
            kind, chunk = self._early.pop(self._received)
            self._received += 1
            self._chunks.append(chunk)
            self._size += CHUNK_BYTES if kind == CHUNK else len(chunk)
            if self._size > MAX_MESSAGE:
                self.reset(now)
                return []
            if kind == LAST_CHUNK:
                messages.append(b"".join(self._chunks))
                self._chunks, self._size = [], 0
        return messages

    def _frame(self, kind: int, number: int, body: Chunk = b"") -> None:
        self._emit(
            HEADER.pack(PROTOCOL_VERSION, self._tag, kind, self.epoch, self._theirs, number, self._received) + body
        )
