"""Prepared jobs: what is the same from one attempt to the next travels once, as a database prepares a statement.

A Start asks the members to keep it under a number. Once it has succeeded, all have it, and the opener sends a Repeat
in its place. A member makes the whole Start of that again, and admits it as it does any other, unless it has the job
`Ready` (see quick.py). A member that no longer has the number says so, and is sent a Start.
"""

import itertools
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

import numpy as np

from peerfuse.agents.protocol.messages import Repeat, Start
from peerfuse.agents.protocol.node.quick import Ready
from peerfuse.fusion.runtime.packing import Parcel, head_of

MOST_PREPARED = 32  # at an opener
MOST_KEPT = 256  # at a member, for all openers
SMALL_OPTIONS = 32 << 10  # bytes; more are not worth a copy to save their head
NO_HEAD = b""
K = TypeVar("K")
V = TypeVar("V")


class Preparations:
    """The opener's side. Options that keep coming with one head, such as one row of the same columns, get a number."""

    def __init__(self, first_number: int) -> None:
        self._new_numbers = itertools.count(first_number)  # each Start has its own, so a number never has two heads
        self._by_head: dict[tuple[Hashable, bytes], int] = {}
        self._latest: dict[Hashable, int] = {}  # for options with any other head
        self._seen_once: dict[tuple[Hashable, bytes], None] = {}

    def shortest(self, start: Start) -> tuple[Start, Repeat | None]:
        """The Start, marked to be kept; or as it is, with the Repeat that stands for it."""
        ask, key, head = start.ask, _key(start), _head(start)
        if head and (number := self._by_head.get((key, head))):
            return start, Repeat(start.attempt, number, ask.seconds, ask.within, True, ask.options.data[len(head) :])
        if key not in self._latest or (key, head) in self._seen_once:
            return start._replace(keep=next(self._new_numbers)), None
        if head:
            _put(self._seen_once, (key, head), None, MOST_PREPARED)
        return start, Repeat(start.attempt, self._latest[key], ask.seconds, ask.within, False, ask.options.data)

    def succeeded(self, start: Start) -> None:
        """For one that was marked to be kept."""
        key, head = _key(start), _head(start)
        self._seen_once.pop((key, head), None)
        _put(self._by_head, (key, head), start.keep, MOST_PREPARED)
        _put(self._latest, key, start.keep, MOST_PREPARED)

    def forget(self, start: Start) -> None:
        key = _key(start)
        self._by_head.pop((key, _head(start)), None)
        self._latest.pop(key, None)


class KeptJob(NamedTuple):
    start: Start  # without its options
    head: bytes
    ready: Ready | None

    def start_of(self, repeat: Repeat) -> Start:
        attempt, _, seconds, within, is_body, sent = repeat
        options = Parcel(np.frombuffer(self.head + sent if is_body else sent, np.uint8))
        ask = self.start.ask._replace(options=options, seconds=seconds, within=within)
        return self.start._replace(attempt=attempt, ask=ask)


class Kept(dict[tuple[str, int], KeptJob]):
    """A member's side, by opener and number."""

    def keep(self, start: Start, ready: Ready | None) -> None:
        _put(self, (start.opener, start.keep), KeptJob(start.as_kept(), _head(start), ready), MOST_KEPT)


def _key(start: Start) -> Hashable:
    """All that a Repeat doesn't carry, but for the job's number, which only the opener reads."""
    ask = start.ask
    return start[1:5], start.relays, ask.kind, ask.schedule, ask.masked, ask.small, ask.target, tuple(ask.needs.items())


def _head(start: Start) -> bytes:
    """Of its options: all but their arrays' contents."""
    options = start.ask.options
    return bytes(head_of(options)) if len(options) <= SMALL_OPTIONS else NO_HEAD


def _put(table: dict[K, V], key: K, value: V, most: int) -> None:
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
