"""What a party and a relay say to each other, inside the encrypted connection between the two.

A stream carries the bytes of one CURVE connection between two parties, so the relay can't read them. Nor are they
ever sent again: if some are lost, that connection fails its next check, and the parties open another.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

RELAY_VERSION = 1
HEADER = struct.Struct("<BBI")  # the version, the kind, and the stream's number on this connection
NUMBERS = 1 << 32


class FrameKind(IntEnum):
    PING = 0  # the relay sends it back. An agent's streams go to the connection that it opened last
    OPEN = 1  # to the relay, with an agent's name and an odd number; from it, with an even number
    DATA = 2
    CLOSE = 3  # from the relay, perhaps with one of the REASONS


ABSENT, TOO_MANY = b"absent", b"full"
REASONS = {ABSENT: "it is not connected to the relay", TOO_MANY: "the relay has too many streams for us, or for it"}


class RelayFrame(NamedTuple):
    kind: FrameKind
    stream: int = 0
    body: bytes | memoryview = b""

    def encode(self) -> bytes:
        return HEADER.pack(RELAY_VERSION, self.kind, self.stream) + self.body


def decode(data: bytes | memoryview) -> RelayFrame | None:
    """None for anything that this version doesn't know."""
    if len(data) < HEADER.size:
        return None
    version, kind, stream = HEADER.unpack_from(data)
    if version != RELAY_VERSION or kind >= len(FrameKind):
        return None
    return RelayFrame(FrameKind(kind), stream, memoryview(data)[HEADER.size :])
