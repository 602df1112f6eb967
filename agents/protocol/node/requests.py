"""One asker's job at the agent that it asked, and which such jobs can share an attempt."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from peerfuse.agents.protocol.links.asker_links import key_of
from peerfuse.agents.protocol.messages import Ask
from peerfuse.fusion.runtime.job import Job

MAX_SHARED_ROWS = 256  # no more than a first batch, since the models' speed is not known here
MAX_SHARED_BYTES = 1 << 20
SMALLEST_SHIFT = 16  # requests


@dataclass(eq=False)
class Request:
    asker: str
    ask: Ask
    job: Job[Any, Any]
    is_old: bool  # its asker is of the last release
    arrived: float
    waiting_since: float  # for the members to settle
    not_before: float
    dropped: int = 0  # attempts
    setback: str = ""  # why the last of them was dropped
    alone: bool = False  # a shared attempt has gone wrong

    @property
    def deadline(self) -> float:
        return self.arrived + self.ask.seconds

    def is_late(self, now: float) -> bool:
        """Whether under half of its `within` is left."""
        return self.ask.within is not None and now - self.arrived > self.ask.within / 2

    @property
    def may_share(self) -> bool:
        return self.ask.small and self.job.sharing is not None and not self.alone

    @cached_property
    def options(self) -> Any:
        return self.job.read_options(self.ask.options)

    @cached_property
    def key(self) -> Hashable:
        """Sites are told who asks, so only the jobs of one asker's key go together."""
        try:
            key = self.job.sharing and self.job.sharing.key(self.options)
        except Exception:  # its own attempt will say what is wrong
            key = None
        ask = self.ask
        return (
            self
            if key is None
            else (
                key,
                ask.kind,
                key_of(self.asker),
                self.is_old,
                ask.schedule,
                ask.masked,
                ask.within,
                ask.target,
                ask.sites,
                *ask.needs.items(),
            )
        )


def in_two_shifts(ready: list[Request], just_served: int) -> tuple[list[Request], list[Request]]:
    """Those to go now, and those to go next.

    Callers that ask again as soon as they are answered take turns with those who waited. If the two shifts are even,
    the askers read the answers of one while the models work on the other.
    """
    if not just_served or not all(request.may_share and not request.ask.within for request in ready):
        return ready, []
    half = max((len(ready) + just_served + 1) // 2, SMALLEST_SHIFT)
    return ready[:half], ready[half:]


def in_groups(requests: list[Request]) -> Iterable[list[Request]]:
    """Each group takes one attempt. A request that has no company is not even opened."""
    if len(requests) == 1:
        return [requests]
    alike: dict[Hashable, list[Request]] = defaultdict(list)
    for request in requests:
        alike[request.key if request.may_share else request].append(request)
    return [group for same in alike.values() for group in _within_limits(same)]


def _within_limits(requests: list[Request]) -> list[list[Request]]:
    if len(requests) == 1:
        return [requests]
    groups: list[list[Request]] = [[]]
    rows = size = 0
    for request in requests:
        rows, size = rows + len(request.options.rows), size + request.ask.options.nbytes
        if groups[-1] and (rows > MAX_SHARED_ROWS or size > MAX_SHARED_BYTES):
            groups.append([])
            rows, size = len(request.options.rows), request.ask.options.nbytes
        groups[-1].append(request)
    return groups
