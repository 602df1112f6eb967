"""How the last predictions went, for the live page. It keeps times and statuses, and nothing that a caller sent."""

import random
import statistics
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

SPAN = 120  # seconds
SAMPLE = 100  # latencies kept for each second
FAILURES = 6


@dataclass
class _Second:
    at: int
    answered: int = 0
    failed: int = 0
    latencies: list[float] = field(default_factory=list)  # a fair sample of those answered


@dataclass
class _Failure:
    """A run of requests that failed alike."""

    route: str
    status: int
    at: float = 0.0
    count: int = 0


class Recent:
    def __init__(self) -> None:
        self._seconds: deque[_Second] = deque(maxlen=SPAN)
        self._failures: deque[_Failure] = deque(maxlen=FAILURES)

    def add(self, route: str, status: int, latency: float) -> None:
        now = time.monotonic()
        if not self._seconds or self._seconds[-1].at != int(now):
            self._seconds.append(_Second(int(now)))
        second = self._seconds[-1]

        if status >= 400:
            second.failed += 1
            self._add_failure(route, status, now)
            return
        second.answered += 1
        if len(second.latencies) < SAMPLE:
            second.latencies.append(latency)
        elif (place := random.randrange(second.answered)) < SAMPLE:
            second.latencies[place] = latency

    def summary(self) -> dict[str, Any]:
        """Each time is in seconds `ago`, so that the page's clock doesn't matter."""
        now = time.monotonic()
        seconds = [
            {
                "ago": int(now) - second.at,
                "answered": second.answered,
                "failed": second.failed,
                "median": statistics.median(second.latencies) if second.latencies else None,
                "p95": sorted(second.latencies)[int(0.95 * len(second.latencies))] if second.latencies else None,
            }
            for second in self._seconds
            if int(now) - second.at < SPAN
        ]
        failures = [
            {"ago": now - each.at, "route": each.route, "status": each.status, "count": each.count}
            for each in reversed(self._failures)
        ]
        return {"span": SPAN, "seconds": seconds, "failures": failures}

    def _add_failure(self, route: str, status: int, now: float) -> None:
        if not self._failures or (self._failures[-1].route, self._failures[-1].status) != (route, status):
            self._failures.append(_Failure(route, status))
        self._failures[-1].at = now
        self._failures[-1].count += 1
