"""What an agent answers by itself, with no attempt."""

from typing import Literal

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.agents.protocol.effects import Signal
from peerfuse.fusion.runtime.job import NoOptions, Question
from peerfuse.topology.tree import Tree


class Faults(Frozen):
    """Everything that is wrong with one agent. Each command replaces the last, so the default heals."""

    mute_to: tuple[str, ...] = ()
    deaf_to: tuple[str, ...] = ()
    delay: float = Field(default=0, ge=0, le=3600)
    loss: float = Field(default=0, ge=0, le=1)
    duplicate: float = Field(default=0, ge=0, le=1)
    reorder: float = Field(default=0, ge=0, le=1)
    bytes_per_second: float | None = Field(default=None, gt=0)
    model: Literal["slow", "nan", "wrong"] | None = None
    model_seconds: float = Field(default=0, ge=0, le=86400)
    process: Signal | None = None


HEALTHY = Faults()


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


ONLY_STATUS = "an agent's key is good only for `status`; asking needs a key of its own, listed under [askers.NAME]"
STATUS = Question("status", NoOptions, View, mixes=True)
FAULT = Question("fault", FaultCommand, Obeyed, mixes=True)
