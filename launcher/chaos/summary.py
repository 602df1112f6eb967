"""What a run of `chaos` found. The names of the fields are the keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimelineEntry:
    at: float
    fault: str
    recovery: float | None  # seconds until the first answer after it; for a restart or thaw, one that they vote in


@dataclass(frozen=True)
class Usage:
    """The most that any agent holds."""

    megabytes: float
    descriptors: int


@dataclass(frozen=True)
class UsageChange:
    """Each is None where the system doesn't tell."""

    before: Usage | None
    after: Usage | None


@dataclass(frozen=True)
class Summary:
    seconds: float
    jobs: int
    right: int
    wrong: int
    no_quorum: int
    out_of_time: int
    error: int
    hangs: int
    availability: float  # the share of the seconds in which a right answer came
    longest_job: float
    timeline: tuple[TimelineEntry, ...]
    usage: UsageChange
    checks: dict[str, int]  # how many answers had each kind of check
    leftover_processes: int = 0

    @property
    def failures(self) -> dict[str, int]:
        counts = {name: getattr(self, name) for name in ("wrong", "hangs", "error", "leftover_processes")}
        return {name: count for name, count in counts.items() if count}
