"""How much bulk a link may have under way: enough to keep it busy, and so little that a small message is not held up.

That is what the link carries in a round trip, and a little more. The receiver sees the link's rate in how fast the
chunks of a message follow each other, and tells it in its acknowledgements. A receiver that is only short of
processor reads in bursts, and so doesn't take the link for a slow one.
"""

import struct
from collections import Counter, deque
from collections.abc import Hashable

FIRST, SMALLEST, LARGEST = 128 << 10, 64 << 10, 32 << 20
CHUNKS = 8  # to a window
LARGEST_CHUNK = 256 << 10
QUICK_CHUNK, QUICK_RATE = 1 << 20, 100e6  # on a link of so many bytes a second, even this holds nothing up
SLOW_SECONDS = 0.2  # to acknowledge such a chunk, after which the link is measured afresh
HEADROOM, SLACK_SECONDS = 1.25, 0.025  # on the round trip
TRAIN = 3  # chunks, over which one rate is measured
FASTEST_GROWTH, FASTEST_FALL = 1.5, 0.9  # for each chunk
RATE = struct.Struct("<f")  # in bytes a second


class RateMeter:
    """The receiver's side."""

    def __init__(self) -> None:
        self._train: deque[tuple[float, int]] = deque(maxlen=TRAIN + 1)  # when each chunk came, and its bytes

    def measure(self, size: int, begins_message: bool, now: float) -> bytes:
        """What to tell the sender after this chunk, which may be nothing."""
        if begins_message:  # the link may have been idle before it
            self._train.clear()
        self._train.append((now, size))
        if len(self._train) <= TRAIN:
            return b""
        (began, _), *chunks = self._train
        return RATE.pack(sum(size for _, size in chunks) / max(now - began, 1e-6))


class Window:
    """The sender's side."""

    def __init__(self) -> None:
        self.size: float = FIRST
        self.under_way = 0
        self._rates: deque[float] = deque(maxlen=7)
        self._is_quick = False
        self._sent_at = 0.0  # the latest chunk

    @property
    def is_open(self) -> bool:
        return self.under_way < self.size

    @property
    def makes_a_queue(self) -> bool:
        """Maybe, at least. At its smallest it has already given way as far as it can."""
        return self.under_way > 0 and self.size > SMALLEST

    def chunk_bytes(self, may_be_large: bool) -> int:
        if may_be_large and self._is_quick and self.size >= QUICK_CHUNK:
            return QUICK_CHUNK
        return min(LARGEST_CHUNK, int(self.size) // CHUNKS)

    def sent(self, size: int, now: float) -> None:
        self.under_way, self._sent_at = self.under_way + size, now

    def acknowledged(self, size: int, now: float) -> None:
        self.under_way -= size
        if size > LARGEST_CHUNK and now - self._sent_at > SLOW_SECONDS:
            self._is_quick = False

    def hear(self, told: bytes | memoryview, round_trip: float) -> None:
        if len(told) != RATE.size or not (rate := RATE.unpack(told)[0]) > 0:
            return
        self._rates.append(rate)
        rate = sorted(self._rates)[2 * len(self._rates) // 3]  # a train that had to wait for the window reads low
        self._is_quick = rate >= QUICK_RATE
        wanted = rate * (HEADROOM * round_trip + SLACK_SECONDS)
        wanted = min(max(wanted, self.size * FASTEST_FALL), self.size * FASTEST_GROWTH)
        self.size = min(max(wanted, SMALLEST), LARGEST)


class Backlog:
    """A message's topic is its attempt, or its job. Those of one topic never overtake each other."""

    def __init__(self) -> None:
        self._messages: deque[tuple[Hashable, memoryview]] = deque()
        self.topics: Counter[Hashable] = Counter()  # of the messages that wait
        self._sent = 0  # bytes, of the first message

    def add(self, message: bytes, topic: Hashable) -> None:
        self._messages.append((topic, memoryview(message)))
        self.topics[topic] += 1

    def next_chunk(self, size: int) -> tuple[memoryview, bool]:
        """And whether it ends its message."""
        topic, message = self._messages[0]
        chunk = message[self._sent : self._sent + size]
        self._sent += len(chunk)
        if self._sent < len(message):
            return chunk, False

        self._messages.popleft()
        self._sent = 0
        self.topics[topic] -= 1
        if not self.topics[topic]:
            del self.topics[topic]
        return chunk, True

    def discard(self, topic: Hashable) -> bool:
        """Returns whether a part of one of its messages has left already."""
        if self.topics.pop(topic, None) is None:
            return False
        begun = self._sent > 0 and self._messages[0][0] == topic
        if begun:
            self._sent = 0
        self._messages = deque(entry for entry in self._messages if entry[0] != topic)
        return begun
