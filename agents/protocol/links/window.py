"""How much bulk a link may have under way: enough to keep it busy, and so little that a small message is not held up.

That is what the link carries in a round trip, and a little more. The receiver sees the link's rate in how fast the
chunks of a message follow each other, and tells it in its acknowledgements. A receiver that is only short of
processor reads in bursts, and so doesn't take the link for a slow one.
"""

import struct
from collections import deque

FIRST, SMALLEST, LARGEST = 128 << 10, 64 << 10, 32 << 20
CHUNKS = 8  # to a window
LARGEST_CHUNK = 256 << 10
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

    @property
    def is_open(self) -> bool:
        return self.under_way < self.size

    @property
    def makes_a_queue(self) -> bool:
        """Maybe, at least. At its smallest it has already given way as far as it can."""
        return self.under_way > 0 and self.size > SMALLEST

    @property
    def chunk_bytes(self) -> int:
        return min(LARGEST_CHUNK, int(self.size) // CHUNKS)

    def hear(self, told: bytes | memoryview, round_trip: float) -> None:
        if len(told) != RATE.size or not (rate := RATE.unpack(told)[0]) > 0:
            return
        self._rates.append(rate)
        rate = sorted(self._rates)[2 * len(self._rates) // 3]  # a train that had to wait for the window reads low
        wanted = rate * (HEADROOM * round_trip + SLACK_SECONDS)
        wanted = min(max(wanted, self.size * FASTEST_FALL), self.size * FASTEST_GROWTH)
        self.size = min(max(wanted, SMALLEST), LARGEST)
