"""The jobs that askers have brought to this agent: opening an attempt for each, until one succeeds."""

import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from peerfuse.agents.protocol.asker_links import name_of
from peerfuse.agents.protocol.attempt import Attempt
from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import Abort, Answer, Ask, AttemptId, Problem, Report, Start
from peerfuse.agents.protocol.plan import Planned, Planner
from peerfuse.fusion.jobs import find_job
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, pack, parcel
from peerfuse.fusion.survey.survey import SURVEY, Survey, SurveyOptions

log = logging.getLogger("peerfuse")
MAX_REQUESTS = 64
QUORUM_GRACE = 1.0  # how long after a change of members to wait for more, before giving up
LONGEST_WAIT = 1.5  # for the members to settle, however much they churn
LONGEST_BACKOFF = 0.5


@dataclass(eq=False)
class Request:
    """One asker's job, from its arrival to its answer."""

    asker: str
    ask: Ask
    needs_quorum: bool
    deadline: float
    waiting_since: float
    not_before: float
    attempt: AttemptId | None = None
    planned: Planned | None = None  # for that attempt
    dropped: int = 0  # attempts
    setback: str = ""  # why the last of them was dropped


class Surveyed(NamedTuple):
    outcome: Parcel
    facts: bytes


class Opener:
    def __init__(self, mesh: Mesh, answer: Callable[[str, Answer], None]) -> None:
        self._mesh, self._answer = mesh, answer
        self.planner = Planner(mesh)
        self.requests: list[Request] = []
        self._count = itertools.count(1)
        self._surveys: dict[tuple[str, bool], Surveyed] = {}  # by lineup, and whether they were masked

    @property
    def due(self) -> float:
        due = math.inf
        for request in self.requests:
            due = min(due, request.deadline, math.inf if request.attempt else request.not_before)
        return due

    def accept(self, asker: str, ask: Ask, now: float) -> None:
        job, name = find_job(ask.kind), self._mesh.name
        if job is None:
            problem = Problem("input", f"agent {name} doesn't know that kind of job; upgrade it")
        elif len(self.requests) >= MAX_REQUESTS:
            problem = Problem("failed", f"agent {name} is at its limit of {MAX_REQUESTS} jobs; ask again later")
        else:
            ask = ask._replace(masked=True) if self._mesh.roster.masked else ask
            self.requests.append(Request(asker, ask, job.needs_quorum, now + ask.seconds, now, now))
            return
        self._answer(asker, Answer(ask.job, problem=problem))

    def forget(self, asker: str) -> list[AttemptId]:
        """The asker has gone. Returns the attempts that nobody now waits for."""
        gone = [request for request in self.requests if request.asker == asker]
        self.requests = [request for request in self.requests if request.asker != asker]
        return [request.attempt for request in gone if request.attempt]

    def tick(self, now: float) -> tuple[list[Start], list[AttemptId]]:
        """The attempts to start, and those to drop."""
        starts, drops = [], []
        for request in list(self.requests):
            if now >= request.deadline:
                if request.attempt:
                    drops.append(request.attempt)
                self._refuse(request, Problem.out_of_time(request.ask.seconds, request.setback))
            elif request.attempt is None and now >= request.not_before and (start := self._open(request, now)):
                starts.append(start)
        return starts, drops

    def finished(self, attempt: Attempt, now: float) -> None:
        request = self._request_of(attempt.id)
        if request is None:
            return
        assert request.planned is not None and attempt.outcome is not None
        _, _, lineup_id, missing = request.planned
        if attempt.start.ask.kind != SURVEY.name:
            report = Report(attempt.tree.root, attempt.tree.edges, missing, lineup_id, request.dropped, attempt.cost())
            self._reply(request, attempt.outcome, report)
            return

        facts = pack(open_parcel(attempt.outcome, Survey).facts)
        self._surveys = {key: found for key, found in self._surveys.items() if key[0] == lineup_id}
        self._surveys[lineup_id, request.ask.masked] = Surveyed(attempt.outcome, facts)
        request.attempt, request.not_before = None, now

    def aborted(self, abort: Abort, now: float) -> None:
        request, problem = self._request_of(abort.attempt), abort.problem
        if request is None:
            return
        assert request.planned is not None
        if problem.kind not in ("retry", "stranger"):
            self._refuse(request, problem._replace(names={**request.planned.missing, **problem.names}))
            return

        if problem.kind == "stranger":
            self.planner.heed(abort)
        log.info("attempt dropped because %s", problem.message)
        request.attempt, request.setback, request.waiting_since = None, problem.message, now
        request.dropped += 1
        backoff = self._mesh.gossip_delay * (1 + request.dropped)  # for the news to arrive
        request.not_before = now + min(LONGEST_BACKOFF, backoff)

    def _open(self, request: Request, now: float) -> Start | None:
        """The next attempt, which is a survey if these members have had none. None if it waits, or is answered."""
        mesh, ask = self._mesh, request.ask
        plan, packed_plan, lineup_id, missing = request.planned = self.planner.plan(now)
        quorum = mesh.roster.quorum if request.needs_quorum else 1
        short = len(plan.members) < quorum
        if missing and self._wait_for_more(request, short or not request.needs_quorum, now):
            return None
        if short:
            message = f"{len(plan.members)} of the {quorum} sites needed can be reached from {mesh.name}"
            self._refuse(request, Problem("quorum", message, missing))
            return None

        surveyed = self._surveys.get((lineup_id, ask.masked))
        if surveyed is None:
            options = parcel(SurveyOptions(classes=mesh.roster.classes, target_range=mesh.roster.target_range))
            ask = ask._replace(kind=SURVEY.name, options=options, schedule="once")
        elif ask.kind == SURVEY.name:
            self._reply(request, surveyed.outcome, Report(plan.tree.root, plan.tree.edges, missing, lineup_id))
            return None

        request.attempt = mesh.name, mesh.view.own.version, next(self._count)
        facts = surveyed.facts if surveyed else b""
        ask = ask._replace(seconds=request.deadline - now)
        return Start(request.attempt, packed_plan, facts, name_of(request.asker), quorum, ask)

    def _wait_for_more(self, request: Request, worth_longer: bool, now: float) -> bool:
        """Someone who was only cut off may be a moment from being back."""
        mesh = self._mesh
        settled_at = mesh.changed_at + (QUORUM_GRACE if worth_longer else 0.15 + 5 * mesh.gossip_delay)
        until = min(settled_at, request.waiting_since + LONGEST_WAIT)
        if now < until:
            request.not_before = min(until, now + mesh.gossip_delay)
        return now < until

    def _request_of(self, attempt: AttemptId) -> Request | None:
        return next((request for request in self.requests if request.attempt == attempt), None)

    def _reply(self, request: Request, outcome: Parcel, report: Report) -> None:
        self.requests.remove(request)
        self._answer(request.asker, Answer(request.ask.job, outcome, report))

    def _refuse(self, request: Request, problem: Problem) -> None:
        self.requests.remove(request)
        log.warning("%s for %s failed: %s", request.ask.kind, name_of(request.asker), problem.error())
        in_reach = tuple(sorted(self._mesh.members))
        self._answer(request.asker, Answer(request.ask.job, problem=problem, in_reach=in_reach))
