"""The calls that an agent has handed off its loop. A black box takes one at a time, under a time limit."""

import itertools
import math
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field

from peerfuse.agents.protocol.effects import Call, Outbox
from peerfuse.agents.protocol.messages import AttemptId
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.steps import Compute, Query


@dataclass
class _Line:
    """The queries for one model."""

    waiting: deque[tuple[AttemptId, Query]] = field(default_factory=deque)
    running: int | None = None  # its ticket
    due: float = math.inf
    overdue: bool = False


class Calls:
    """Each loaded model has a line of its own, so a call that is stuck in an old one holds up nothing of the new."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._tickets = outbox, itertools.count()
        self._owners: dict[int, AttemptId] = {}
        self._lines: dict[int, _Line] = {}  # by the model's number, while they are in use

    @property
    def due(self) -> float:
        return min([line.due for line in self._lines.values()], default=math.inf)

    def submit(self, attempt: AttemptId, step: Query | Compute, model: int) -> None:
        if isinstance(step, Query):
            self._lines.setdefault(model, _Line()).waiting.append((attempt, step))
        else:
            self._hand_off(attempt, step)

    def returned(self, ticket: int) -> AttemptId | None:
        """The attempt that waits for this call, if one still does."""
        for model, line in list(self._lines.items()):
            if line.running == ticket:
                line.running, line.overdue, line.due = None, False, math.inf
                if not line.waiting:
                    del self._lines[model]
        return self._owners.pop(ticket, None)

    def tick(self, now: float, timeout: float, live: Container[AttemptId]) -> list[tuple[AttemptId, ModelFailure]]:
        """Start the next queries, and return those that have failed."""
        failed = []
        for line in self._lines.values():
            if line.running is not None and now >= line.due:
                line.overdue, line.due = True, math.inf
                why = f"the model ran past model_timeout ({timeout:g} s)"
                failed.append((self._owners.pop(line.running), ModelFailure(why)))

            while line.waiting and (line.running is None or line.overdue or line.waiting[0][0] not in live):
                attempt, step = line.waiting.popleft()
                if line.overdue:  # a thread can't be stopped, and a second call into the same model may not be safe
                    why = "the model is still busy with a call that ran past model_timeout"
                    failed.append((attempt, ModelFailure(why)))
                elif attempt in live:
                    line.running, line.due = self._hand_off(attempt, step), now + timeout
        return failed

    def _hand_off(self, attempt: AttemptId, step: Query | Compute) -> int:
        ticket = next(self._tickets)
        self._owners[ticket] = attempt
        self._outbox.call(Call(ticket, step.call))
        return ticket
