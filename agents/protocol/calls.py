"""The calls that an agent has handed off its loop. The black box takes one at a time, under a time limit."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Container
from typing import Any

from peerfuse.agents.protocol.messages import AttemptId
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.steps import Compute, Query


class Calls:
    """The driver runs what appears in `ready`, and reports back with the ticket."""

    def __init__(self) -> None:
        self.ready: list[tuple[int, Callable[[], Any]]] = []
        self.due = math.inf
        self._tickets = itertools.count()
        self._owners: dict[int, AttemptId] = {}
        self._queue: deque[tuple[AttemptId, Query]] = deque()
        self._querying: int | None = None
        self._overdue = False

    def submit(self, attempt: AttemptId, step: Query | Compute) -> None:
        if isinstance(step, Query):
            self._queue.append((attempt, step))
        else:
            self._hand_off(attempt, step)

    def done(self, ticket: int) -> AttemptId | None:
        """The attempt that waits for this call, if one still does."""
        if ticket == self._querying:
            self._querying, self._overdue, self.due = None, False, math.inf
        return self._owners.pop(ticket, None)

    def give_up_on_model(self) -> None:
        """The model has been replaced, so a call that is stuck in the old one blocks nothing."""
        if self._overdue:
            self._querying, self._overdue = None, False

    def tick(self, now: float, timeout: float, live: Container[AttemptId]) -> list[tuple[AttemptId, ModelFailure]]:
        """Start the next query, and return those that have failed."""
        failed = []
        if self._querying is not None and now >= self.due:
            failed.append(
                (self._owners.pop(self._querying), ModelFailure(f"the model ran past model_timeout ({timeout:g} s)"))
            )
            self._overdue, self.due = True, math.inf
        while self._queue and (self._querying is None or self._overdue or self._queue[0][0] not in live):
            attempt, step = self._queue.popleft()
            if self._overdue:  # a thread can't be stopped, and a second call into the same model may not be safe
                failed.append(
                    (attempt, ModelFailure("the model is still busy with a call that ran past model_timeout"))
                )
            elif attempt in live:
                self._querying, self.due = self._hand_off(attempt, step), now + timeout
        return failed

    def _hand_off(self, attempt: AttemptId, step: Query | Compute) -> int:
        ticket = next(self._tickets)
        self._owners[ticket] = attempt
        self.ready.append((ticket, step.call))
        return ticket
