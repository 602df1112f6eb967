"""An asker's one connection to a running swarm. It carries any number of jobs, from threads and from asyncio."""

import itertools
import os
import threading
import weakref
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from peerfuse._features import imported
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import Answer, Ask, Report
from peerfuse.agents.protocol.node.inspection import INSPECT
from peerfuse.agents.protocol.questions import ONLY_STATUS, STATUS
from peerfuse.client.asker_files import Access, AskerFiles
from peerfuse.client.io_thread import Line
from peerfuse.client.waiting import Waiting, wait
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.fusion.runtime.job import Job, Options, Outcome, Question
from peerfuse.fusion.runtime.packing import open_parcel, parcel
from peerfuse.topology.summation import Schedule


class Route(NamedTuple):
    """How a job is put to the swarm."""

    via: str | None = None  # the agent to ask first
    only: bool = False  # and then nobody else
    schedule: Schedule = "once"
    masked: bool = False  # even if the swarm file doesn't say so
    small: bool = False  # it goes ahead of bulk jobs, and may share an attempt
    within: float | None = None  # seconds, after which a model that has not answered loses its vote
    target: str = ""  # the one that it is about, where the swarm has several


ANY_ROUTE = Route()


class Reply(NamedTuple, Generic[Outcome]):
    outcome: Outcome
    report: Report


class _Process:
    """A forked child can neither use nor close its parent's line, so each process has its own."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lines: list[Line] = []  # the last takes new jobs; any others are from before a change of the files


class Connection:
    """Nothing is opened before the first job. What is open is closed with the connection, or when it is collected."""

    def __init__(self, access: Access, files: AskerFiles | None = None) -> None:
        self.access, self.files = access, files
        self._jobs = itertools.count(1)
        self._processes: dict[int, _Process] = {}
        self._finalizer = weakref.finalize(self, _close, self._processes)

    @property
    def roster(self) -> Roster:
        if self.files and (access := self.files.read_if_changed()):
            self.access = access
        return self.access.roster

    @property
    def window(self) -> float:
        """About the bytes that the link to the swarm carries in a round trip."""
        process = self._process()
        with process.lock:
            return self._line(process).asker.window

    def ask(self, job: Job[Options, Outcome], options: Options, route: Route = ANY_ROUTE) -> Reply[Outcome]:
        """Raises the swarm's refusal as a PeerfuseError."""
        return wait(self.asking(job, options, route))

    def asking(self, job: Job[Options, Outcome], options: Options, route: Route = ANY_ROUTE) -> Waiting[Reply[Outcome]]:
        return reply_to(job, self.submit(job, options, route))

    def asking_agent(self, question: Question[Options, Outcome], options: Options, route: Route) -> Waiting[Outcome]:
        """For what one agent answers by itself, and so at once."""
        answer = yield from _answer(self.submit(question, options, route, 2 * self.roster.peer_timeout + 1))
        assert answer.outcome is not None
        return open_parcel(answer.outcome, question.outcome)

    def submit(
        self, question: Question[Options, Outcome], options: Options, route: Route, seconds: float | None = None
    ) -> Future[Answer]:
        via, only, schedule, masked, small, within, target = route
        roster = self.roster
        if self.access.is_site and question not in (STATUS, INSPECT):
            raise InputError(ONLY_STATUS)
        if via is not None and via not in roster.entry_points:
            raise InputError(
                f"{via!r} is not an agent that can be dialled; choose from {', '.join(roster.entry_points)}"
            )
        number, seconds = next(self._jobs), seconds or roster.deadline
        masked, needs = masked or roster.masked, needs_of(question, getattr(options, "rule", None))
        ask = Ask(
            number,
            question.name,
            parcel(options),
            seconds,
            schedule,
            masked,
            small,
            within,
            needs,
            roster.site_names,
            target,
        )
        process = self._process()
        with process.lock:
            return self._line(process).submit(ask, via, only)

    def close(self) -> None:
        self._finalizer()

    def _process(self) -> _Process:
        return self._processes.get(os.getpid()) or self._processes.setdefault(os.getpid(), _Process())

    def _line(self, process: _Process) -> Line:
        if not self._finalizer.alive:
            raise PeerfuseError("the swarm is closed; ask inside its `with` block")
        access, last = self.access, process.lines[-1] if process.lines else None
        if last and last.access is access and not last.ended:
            return last
        process.lines = [*(line for line in process.lines if not line.ended), Line(access)]
        if last:
            last.retire(access)
        return process.lines[-1]


class TargetConnection(Connection):
    """Another's connection, for jobs about one of the swarm's several targets."""

    def __init__(self, whole: Connection, target: str) -> None:
        self._whole, self._target = whole, target

    @property
    def roster(self) -> Roster:
        return replace(self._whole.roster, target=self._target)

    @property
    def window(self) -> float:
        return self._whole.window

    def submit(
        self, question: Question[Options, Outcome], options: Options, route: Route, seconds: float | None = None
    ) -> Future[Answer]:
        return self._whole.submit(question, options, route._replace(target=self._target), seconds)


def needs_of(question: Question[Any, Any], rule: str | None) -> dict[str, int]:
    """The features that a member must have. None for a job that even those of the last release can take part in."""
    return imported().needed_for(None if question.mixes else question.name, rule)


def reply_to(job: Job[Options, Outcome], future: Future[Answer]) -> Waiting[Reply[Outcome]]:
    answer = yield from _answer(future)
    assert answer.outcome is not None and answer.report is not None
    return Reply(open_parcel(answer.outcome.copy(), job.outcome), answer.report)  # so that its arrays are writable


def _answer(future: Future[Answer]) -> Waiting[Answer]:
    try:
        yield future
    except GeneratorExit:
        future.cancel()
        raise
    answer = future.result()
    if answer.problem:
        raise answer.problem.error()
    return answer


def _close(processes: dict[int, _Process]) -> None:
    if process := processes.get(os.getpid()):
        with process.lock:
            for line in process.lines:
                line.close()
