"""What a heartbeat tells: the link's round trip, and how much patience its sender asks for."""

import math
import struct
from collections import deque

BODY = struct.Struct("<ddf")  # the sender's clock; the receiver's, as last heard and run on since; the patience
SAMPLES = 4
ENOUGH_SAMPLES = 2  # the first may include the handshake


class Heartbeats:
    def __init__(self) -> None:
        self.their_patience = 0.0
        self._their_lead = math.nan  # of their clock over ours, less the time that their last beat took to come
        self._round_trips: deque[float] = deque(maxlen=SAMPLES)

    @property
    def round_trip(self) -> float:
        """The least of the last few, since waiting only ever adds to one. Zero until there is any."""
        return min(self._round_trips, default=0.0)

    @property
    def is_measured(self) -> bool:
        return len(self._round_trips) >= ENOUGH_SAMPLES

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
        if 0 <= round_trip < math.inf and not (loaded and self._round_trips and round_trip > self.round_trip):
            self._round_trips.append(round_trip)
