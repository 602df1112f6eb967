"""One agent's part in one attempt: it runs the method, and turns its steps into messages along the tree."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from peerfuse._types import Array
from peerfuse.agents.protocol.messages import OVERRAN, Addressed, Cost, Ended, Letter, Problem, Start, Term
from peerfuse.agents.protocol.node.audit import Auditor
from peerfuse.agents.protocol.node.calls import Booking
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.job import Part
from peerfuse.fusion.runtime.packing import Parcel, WireError
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import NO_TOTAL, Compute, Method, Query, Receive, Send, Step, Sum, Total
from peerfuse.topology.summation import TreeSum
from peerfuse.topology.tree import Tree

MAX_SUMS_AHEAD = 64  # of a neighbour that has not waited for their totals
MAX_UNREAD_LETTERS = 16  # from one sender
NOT_YET: Any = object()  # in place of a step's result


class Subtotal(NamedTuple):
    """Of some of the members."""

    values: Array | None
    notes: dict[str, Parcel]
    queries: int
    model_seconds: dict[str, float] | None  # in a bulk job


RELAYED = Subtotal(None, {}, 0, None)  # in place of the own term of a member that only relays


def add(parts: list[Subtotal]) -> Subtotal:
    if parts[0] is RELAYED:
        parts = parts[1:]
    values, notes, queries, seconds = parts[0]
    for part in parts[1:]:
        if not sums.alike(values, part.values):
            raise WireError("a neighbour's term has another shape")
        if part.notes:
            notes = notes | part.notes
        if part.model_seconds:
            seconds = (seconds or {}) | part.model_seconds
        queries += part.queries
    if values is not None:
        values = sums.add([part.values for part in parts])  # type: ignore[misc]
    return Subtotal(values, notes, queries, seconds)


def relaying(start: Start, name: str) -> Part:
    """The part of a member that lacks the job's feature. It adds up what passes, until a neighbour has ended."""

    def method() -> Method[None]:
        while (yield Sum()) is not None:
            pass

    seat = Seat(name, (), start.opener, start.quorum, start.ask.masked, start.with_old, None, Gate())
    seat.withdraw("it lacks the job's feature")
    return Part(seat, method(), None, None)


