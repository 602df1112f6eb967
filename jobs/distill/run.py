"""One distillation under way, at the asker.

Fitting a surrogate is a generator, which yields the jobs that it needs next and is sent their outcomes. So several can
go side by side: their jobs then run as one, and share their round trips.
"""

import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

from peerfuse._types import Frozen
from peerfuse.client.connection import Route
from peerfuse.client.long_work.long_job import Asking
from peerfuse.client.long_work.stages import Advance, Progress, advance_to_the_end
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.runtime.packing import open_parcel, parcel
from peerfuse.fusion.survey.profile import Profile
from peerfuse.jobs.distill.job import AT_ONCE, Counted
from peerfuse.jobs.distill.memory import Forgotten
from peerfuse.jobs.distill.samples import DistillOptions, Family
from peerfuse.jobs.distill.verdict import Provenance

Outcome = TypeVar("Outcome", bound=Frozen)
T = TypeVar("T")


class Ask(NamedTuple):
    """The options in `reminder`, like the probes, are sent only if some site can't go by what it has kept."""

    job: Job[Any, Any]
    options: Mapping[str, object]
    reminder: Mapping[str, object] = {}


Fitting = Generator[list[Ask], list[Any], T]  # a job that was refused has its InputError for an outcome


class Estimate(int):
    """About how many bytes will pass between the sites, and in how many `round_trips`."""

    round_trips: int

    def __new__(cls, size: int, round_trips: int = 0) -> Self:
        estimate = super().__new__(cls, size)
        estimate.round_trips = round_trips
        return estimate


class Traffic(NamedTuple):
    """What a surrogate usually takes."""

    bytes: int  # on one link, each way
    sums: int


class Request(NamedTuple):
    surrogate: str
    family: Family = "auto"
    site_effects: bool = False
    progress: Progress | None = None
    on_estimate: Callable[[Estimate], None] | None = None
    positive: str | None = None
    checkpoint: Path | None = None


class Surrogate(NamedTuple):
    """An entry in the table of surrogates."""

    fit: Callable[["Distillation"], Fitting[Stored]]
    traffic: Callable[["Distillation"], Traffic]
    takes: tuple[str, ...]  # of the keywords that not every surrogate takes; and "texts", if it can use free text
    thins_rows: bool = False  # whether it uses at most MAX_ROWS of a site's


@dataclass
class Distillation:
    connection: Asking
    route: Route
    options: DistillOptions
    request: Request
    facts: Facts
    profiles: Mapping[str, Profile]
    deadline: float  # of one job
    clock: Callable[[], float] = time.monotonic

    counted: Counted = field(init=False)  # by the first job
    members: tuple[str, ...] = ()  # of the latest job; none before the first
    seconds: float = 0.0  # that the latest job took
    absent: dict[str, str] = field(default_factory=dict)  # from any job, and why
    sums: int = 0
    sent_bytes: int = 0  # in those sums, over all links
    work: dict[str, tuple[int, int]] = field(default_factory=dict)  # of each part: done, and in all

    @property
    def columns(self) -> tuple[str, ...]:
        return self.options.probe_columns or self.facts.columns

    @property
    def rows(self) -> int:
        return self.counted.rows.used + self.options.probe_count

    def complete(self, fitting: Fitting[T]) -> T:
        """Runs its jobs, and tells the user of its progress."""
        stages = _Stages(self, fitting)
        advance_to_the_end(stages, stages.next_asks(None), stages.tell)
        return stages.result

    def outcomes(self, asks: list[Ask]) -> list[Any]:
        """If the jobs are refused together, each is tried alone, to find the one at fault."""
        try:
            if self.members:
                try:
                    return self._outcomes(asks, afresh=False)
                except InputError as error:
                    if error.code != Forgotten.code:
                        raise
            return self._outcomes(asks, afresh=True)
        except InputError as error:
            return [error] if len(asks) == 1 else [self.outcomes([each])[0] for each in asks]

    def _outcomes(self, asks: list[Ask], afresh: bool) -> list[Any]:
        shared = dict(self.options)
        if not afresh:
            probes = self.options.probe_columns, self.options.probe_count
            shared |= {"afresh": False, "rows": None, "kept_probes": probes}
        each = [(job, {**options, **(reminder if afresh else {})}) for job, options, reminder in asks]
        if len(each) == 1:
            return [self._ask(job, shared | options) for job, options in each]

        jobs = [(job.name, parcel(job.options(**options))) for job, options in each]
        outcomes = self._ask(AT_ONCE, shared | {"jobs": jobs}).each
        return [open_parcel(outcome, job.outcome) for outcome, (job, _) in zip(outcomes, each, strict=True)]

    def _ask(self, job: Job[Any, Outcome], options: dict[str, object]) -> Outcome:
        began = self.clock()
        outcome, report = self.connection.ask(job, job.options(**options), self.route)
        self.members, self.seconds = tuple(report.members), max(self.clock() - began, 1e-6)
        self.absent |= report.missing
        self.sums += report.cost.sums
        self.sent_bytes += report.cost.bytes
        return outcome


class _Stages(Generic[T]):
    """A fitting as long work. Its state is the jobs that it needs next."""

    result: T

    def __init__(self, run: Distillation, fitting: Fitting[T]) -> None:
        self._run, self._fitting, self._told = run, fitting, (0, 0)

    def is_over(self, asks: list[Ask]) -> bool:
        return not asks

    def advance(self, asks: list[Ask]) -> Advance:
        asks = self.next_asks(self._run.outcomes(asks))
        work = self._run.work.values()
        return Advance(asks, sum(done for done, _ in work), sum(total for _, total in work))

    def next_asks(self, outcomes: Any) -> list[Ask]:
        try:
            return self._fitting.send(outcomes)
        except StopIteration as stop:
            self.result = stop.value
            return []

    def tell(self, done: int, total: int) -> None:
        if self._run.request.progress and (done, total) != self._told:
            self._run.request.progress(done, total)
        self._told = done, total


def ask(job: Job[Any, Outcome], **options: object) -> Fitting[Outcome]:
    (outcome,) = yield from ask_all([Ask(job, options)])
    return outcome  # type: ignore[no-any-return]


def ask_all(asks: list[Ask]) -> Fitting[list[Any]]:
    outcomes = (yield asks) if asks else []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            raise outcome
    return outcomes


def side_by_side(*fittings: Fitting[Any]) -> Fitting[list[Any]]:
    """What each returns."""
    results: list[Any] = [None] * len(fittings)
    replies: dict[int, Any] = dict.fromkeys(range(len(fittings)))
    while True:
        asks = {}
        for place, reply in replies.items():
            try:
                asks[place] = fittings[place].send(reply)
            except StopIteration as stop:
                results[place] = stop.value
        if not asks:
            return results
        outcomes = iter((yield [each for own in asks.values() for each in own]))
        replies = {place: [next(outcomes) for _ in own] for place, own in asks.items()}


def without(stored: Stored, left_out: Mapping[str, str]) -> Stored:
    """With more in its list of what it does without, and why."""
    return stored.described(
        details=stored.info.details | {"left_out": {**stored.details(Provenance).left_out, **left_out}}
    )
