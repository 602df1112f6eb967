"""A prepared job that is one query and one sum, run with nothing looked up or checked a second time.

It is the same method as ever, from where the rows come in, and it sends the same terms. All that is left out is what
can't have changed since the Start was admitted. Whatever can, such as a reload or a rate limit, rules this way out.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from peerfuse.agents.protocol.messages import Addressed, AttemptId, Cost, Ended, Letter, Problem, Repeat, Start, Term
from peerfuse.agents.protocol.node.attempt import Attempt
from peerfuse.agents.protocol.node.audit import Auditor
from peerfuse.agents.protocol.node.calls import Booking
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.job import Part
from peerfuse.fusion.runtime.packing import Parcel, WireError, parcel
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Query, Sum, Total
from peerfuse.tables.rows import Rows
from peerfuse.topology.tree import Tree


class Ready(NamedTuple):
    """What one member keeps for such a job."""

    start: Start
    tree: Tree
    seat: Seat
    parent: str | None
    children: list[str]
    rows: Rows  # like those that will come, but for their values
    method: Callable[[Rows], Method[Any]]
    site: LoadedSite  # these two must still be the agent's
    stamp: int


def get_ready(start: Start, tree: Tree, parent: str | None, part: Part, site: LoadedSite, stamp: int) -> Ready | None:
    """None for a job that can't be run this way."""
    ask, seat, rows = start.ask, part.seat, part.rows
    if not ask.small or ask.masked or ask.schedule != "once" or start.relays or seat.refusal or part.slow_import:
        return None
    if rows is None or not rows.names or rows.texts or rows.cells or seat.site.rows_per_minute:
        return None
    method = part.in_one_sum and part.in_one_sum()
    if method is None or seat.refusal:
        return None
    children = sorted(name for name in tree.neighbours[seat.name] if name != parent)
    blank = replace(rows, values=np.broadcast_to(np.nan, rows.values.shape))  # no site keeps an asker's rows
    return Ready(start.as_kept(), tree, seat, parent, children, blank, method, site, stamp)


class QuickAttempt:
    """It stands in for an `Attempt`."""

    over = lost_vote = False
    asks_the_model = True
    outcome: Parcel | None = None
    auditor: Auditor | None = None
    model_seconds = 0.0
    traffic = 0
    _own: Sum | None = None
    _total: Term | None = None

    def __init__(self, ready: Ready, repeat: Repeat, deadline: float, booking: Booking) -> None:
        self.id: AttemptId = repeat.attempt
        self.deadline, self.booking, self._ready = deadline, booking, ready
        self.start, self.tree, self.seat = ready[:3]
        self.neighbours = ready.tree.neighbours[ready.seat.name]
        self.heard_from: dict[str, Term] = {}
        self.rows = ready.rows.with_values(np.ndarray(ready.rows.values.shape, np.float64, repeat.options))
        self._method = ready.method(self.rows)
        self._messages: list[Addressed] = []
        self._work: Query | None = None

    def resume(self, value: Any = None, error: Exception | None = None) -> None:
        step = self._method.throw(error) if error else self._method.send(value)
        if type(step) is Query:
            self._work = step
        elif type(step) is Sum and step.to == self.id[0] and step.values is not None:
            self._own = step
            self._add_up()
        else:
            raise TypeError("a job that is in one sum took another step")

    def hear(self, peer: str, message: Term | Letter | Ended) -> None:
        if type(message) is not Term or message.step or peer == self._ready.parent:
            raise WireError("a neighbour takes the job for more than one sum")
        self.heard_from[peer] = message
        self._add_up()

    def take_messages(self) -> list[Addressed]:
        messages, self._messages = self._messages, []
        return messages

    def take_work(self) -> Query | None:
        work, self._work = self._work, None
        return work

    def cost(self) -> Cost:
        links, total = len(self.tree.edges), self._total
        assert total is not None and total.values is not None
        each_link = self.rows.nbytes + total.values.nbytes + sum([note.nbytes for note in total.notes.values()])
        return Cost(1, 2 * links, each_link * links, total.queries)

    def problem(self, error: BaseException) -> Problem:
        return Problem.of(error, self.seat.name)

    def _add_up(self) -> None:
        """Eq. 11 towards the opener, once the model and all who lie beyond have been heard."""
        own, ready, seat = self._own, self._ready, self.seat
        if own is None or own.values is None or len(self.heard_from) < len(ready.children):
            return
        values = sums.encode(own.values, own.holds, len(seat.members), False)
        notes = {} if own.note is None else {seat.name: parcel(own.note)}
        queries = 0 if seat.refusal else len(self.rows.values)
        for name in ready.children:
            term = self.heard_from[name]
            if term.values is None or not sums.alike(values, term.values):
                raise WireError("a neighbour's term has another shape")
            values, notes, queries = sums.add([values, term.values]), notes | term.notes, queries + term.queries

        self._total, self.over = Term(self.id, 0, 1, values, notes, queries, None), True
        if ready.parent:
            self._messages.append((ready.parent, self._total))
            return
        try:
            self._method.send(Total(values, notes))
        except StopIteration as stop:
            self.outcome = parcel(stop.value)
        else:
            raise TypeError("a job that is in one sum took another step")


AnyAttempt = Attempt | QuickAttempt
