"""Faults that an agent plays on itself when told to: on its frames, on its model, or on its process."""

import heapq
import itertools
import math
import random
import threading
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from peerfuse.experts.expert import Expert
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.steps import Options

WRONG_BY, TOO_SURE_BY = 5.0, 100.0
REORDER_SECONDS = 0.03


class Faults(Options):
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


class FaultCommand(Options):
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


class FaultyModel:
    """Wraps a black box. A wrong regressor is 5 standard deviations off and 100 times too sure."""

    def __init__(self, model: Any, faults: Faults, scale: float | None, healed: threading.Event) -> None:
        self._model, self._faults, self._scale, self._healed = model, faults, scale, healed

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if name not in ("predict", "predict_proba", "log_density"):
            return found

        def faulty(*args: Any, **options: Any) -> Any:
            if self._faults.model == "slow":
                self._healed.wait(self._faults.model_seconds)
                return found(*args, **options)
            if self._faults.model == "wrong" and name == "log_density":
                return np.asarray(found(args[0], args[1] - WRONG_BY * (self._scale or 1))) * TOO_SURE_BY**2
            return self._spoil(name, found(*args, **options))

        return faulty

    def _spoil(self, method: str, answer: Any) -> Any:
        mean, std = answer if isinstance(answer, tuple) else (answer, None)
        if self._faults.model == "nan":
            mean = np.full(np.shape(mean), np.nan)
        elif method == "predict_proba":
            mean = np.roll(np.eye(np.shape(mean)[1])[np.argmax(mean, axis=1)], 1, axis=1)
        else:
            mean = np.asarray(mean) + WRONG_BY * (self._scale or (1 if std is None else np.asarray(std)))
        return mean if std is None else (mean, np.asarray(std) / TOO_SURE_BY)


def with_faulty_model(site: LoadedSite, faults: Faults, healed: threading.Event) -> LoadedSite:
    if faults.model is None:
        return site
    expert: Expert = site.expert
    data = site.train or site.holdout
    scale = float(np.std(data.y)) if data and data.y is not None and data.y.dtype.kind == "f" else None
    spread = expert.spread / TOO_SURE_BY if faults.model == "wrong" and expert.kind == "point" else expert.spread
    return replace(site, expert=replace(expert, model=FaultyModel(expert.model, faults, scale, healed), spread=spread))
