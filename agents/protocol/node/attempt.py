"""One agent's part in one attempt: it runs the method, and turns its steps into messages along the tree."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from peerfuse._types import Array
from peerfuse.agents.protocol.audit import Audit, Outcome
from peerfuse.agents.protocol.calls import Booking
from peerfuse.agents.protocol.link import SMALL_BYTES
from peerfuse.agents.protocol.messages import OVER, Abort, Addressed, Cost, Ended, Letter, Problem, Start, Term
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.job import Part
from peerfuse.fusion.runtime.packing import Parcel, WireError
from peerfuse.fusion.runtime.steps import Compute, Query, Receive, Send, Step, Sum, Total
from peerfuse.topology.summation import TreeSum
from peerfuse.topology.tree import Tree

MAX_UNREAD_LETTERS = 16  # from one sender
NOT_YET: Any = object()  # in place of a step's result


class Subtotal(NamedTuple):
    """Of some of the members."""

    values: Array | None
    notes: dict[str, Parcel]
    queries: int
    model_seconds: dict[str, float] | None  # in a bulk job


def add(parts: list[Subtotal]) -> Subtotal:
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


class Attempt:
    """After `resume` or `hear`, there may be messages to send, and work to hand off; or the attempt may be `over`."""

    def __init__(
        self, start: Start, tree: Tree, part: Part, deadline: float, booking: Booking, at_step: Callable[[int], None]
    ) -> None:
        self.id, self.start, self.tree, self.deadline, self.booking = start.attempt, start, tree, deadline, booking
        self.seat, self._method, self._rows = part.seat, part.method, part.rows
        self.neighbours = tree.neighbours[self.seat.name]
        self._at_step = at_step
        self._rounds = tree.diameter if start.ask.schedule == "rounds" else None

        self.over = False
        self.outcome: Parcel | None = None  # at the opener
        self.unhurried: list[Addressed] = []  # to send some time after the outcome
        self._messages: list[Addressed] = []
        self._work: Query | Compute | None = None

        self.heard_from: set[str] = set()  # the neighbours that have sent a term
        self.model_seconds = 0.0  # of this site's own calls
        self.lost_vote = False  # to a failure of the model
        self.traffic = 0  # bytes, to and from this agent
        self.audit: tuple[Audit, float] | None = None  # if anyone observes: how it began, and when
        self._sums_done = self._bytes = 0
        self._last_total = Subtotal(None, {}, 0, None)
        self._sums: dict[int, TreeSum[Subtotal]] = {}
        self._own: Subtotal | None = None  # set while a sum is under way
        self._likely_last = self._holding = self._large = False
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
            if message.step - self._sums_done in (0, 1):  # a neighbour can't be further ahead without our term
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
        messages, self._messages = self._messages, []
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

    def last_audit(self, problem: Problem, now: float) -> Audit | None:
        if self.audit is None:
            return None
        audit, began = self.audit
        outcome: Outcome = "dropped" if problem.kind in ("retry", "stranger", "late") else "failed"
        if audit.refusal:
            outcome = "refused"
        elif self.lost_vote:
            outcome = "no vote"
        elif problem == OVER:
            outcome = "ok"
        seconds = now - began
        model_seconds = min(self.model_seconds, seconds)
        return audit._replace(outcome=outcome, seconds=seconds, model_seconds=model_seconds, bytes=self.traffic)

    def _count_bytes(self, values: Array | None, notes: dict[str, Parcel]) -> None:
        """In each round, a term crosses every link both ways, and a note one way."""
        term = 0 if values is None else values.nbytes
        each_link = 2 * term + sum(note.nbytes for note in notes.values())
        self._bytes += each_link * len(self.tree.edges) * (self._rounds or 1)

    def _take_leave(self) -> None:
        if not self._likely_last:  # a neighbour that expects another sum must not wait for it
            self._messages += [(name, Ended(self.id, self._sums_done)) for name in self.neighbours]
        elif self.unhurried and self._large:  # the others have no use for the total, and the links have for the room
            done = Abort(self.id, self.seat.name, OVER)
            self._messages += [(name, done) for name in self.neighbours]
            self.unhurried = []
            if self._last_total.values is not None:
                self._bytes -= self._last_total.values.nbytes * len(self.tree.edges)

    def _begin(self, step: Step) -> Any:
        """The step's result, if it is there at once."""
        if self.unhurried:  # the job goes on, so the others need that total now
            self._messages += self.unhurried
            self.unhurried = []
        if isinstance(step, Sum):
            return self._begin_sum(step)
        if isinstance(step, Send):
            self._route(Letter(self.id, self.seat.name, step.to, step.parcel))
            return None
        if isinstance(step, Receive):
            self._awaited = step.sender
            return self._next_letter()
        self._work = step
        return NOT_YET

    def _begin_sum(self, step: Sum) -> Any:
        self._at_step(self._sums_done + 1)
        size = 0 if step.values is None else step.values.nbytes
        self._likely_last = step.likely_last
        # In a single pass, nothing that the opener hears depends on what it sends.
        self._holding = step.likely_last and self._rounds is None and self.seat.opens
        self._large = size > SMALL_BYTES or self.start.ask.options.nbytes > SMALL_BYTES

        notes: dict[str, Any] = {} if step.note is None else {self.seat.name: step.note}
        timed = self._rows is not None and self.model_seconds and not self.booking.small
        seconds = {self.seat.name: self.model_seconds} if timed else None
        self._own = Subtotal(step.values, notes, self.seat.queries, seconds)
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
            raise RuntimeError(f"it expects another sum, but {self._ended[0]} has ended the job")

        current, box = self._sum(step), self.unhurried if self._holding else self._messages
        for peer, round_, subtotal in current.advance(self._own):
            box.append((peer, Term(self.id, step, round_, *subtotal)))
        if current.total is None:
            return NOT_YET

        values, notes, _, _ = self._last_total = current.total
        if self.seat.opens:
            self._count_bytes(values, notes)
        del self._sums[step]
        self._own = None
        self._sums_done += 1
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
