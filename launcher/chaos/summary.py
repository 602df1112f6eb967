"""What a run of `chaos` found. The names of the fields are the keys of its JSON."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from peerfuse.errors import NoQuorum, OutOfTime, PeerfuseError, one_line
from peerfuse.launcher.chaos.check import CHECKS, Verdict

Outcome = Literal["right", "wrong", "no_quorum", "out_of_time", "no_gateway", "error"]


class NoGateway(PeerfuseError):
    """The connection to it failed."""


class NoHost(NoQuorum):
    """A job can't do without one site, which is missing or whose rows got no answers."""


class Judged(NamedTuple):
    verdict: Verdict
    voters: Sequence[str]
    missing: Sequence[str]


Answer = Callable[[Collection[str]], Judged]  # it checks itself, given the sites that may have played a wrong model


class Point(NamedTuple):
    """One job, for the report."""

    job: str
    began: float
    seconds: float
    outcome: Outcome
    voters: int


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
    no_gateway: int = 0
    not_back: int = 0  # agents and gateways in containers that did not answer again at the end
    right_by_job: dict[str, int] = field(default_factory=dict)
    answers: tuple[Point, ...] = ()  # only for a report

    @property
    def failures(self) -> dict[str, int]:
        counts = {name: getattr(self, name) for name in ("wrong", "hangs", "error", "leftover_processes", "not_back")}
        return {name: count for name, count in counts.items() if count}

    def sentences(self) -> list[str]:
        gateway = f"{self.no_gateway:,} with the gateway away, " if self.no_gateway else ""
        lines = [
            f"{self.jobs:,} jobs in {self.seconds:.0f} s: {self.right:,} right, {self.wrong:,} wrong, "
            f"{self.no_quorum:,} without a quorum, {self.out_of_time:,} out of time, {gateway}{self.error:,} errors, "
            f"{self.hangs} hangs."
        ]
        if len(self.right_by_job) > 1:
            counts = ", ".join(f"{job} {count:,}" for job, count in self.right_by_job.items())
            lines.append(f"Right answers by job: {counts}.")
        lines += [f"{self.checks[key]:,} answers were checked {CHECKS[key]}." for key in CHECKS if key in self.checks]
        lines.append(
            f"Availability: answers came in {self.availability:.1%} of the seconds. "
            f"The longest job took {self.longest_job:.2f} s."
        )
        for when, usage in (("before", self.usage.before), ("after", self.usage.after)):
            if usage:
                lines.append(
                    f"Largest agent {when}: {usage.megabytes:.0f} MB resident, {usage.descriptors} descriptors."
                )
        return lines


class Ended(NamedTuple):
    """A job, with its answer or its error."""

    job: str
    through: str | None  # the gateway that it was put to
    began: float
    ended: float
    answer: Answer | Exception
    maybe_wrong: set[str]  # the sites that may have played a wrong model in it


REPEAT_AFTER = 2.0  # seconds, before a line is told again
REFUSALS: dict[type[Exception], tuple[Outcome, str]] = {
    NoQuorum: ("no_quorum", "no quorum"),
    NoHost: ("no_quorum", "no answer to a job that needs a missing site"),
    OutOfTime: ("out_of_time", "out of time"),
    NoGateway: ("no_gateway", "no connection"),
}


class Scoreboard:
    def __init__(self, tell: Callable[[str], None], keeps_answers: bool) -> None:
        self._tell, self._keeps_answers = tell, keeps_answers
        self.outcomes: Counter[Outcome] = Counter()
        self.checks: Counter[str] = Counter()
        self.right_by_job: Counter[str] = Counter()
        self.answers: list[Point] = []
        self.served: set[int] = set()  # the seconds of the run in which a right answer came
        self.longest = 0.0
        self._last_told: dict[str | None, str] = {}  # by gateway
        self._told_at: dict[str, float] = {}

    def add(self, job: Ended) -> Sequence[str]:
        """Returns the voters."""
        outcome, text, voters = self._judge(job)
        self.outcomes[outcome] += 1
        self.longest = max(self.longest, job.ended - job.began)
        if outcome == "right":
            self.served.add(int(job.ended))
            self.right_by_job[job.job] += 1
        if self._keeps_answers:
            self.answers.append(Point(job.job, job.began, job.ended - job.began, outcome, len(voters)))

        line = f"{job.through}: {text}" if job.through else text
        if line != self._last_told.get(job.through) and job.ended > self._told_at.get(line, -math.inf) + REPEAT_AFTER:
            self._tell(f"{job.ended:7.2f} s    {line}")
            self._last_told[job.through], self._told_at[line] = line, job.ended
        return voters

    def _judge(self, job: Ended) -> tuple[Outcome, str, Sequence[str]]:
        """The outcome, the words for it, and the voters."""
        try:
            if isinstance(job.answer, Exception):
                raise job.answer
            verdict, voters, missing = job.answer(job.maybe_wrong)
        except Exception as error:
            stage = "" if error is job.answer else "an answer could not be checked: "
            return *REFUSALS.get(type(error), ("error", f"error: {stage}{one_line(error)}")), ()

        self.checks[verdict.check] += 1
        words = f"answers from {len(voters)} sites" + (f", without {', '.join(missing)}" if missing else "")
        if verdict.right:
            return "right", f"right {words}", voters
        return "wrong", f"wrong {words}".upper() + f" to {job.job}", voters
