"""Noticing that this process is short of processor, so as not to blame its peers. After memberlist's Lifeguard.

A timer that fires late shows it. The process then listens for a while before it gives anyone up. It also allows its
peers more time, and asks in its heartbeats for as much from them.
"""

import math

# These are in peer time-outs.
NOTICED = 0.05  # the least lateness that counts
LISTENING = 1 / 3
MOST_PATIENCE = 3.0
CALM_AFTER = 4.0

PATIENCE_PER_LATENESS = 10.0
USUAL_LATENESS = 0.15  # seconds, for which a healthy loop may be in a model's call


class Awareness:
    def __init__(self) -> None:
        self.patience = 0.0  # seconds, on top of the time-out
        self.listening_until = -math.inf
        self._calm_at = math.inf

    def woke(self, now: float, due: float, timeout: float) -> None:
        late = now - due
        if now >= self._calm_at:
            self.patience, self._calm_at = 0.0, math.inf
        if late < max(NOTICED * timeout, USUAL_LATENESS):
            return
        self.listening_until = now + LISTENING * timeout
        if late < timeout:  # a longer stall was a freeze, and says nothing about the next moments
            self.need_patience(now, timeout, PATIENCE_PER_LATENESS * late)

    def need_patience(self, now: float, timeout: float, seconds: float = math.inf) -> None:
        self.patience = max(self.patience, min(seconds, MOST_PATIENCE * timeout))
        self._calm_at = now + CALM_AFTER * timeout
