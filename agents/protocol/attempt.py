"""One agent's part in one attempt: it runs the method, and turns its steps into messages along the tree."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from peerfuse._types import Array
from peerfuse.agents.protocol.messages import Addressed, Letter, Start, Term
from peerfuse.fusion.runtime import masks
from peerfuse.fusion.runtime.packing import WireError
from peerfuse.fusion.runtime.steps import Compute, Method, Query, Receive, Seat, Send, Step, Sum, Total
from peerfuse.topology.summation import TreeSum
from peerfuse.topology.tree import Tree

MAX_UNREAD_LETTERS = 16  # from one sender
Partial = tuple[Array | None, dict[str, Any], int]  # the values, notes and queries of some of the members


def add(parts: list[Partial]) -> Partial:
    """The one place where terms are added. Masked terms are digits, and are added as such."""
    values, notes, queries = parts[0]
    arrays = []
    for more, more_notes, more_queries in parts[1:]:
        if values is not None and more is not None and more.shape == values.shape and more.dtype == values.dtype:
            arrays.append(more)
        elif more is not values:
            raise WireError("a neighbour's term has another shape")
        notes = notes | more_notes if more_notes else notes
        queries += more_queries
    if values is not None and arrays:
        values = masks.add([values, *arrays]) if values.dtype == masks.DIGIT else sum(arrays, values)
    return values, notes, queries


class Attempt:
    """After any call, `outbox` holds messages to send, `work` a call to make, and `result` is set once it is over."""

    def __init__(
        self,
        start: Start,
        tree: Tree,
        seat: Seat,
        method: Method[dict[str, Any]],
        at_step: Callable[[int], None],
    ) -> None:
        self.start, self.tree, self.seat = start, tree, seat
        self.neighbours = tree.neighbours[seat.name]
        self.outbox: list[Addressed] = []
        self.unhurried: list[Addressed] = []  # to send some time after the result
        self.work: Query | Compute | None = None
        self.result: dict[str, Any] | None = None
        self.sums = self.queries = self.term_bytes = 0
        self.rounds = tree.diameter if start.ask.schedule == "rounds" else None
        self._method, self._at_step = method, at_step
        self._sums: dict[int, TreeSum[Partial]] = {}
        self._own: Partial | None = None  # set while a sum is under way
        self._can_wait = False
        self._awaited: str | None = None  # set while a letter is waited for
        self._letters: dict[str, deque[Any]] = defaultdict(deque)

    def resume(self, value: Any = None, error: BaseException | None = None) -> None:
        """Run the method until it must wait."""
        try:
            step = self._method.throw(error) if error else self._method.send(value)
            while (ready := self._begin(step)) is not None:
                step = self._method.send(ready[0])
        except StopIteration as stop:
            self.result = stop.value

    def hear(self, peer: str, message: Term | Letter) -> None:
        if isinstance(message, Letter):
            self._route(message)
            ready = self._next_letter()
        else:
            if message.step in (self.sums, self.sums + 1):  # a neighbour can't be further ahead without our term
                self._sum(message.step).hear(peer, message.round, message[3:])
            ready = self._advance_sum()
        if ready is not None:
            self.resume(ready[0])

    def _begin(self, step: Step) -> tuple[Any] | None:
        """The step's result, if it is there at once."""
        if self.unhurried:  # the job goes on, so the others need that total now
            self.outbox, self.unhurried = self.outbox + self.unhurried, []
        if isinstance(step, Sum):
            self._at_step(self.sums + 1)
            # In a single pass, nothing that the opener hears depends on what it sends.
            values, self._can_wait = step.values, step.can_wait and self.rounds is None and self.seat.opens
            self.term_bytes += 0 if values is None else values.nbytes
            self._own = values, {} if step.note is None else {self.seat.name: step.note}, self.seat.queries
            return self._advance_sum()
        if isinstance(step, Send):
            self._route(Letter(self.start.attempt, self.seat.name, step.to, step.payload))
            return (None,)
        if isinstance(step, Receive):
            self._awaited = step.sender
            return self._next_letter()
        self.work = step
        return None

    def _sum(self, step: int) -> TreeSum[Partial]:
        if step not in self._sums:
            self._sums[step] = TreeSum(self.neighbours, add, self.rounds)
        return self._sums[step]

    def _advance_sum(self) -> tuple[Total] | None:
        if self._own is None:
            return None
        current, box = self._sum(self.sums), self.unhurried if self._can_wait else self.outbox
        for peer, round_, part in current.advance(self._own):
            box.append((peer, Term(self.start.attempt, self.sums, round_, *part)))
        if current.total is None:
            return None
        values, notes, self.queries = current.total
        del self._sums[self.sums]
        self._own = None
        self.sums += 1
        return (Total(values, notes),)

    def _route(self, letter: Letter) -> None:
        if letter.to not in self.tree.neighbours or letter.sender not in self.tree.neighbours:
            raise WireError("a letter names a site that is not a member")
        if letter.to != self.seat.name:
            self.outbox.append((self.tree.next_hop(self.seat.name, letter.to), letter))
        elif len(self._letters[letter.sender]) < MAX_UNREAD_LETTERS:
            self._letters[letter.sender].append(letter.payload)
        else:
            raise WireError("too many unread letters")

    def _next_letter(self) -> tuple[Any] | None:
        if self._awaited is None or not self._letters[self._awaited]:
            return None
        sender, self._awaited = self._awaited, None
        return (self._letters[sender].popleft(),)
