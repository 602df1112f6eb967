"""Faults that an agent can be told to play on itself: on its frames, on its model, or on its process."""

from typing import Literal

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.agents.protocol.effects import Signal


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
