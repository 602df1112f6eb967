"""The last messages of jobs that have been answered. Sent together, they wake the swarm once and not for each job."""

import math

from peerfuse.agents.protocol.messages import Addressed

HOLD_SECONDS = 0.2
MAX_HELD = 32  # jobs; the other agents keep their attempts open meanwhile


class Held:
    def __init__(self) -> None:
        self.due = math.inf
        self._jobs: list[list[Addressed]] = []

    def add(self, messages: list[Addressed], now: float) -> None:
        if messages:
            self._jobs.append(messages)
            self.due = min(self.due, now + (HOLD_SECONDS if len(self._jobs) < MAX_HELD else 0))

    def release(self, now: float) -> list[Addressed]:
        if now < self.due:
            return []
        jobs, self._jobs, self.due = self._jobs, [], math.inf
        return [message for messages in jobs for message in messages]
