"""Playing the faults that an agent has been told to have."""

import heapq
import itertools
import logging
import math
import random
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from peerfuse.agents.protocol.effects import Outbox
from peerfuse.agents.protocol.questions import HEALTHY, FaultCommand, Faults
from peerfuse.experts.expert import Expert
from peerfuse.experts.site import LoadedSite

WRONG_BY, TOO_SURE_BY = 5.0, 100.0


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
    faulty = replace(expert, model=FaultyModel(expert.model, faults, scale, healed), spread=spread)
    targets = {name: with_faulty_model(own, faults, healed) for name, own in site.targets.items()}
    return replace(site, expert=faulty, targets=targets)


log = logging.getLogger("peerfuse")
REORDER_SECONDS = 0.03


class FaultPlayer:
    """Stands between an agent and its model, and its links to other agents. Askers' links are spared."""

    def __init__(self, site: LoadedSite, outbox: Outbox, draws: random.Random) -> None:
        self.faults = HEALTHY
        self.site = self._healthy_site = site
        self._outbox, self._draws = outbox, draws
        self.armed: FaultCommand | None = None  # for a step of the next job
        self._healed = threading.Event()  # wakes a model that is playing slow
        self._delayed: list[tuple[float, int, str, bytes]] = []
        self._order = itertools.count()
        self._busy_until: dict[str, float] = {}

    @property
    def due(self) -> float:
        return self._delayed[0][0] if self._delayed else math.inf

    def obey(self, command: FaultCommand) -> None:
        log.warning("faults set to: %s", command.model_dump(exclude_defaults=True))
        if command.step is None:
            self.armed = None
            self.inject(command.faults)
        else:
            self.armed = command

    def reached(self, step: int) -> None:
        """A job has come to this step."""
        if self.armed is not None and step == self.armed.step:
            self.inject(self.armed.faults)
            self.armed = None

    def inject(self, faults: Faults) -> None:
        if faults.process:
            self._outbox.signal(faults.process)
        if faults.model != self.faults.model:
            self._healed.set()
            self._healed = threading.Event()
        lasting = faults.model_copy(update={"process": None})
        self.faults = HEALTHY if lasting == HEALTHY else lasting  # the same object, for a quick test
        self.adopt(self._healthy_site)

    def adopt(self, site: LoadedSite) -> None:
        self._healthy_site = site
        self.site = with_faulty_model(site, self.faults, self._healed)

    def send(self, peer: str, frame: bytes, now: float) -> None:
        faults, draw = self.faults, self._draws.random
        if faults is HEALTHY:
            self._outbox.send(peer, frame)
            return
        if peer in faults.mute_to or draw() < faults.loss:
            return

        leaves_at = now
        if faults.bytes_per_second:
            leaves_at = max(now, self._busy_until.get(peer, 0)) + len(frame) / faults.bytes_per_second
            self._busy_until[peer] = leaves_at
        copies = 2 if draw() < faults.duplicate else 1
        for _ in range(copies):
            late = draw() * REORDER_SECONDS if draw() < faults.reorder else 0
            heapq.heappush(self._delayed, (leaves_at + faults.delay + late, next(self._order), peer, frame))

    def tick(self, now: float) -> None:
        while self._delayed and self._delayed[0][0] <= now:
            _, _, peer, frame = heapq.heappop(self._delayed)
            self._outbox.send(peer, frame)
