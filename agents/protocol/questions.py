"""What an agent answers by itself, with no attempt."""

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.agents.protocol.faults import Faults
from peerfuse.fusion.runtime.job import NoOptions, Question
from peerfuse.topology.tree import Tree


class View(Frozen):
    """The swarm as one agent sees it."""

    asked: str
    tree: Tree  # that a job would use
    missing: dict[str, str]
    links_down: list[tuple[str, str, str]]  # between members: who can't reach whom, and why
    quorum: int
    masked: bool


class FaultCommand(Frozen):
    """With `step`, the faults wait for the next job: 0 is its arrival, and n is just before its n-th sum."""

    faults: Faults
    step: int | None = Field(default=None, ge=0)


class Obeyed(Frozen):
    pass


STATUS = Question("status", NoOptions, View)
FAULT = Question("fault", FaultCommand, Obeyed)
