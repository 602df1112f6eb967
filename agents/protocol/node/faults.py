"""Playing the faults that an agent has been told to have."""

import heapq
import itertools
import logging
import math
import random
import threading

from peerfuse.agents.protocol.effects import Outbox
from peerfuse.agents.protocol.faults import HEALTHY, Faults
from peerfuse.agents.protocol.faulty_model import with_faulty_model
from peerfuse.agents.protocol.questions import FaultCommand
from peerfuse.experts.site import LoadedSite

log = logging.getLogger("peerfuse")
REORDER_SECONDS = 0.03


class FaultPlayer:
    """Stands between an agent and its model, and its links to other agents. Askers' links are spared."""

    def __init__(self, site: LoadedSite, outbox: Outbox, draws: random.Random) -> None:
        self.faults = HEALTHY
        self.site = self._healthy_site = site
        self._outbox, self._draws = outbox, draws
        self._armed: FaultCommand | None = None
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
            self._armed = None
            self.inject(command.faults)
        else:
            self._armed = command

    def reached(self, step: int) -> None:
        """A job has come to this step."""
        if self._armed is not None and step == self._armed.step:
            self.inject(self._armed.faults)
            self._armed = None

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
