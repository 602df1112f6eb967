"""Faults that an agent plays on itself when told to: on its frames, on its model, or on its process."""

import heapq
import itertools
import math
import random
from typing import Literal

from pydantic import Field

from peerfuse._types import Frozen

REORDER_SECONDS = 0.03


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
    process: Literal["kill", "freeze"] | None = None


class FaultCommand(Frozen):
    """With `step`, the faults wait for the next job: 0 is its arrival, and n is just before its n-th sum."""

    faults: Faults
    step: int | None = Field(default=None, ge=0)


class FrameFaults:
    """Stands between an agent's links and its sockets. Askers' links are spared, so commands get through."""

    def __init__(self, draws: random.Random) -> None:
        self.faults = HEALTHY
        self._draws, self._order = draws, itertools.count()
        self._held: list[tuple[float, int, str, bytes]] = []
        self._busy_until: dict[str, float] = {}

    @property
    def due(self) -> float:
        return self._held[0][0] if self._held else math.inf

    def hold(self, peer: str, frame: bytes, now: float) -> None:
        faults, draw = self.faults, self._draws.random
        if peer in faults.mute_to or draw() < faults.loss:
            return
        if faults.bytes_per_second:
            now = self._busy_until[peer] = (
                max(now, self._busy_until.get(peer, 0)) + len(frame) / faults.bytes_per_second
            )
        for _ in range(1 + (draw() < faults.duplicate)):
            late = draw() * REORDER_SECONDS if draw() < faults.reorder else 0
            heapq.heappush(self._held, (now + faults.delay + late, next(self._order), peer, frame))

    def release(self, now: float) -> list[tuple[str, bytes]]:
        due = []
        while self._held and self._held[0][0] <= now:
            due.append(heapq.heappop(self._held)[2:])
        return due


HEALTHY = Faults()