class Attempt:
    """After `resume` or `hear`, there may be messages to send, and work to hand off; or the attempt may be `over`."""

    def __init__(
        self, start: Start, tree: Tree, part: Part, deadline: float, booking: Booking, at_step: Callable[[int], None]
    ) -> None:
        self.id, self.start, self.tree, self.deadline, self.booking = start.attempt, start, tree, deadline, booking
        self.seat, self._method, self._rows = part.seat, part.method, part.rows
        self.neighbours = tree.neighbours[self.seat.name]
        self._at_step = at_step
        self._rounds = tree.diameter if start.ask.schedule == "rounds" and not start.relays else None
        self._relays = self.seat.name in start.relays
        # A relay or an older member can't tell that a total is for one member alone, so then all get every total.
        self._may_direct = self._rounds is None and not (start.with_old or start.relays)

        self.over = False
        self.outcome: Parcel | None = None  # at the opener
        self._messages: list[Addressed] = []
        self._work: Query | Compute | None = None

        self.heard_from: set[str] = set()  # the neighbours that have sent a term
        self.model_seconds = 0.0  # of this site's own calls
        self.lost_vote = False  # to a failure of the model
        self.traffic = 0  # bytes, to and from this agent
        self.auditor: Auditor | None = None  # if anyone observes
        self.asks_the_model = False  # in its latest call; else that was only arithmetic
        self._has_spoken = False
        self._sums_done = self._bytes = 0
        self._last_total = Subtotal(None, {}, 0, None)
        self._sums: dict[int, TreeSum[Subtotal]] = {}
        self._own: Subtotal | None = None  # set while a sum is under way
        self._to: str | None = None  # the one member that needs the total of the latest sum
        self._ended: tuple[str, int] | None = None  # a neighbour that has finished, and after how many sums

        self._awaited: str | None = None  # set while a letter is waited for
        self._letters: dict[str, deque[Parcel]] = defaultdict(deque)

    def resume(self, value: Any = None, error: Exception | None = None) -> None:
        """Run the method until it must wait."""
        try:
            step = self._method.throw(error) if error else self._method.send(value)
            while (result := self._begin(step)) is not NOT_YET:
                step = self._method.send(result)
        except StopIteration as stop:
            self.over, self.outcome = True, stop.value
            self._take_leave()

    def hear(self, peer: str, message: Term | Letter | Ended) -> None:
        if isinstance(message, Term):
            self.heard_from.add(peer)
            if message.step > self._sums_done + MAX_SUMS_AHEAD:
                raise WireError("a neighbour is too many sums ahead")
            if message.step >= self._sums_done:
                self._sum(message.step).hear(peer, message.round, Subtotal(*message[3:]))
            result = self._advance_sum()
        elif isinstance(message, Letter):
            self._route(message)
            result = self._next_letter()
        else:
            self._ended = peer, message.sums
            result = self._advance_sum()
        if result is not NOT_YET:
            self.resume(result)

    def take_messages(self) -> list[Addressed]:
        """They are on record by the time that they are returned."""
        messages, self._messages = self._messages, []
        if self.auditor:
            self.auditor.update(self._has_spoken or self._sums_done > 0)
            self._has_spoken |= bool(messages)
        return messages

    def take_work(self) -> Query | Compute | None:
        work, self._work = self._work, None
        return work

    def cost(self) -> Cost:
        links = len(self.tree.edges)
        row_bytes = self._rows.nbytes * links if self._rows else 0
        _, _, queries, model_seconds = self._last_total
        messages = self._sums_done * 2 * links * (self._rounds or 1)
        return Cost(self._sums_done, messages, self._bytes + row_bytes, queries, model_seconds)

    def problem(self, error: BaseException) -> Problem:
        problem, seconds = Problem.of(error, self.seat.name), self._last_total.model_seconds
        return problem._replace(code=OVERRAN) if seconds and math.inf in seconds.values() else problem

    def _count_bytes(self, values: Array | None, notes: dict[str, Parcel]) -> None:
        """In each round, a term crosses every link both ways, and a note one way. None goes back if it is directed."""
        term = 0 if values is None else values.nbytes
        each_link = (1 if self._to and self._may_direct else 2) * term + sum(note.nbytes for note in notes.values())
        self._bytes += each_link * len(self.tree.edges) * (self._rounds or 1)

    def _take_leave(self) -> None:
        """A neighbour that expects another sum must not wait for it. A small job can't afford to say so."""
        if self._to is None or self.start.relays:
            self._messages += [(name, Ended(self.id, self._sums_done)) for name in self.neighbours]

    def _begin(self, step: Step) -> Any:
        """The step's result, if it is there at once."""
        if isinstance(step, Sum):
            return self._begin_sum(step)
        if isinstance(step, Send):
            self._route(Letter(self.id, self.seat.name, step.to, step.parcel))
            return None
        if isinstance(step, Receive):
            self._awaited = step.sender
            return self._next_letter()
        self._work, self.asks_the_model = step, isinstance(step, Query)
        return NOT_YET

    def _begin_sum(self, step: Sum) -> Any:
        self._at_step(self._sums_done + 1)
        self._to = step.to
        notes: dict[str, Any] = {} if step.note is None else {self.seat.name: step.note}
        timed = self._rows is not None and self.model_seconds and not self.booking.small
        seconds = {self.seat.name: self.model_seconds} if timed else None
        self._own = RELAYED if self._relays else Subtotal(step.values, notes, self.seat.queries, seconds)
        return self._advance_sum()

    def _sum(self, step: int) -> TreeSum[Subtotal]:
        if step not in self._sums:
            self._sums[step] = TreeSum(self.neighbours, add, self._rounds)
        return self._sums[step]

    def _advance_sum(self) -> Any:
        if self._own is None:
            return NOT_YET
        step = self._sums_done
        if self._ended and step >= self._ended[1]:
            if self._relays:
                return None
            raise RuntimeError(f"it expects another sum, but {self._ended[0]} has ended the job")

        current, name = self._sum(step), self.seat.name
        if self._to is None or not self._may_direct:
            for peer, round_, subtotal in current.advance(self._own):
                self._messages.append((peer, Term(self.id, step, round_, *subtotal)))
            next_hop, total = None, current.total
        else:
            next_hop = None if self._to == name else self.tree.next_hop(name, self._to)
            total = current.towards(self._own, next_hop)
        if total is None:
            return NOT_YET

        del self._sums[step]
        self._own, self._sums_done = None, step + 1
        if next_hop:
            self._messages.append((next_hop, Term(self.id, step, 1, *total)))
            return NO_TOTAL
        values, notes, _, _ = self._last_total = total
        if self.seat.opens:
            self._count_bytes(values, notes)
        return Total(values, notes)

    def _route(self, letter: Letter) -> None:
        if letter.to not in self.tree.neighbours or letter.sender not in self.tree.neighbours:
            raise WireError("a letter names a site that is not a member")
        if letter.to != self.seat.name:
            self._messages.append((self.tree.next_hop(self.seat.name, letter.to), letter))
        elif len(self._letters[letter.sender]) < MAX_UNREAD_LETTERS:
            self._letters[letter.sender].append(letter.parcel)
        else:
            raise WireError("too many unread letters")

    def _next_letter(self) -> Any:
        if self._awaited is None or not self._letters[self._awaited]:
            return NOT_YET
        sender, self._awaited = self._awaited, None
        return self._letters[sender].popleft()
