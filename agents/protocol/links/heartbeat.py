"""What a heartbeat tells: the link's round trip, and how much patience its sender asks for."""

import math
import struct
from collections import deque

from peerfuse.topology.delays import MOST_SAMPLES

BODY = struct.Struct("<ddf")  # the sender's clock; the receiver's, as last heard and run on since; the patience
LAST_FEW = 4
ENOUGH_SAMPLES = 2  # the first may include the handshake


class Heartbeats:
    def __init__(self) -> None:
        self.their_patience = 0.0
        self._their_lead = math.nan  # of their clock over ours, less the time that their last beat took to come
        self.samples: deque[float] = deque(maxlen=MOST_SAMPLES)  # of the round trip
        self.round_trip = 0.0  # the least of the last few, since waiting only ever adds to one

    @property
    def is_measured(self) -> bool:
        return len(self.samples) >= ENOUGH_SAMPLES

    def body(self, now: float, patience: float) -> bytes:
        return BODY.pack(now, now + self._their_lead, patience)

    def hear(self, body: bytes | memoryview, now: float, loaded: bool) -> None:
        """On a link that is `loaded` with bulk, a beat has queued, and can only show the round trip to be shorter."""
        if len(body) != BODY.size:
            return
        their_clock, our_clock, patience = BODY.unpack(body)
        self._their_lead = their_clock - now
        self.their_patience = patience if patience >= 0 else 0.0
        round_trip = now - our_clock
        if 0 <= round_trip < math.inf and not (loaded and self.samples and round_trip > self.round_trip):
            self.samples.append(round_trip)
            self.round_trip = min(list(self.samples)[-LAST_FEW:])
