"""How many rows go in a batch. It is pure: timings go in, and sizes come out.

A model's call takes a fixed time, and a time for each row. Batches are kept short, so that a small job never waits
long behind one; but long enough that no site spends most of its time on the fixed part.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

FIRST, LARGEST = 256, 1 << 14
FASTEST_GROWTH = 16
AIM_SECONDS = 0.2  # for the part of a call that depends on its rows
AIM_OVER_FIXED = 3
SHRINK_AFTER_OVERRUN = 8
HOPELESS = 8  # a model that overruns on so few rows is not overloaded, but stuck
MOST_AT_ONCE = 8
MAX_BYTES = 8 << 20
# A batch and its answer each cross a link in one burst, and acknowledgements and small jobs wait behind that.
LEAST_LINK_BYTES, WINDOWS_TO_A_BATCH = 96 << 10, 0.6


class Limits(NamedTuple):
    row_bytes: float
    most_rows: int  # that an agent may hold, or that `rows_per_minute` lets through in good time
    window: float  # of the link to the swarm, in bytes


@dataclass
class _Model:
    """One site's last timing, and the fixed part of it, which shows once two sizes have been tried."""

    rows: int
    seconds: float
    fixed: float | None = None

    def record(self, rows: int, seconds: float) -> None:
        (few, short), (many, long) = sorted([(self.rows, self.seconds), (rows, seconds)])
        if many >= 2 * few:
            slope = max(long - short, 0) / (many - few)
            self.fixed = max(min(short, long) - slope * few, 0)
            self.rows, self.seconds = many, long
        elif self.fixed is not None:
            self.rows, self.seconds, self.fixed = rows, seconds, min(self.fixed, seconds)

    def rows_in(self, aim: float, longest_call: float) -> float:
        if self.fixed is None and self.seconds > AIM_SECONDS / 2:
            return self.rows / 4  # smaller, to tell which part is the slow one
        fixed = self.fixed or 0
        per_row = max(self.seconds - fixed, 1e-9) / self.rows
        room = max(longest_call - fixed, longest_call / 4)
        return min(min(aim, room) / per_row, self.rows * FASTEST_GROWTH)


class BatchSizes:
    """What one asker has learned of one swarm. Threads share it; a lost update costs only a worse size."""

    def __init__(self, model_timeout: float, deadline: float) -> None:
        self._deadline = deadline
        self._longest_call = min(model_timeout / 3, deadline / 4)
        self._models: dict[str, _Model] = {}
        self._ceiling = math.inf  # in rows, after a batch that overran or was slow on its way

    def rows(self, limits: Limits) -> int:
        models = list(self._models.values())
        aim = max([AIM_SECONDS, *(AIM_OVER_FIXED * (model.fixed or 0) for model in models)])
        by_models = min([model.rows_in(aim, self._longest_call) for model in models], default=FIRST)
        link_bytes = max(LEAST_LINK_BYTES, WINDOWS_TO_A_BATCH * limits.window) * aim / AIM_SECONDS
        by_bytes = min(link_bytes, MAX_BYTES) / max(limits.row_bytes, 1)  # no column goes if no site would vote
        return max(1, int(min(by_models, by_bytes, self._ceiling, limits.most_rows, LARGEST)))

    def at_once(self) -> int:
        """Batches in flight. They queue at the slowest model, and the last must still be far inside its deadline."""
        models = list(self._models.values())
        if (
            not models
            or self._ceiling < FIRST
            or any(own.fixed is None and own.seconds > AIM_SECONDS for own in models)
        ):
            return 1
        slowest = max(AIM_SECONDS + (1 + AIM_OVER_FIXED) * (own.fixed or 0) for own in models)
        return int(min(max(self._deadline / 4 / slowest, 1), MOST_AT_ONCE))

    def record(self, rows: int, model_seconds: Mapping[str, float], seconds: float) -> bool:
        """A batch took `seconds` in all. A model that overran took for ever. Returns whether it was too large."""
        overloaded = math.inf in model_seconds.values() and rows > HOPELESS
        if overloaded:
            self._ceiling = max(rows / SHRINK_AFTER_OVERRUN, HOPELESS)
            return True

        models = {}
        for site, took in model_seconds.items():
            if took < math.inf:
                models[site] = self._models.get(site) or _Model(rows, took)
                models[site].record(rows, took)
        self._models = models
        self._ceiling = max(rows, HOPELESS) * max(self._deadline / 4 / max(seconds, 1e-9), 0.5)
        return False
