"""The calls that an agent hands off its loop. A black box takes one at a time, and small jobs go first."""

import itertools
import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from peerfuse.agents.protocol.effects import Call, Outbox, Returned
from peerfuse.agents.protocol.messages import AttemptId
from peerfuse.experts.vote import LATE, OVERRAN, STILL_BUSY, Late, ModelFailure, TimedOut
from peerfuse.fusion.runtime.steps import Compute, Query

OVERRUNS_WAITED_OUT = 2  # time-outs more. A bulk job waits so long for a model that one of its batches overloaded
MAX_COMPUTING = 4  # for bulk jobs; small ones never wait
QUICK_SECONDS = 0.01


def fit_for_a_log(failure: ModelFailure) -> str:
    """A model's own message may quote a cell."""
    if isinstance(failure, TimedOut):
        return str(failure)
    cause = f" with {type(failure.__context__).__name__}" if failure.__context__ else ""
    return f"the model failed{cause}; its asker is told why"


class Booking(NamedTuple):
    """The terms on which one attempt's calls are made."""

    model: int  # its number among those that the agent has loaded
    small: bool
    not_before: float  # when `rows_per_minute` has room for its rows
    vote_by: float  # under `within`
    wait_until: float  # for a model that has overrun


class CallEnd(NamedTuple):
    """The end of a call, as its attempt sees it."""

    attempt: AttemptId
    value: Any
    error: Exception | None
    model_seconds: float = 0.0  # infinite if it overran


class _Order(NamedTuple):
    attempt: AttemptId
    function: Callable[[], Any]
    booking: Booking


@dataclass
class _Line:
    """The queries for one model."""

    waiting: list[_Order] = field(default_factory=list)
    running: int | None = None  # its ticket
    began: float = 0.0
    was_quick: bool = True


class Calls:
    """Each loaded model has a line of its own, so a call that is stuck in an old one holds up nothing of the new."""

    def __init__(self, outbox: Outbox, live: Container[AttemptId]) -> None:
        """The calls of an attempt that is no longer `live` are never begun."""
        self._outbox, self._live, self._tickets = outbox, live, itertools.count()
        self.due = math.inf
        self._owners: dict[int, _Order] = {}  # by ticket, while an attempt waits for the call
        self._lines: dict[int, _Line] = {}
        self._computing: set[int] = set()
        self._to_compute: list[_Order] = []

    def submit(self, attempt: AttemptId, step: Query | Compute, booking: Booking, now: float, timeout: float) -> None:
        order, line = _Order(attempt, step.call, booking), self._lines.get(booking.model)
        if isinstance(step, Compute):
            self._to_compute.append(order)
        elif line and line.running is None and not line.waiting and booking.not_before <= now < booking.vote_by:
            self._begin(line, order, now)
            self.due = min(self.due, now + timeout, booking.vote_by)
            return
        elif line:
            line.waiting.append(order)
        else:
            self._lines = {model: line for model, line in self._lines.items() if line.running or line.waiting}
            self._lines[booking.model] = _Line([order])
        self.due = -math.inf

    def returned(self, call: Returned, now: float) -> CallEnd | None:
        """None if no attempt waits for it any longer."""
        seconds = 0.0
        self._computing.discard(call.ticket)
        if self._to_compute:
            self.due = -math.inf
        for line in self._lines.values():
            if line.waiting:
                self.due = -math.inf
            if line.running == call.ticket:
                seconds = now - line.began
                line.running, line.was_quick = None, call.seconds < QUICK_SECONDS
        order = self._owners.pop(call.ticket, None)
        return order and CallEnd(order.attempt, call.value, call.error, seconds)

    def tick(self, now: float, timeout: float) -> list[CallEnd]:
        """Begin the calls whose turn has come, and return the queries that have failed."""
        self.due = math.inf
        if self._to_compute:
            self._begin_computing()
        failed = []
        for line in self._lines.values():
            if line.waiting:
                failed += self._move_up(line, now, timeout)
            if line.running in self._owners:
                failed += self._watch(line, now, timeout)
        return failed

    def _begin_computing(self) -> None:
        orders, self._to_compute = self._to_compute, []
        for order in orders:
            if order.attempt not in self._live:
                continue
            if order.booking.small or len(self._computing) < MAX_COMPUTING:
                self._computing.add(self._hand_off(order, quick=True))
            else:
                self._to_compute.append(order)

    def _move_up(self, line: _Line, now: float, timeout: float) -> list[CallEnd]:
        orders = [order for order in line.waiting if order.attempt in self._live]
        line.waiting, failed = [], []
        for order in sorted(orders, key=lambda order: not order.booking.small):
            booking = order.booking
            if line.running is None and booking.not_before <= now < booking.vote_by:
                self._begin(line, order, now)
                continue

            give_up_at = math.inf if line.running is None else self._give_up_at(line, booking, timeout)
            if now >= booking.vote_by:
                failed.append(CallEnd(order.attempt, None, Late(LATE)))
            elif now >= give_up_at:
                failed.append(CallEnd(order.attempt, None, TimedOut(STILL_BUSY)))
            else:
                line.waiting.append(order)
                its_turn_at = booking.not_before if booking.not_before > now else math.inf
                self.due = min(self.due, booking.vote_by, give_up_at, its_turn_at)
        return failed

    def _begin(self, line: _Line, order: _Order, now: float) -> None:
        quick = line.was_quick and order.booking.vote_by == math.inf  # a vote that is late must not hold the loop
        line.running, line.began = self._hand_off(order, quick), now

    def _give_up_at(self, line: _Line, booking: Booking, timeout: float) -> float:
        """A thread can't be stopped, and a second call into the same model may not be safe."""
        overrun_at = line.began + timeout
        if booking.small:
            return overrun_at
        return max(overrun_at, min(booking.wait_until, overrun_at + OVERRUNS_WAITED_OUT * timeout))

    def _watch(self, line: _Line, now: float, timeout: float) -> list[CallEnd]:
        assert line.running is not None
        attempt, _, booking = self._owners[line.running]
        overrun_at = line.began + timeout
        if now < min(overrun_at, booking.vote_by):
            self.due = min(self.due, overrun_at, booking.vote_by)
            return []
        del self._owners[line.running]
        if now < overrun_at:
            return [CallEnd(attempt, None, Late(LATE))]
        return [CallEnd(attempt, None, TimedOut(f"{OVERRAN} ({timeout:g} s)"), math.inf)]

    def _hand_off(self, order: _Order, quick: bool) -> int:
        ticket = 1 + next(self._tickets)
        self._owners[ticket] = order
        self._outbox.call(Call(ticket, order.function, quick))
        return ticket
