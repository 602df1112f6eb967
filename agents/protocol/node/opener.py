"""The jobs that askers have brought to this agent: opening an attempt for each, until one succeeds.

A small prediction starts at once if no other is under way. Those that come meanwhile wait for it, and then go
together, in one attempt.
"""

import itertools
import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from peerfuse.agents.protocol.asker_links import NO_ASKER, asker_peer, key_of, name_of
from peerfuse.agents.protocol.attempt import Attempt
from peerfuse.agents.protocol.grants import KEY_START
from peerfuse.agents.protocol.inspection import INSPECT
from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import Abort, Answer, Ask, AttemptId, Cost, Problem, Report, Start
from peerfuse.agents.protocol.plan import Planned, Planner
from peerfuse.agents.protocol.requests import Request, in_groups
from peerfuse.experts.vote import LATE
from peerfuse.fusion.jobs import find_job
from peerfuse.fusion.predict import sharing
from peerfuse.fusion.predict.options import Fusion
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, pack, parcel
from peerfuse.fusion.survey.survey import SURVEY, Survey, SurveyOptions

log = logging.getLogger("peerfuse")
MAX_WAITING, MAX_WAITING_BYTES = 2048, 1 << 30
MAX_OPEN = 32  # attempts; bulk jobs may have half of them
QUORUM_GRACE = 1.0  # how long after a change of members to wait for more, before giving up
LONGEST_WAIT = 1.5  # for the members to settle, however much they churn
LONGEST_BACKOFF = 0.5
COMPANY_SHARE = 0.25  # of `within`, that a job may spend waiting for the attempt before it
NOBODY = asker_peer("", NO_ASKER, "")  # the asker of a survey that is made ahead of any job


class Opened(NamedTuple):
    requests: list[Request]
    planned: Planned
    is_survey: bool  # which the requests need first
    shares: list[Request]  # whose rows went together, if several did; some may have been cancelled since


class Surveyed(NamedTuple):
    outcome: Parcel
    facts: bytes


class Opener:
    def __init__(
        self,
        mesh: Mesh,
        answer: Callable[[Request, Answer], None],
        start: Callable[[Start], None],
        drop: Callable[[AttemptId, str], None],
    ) -> None:
        self._mesh, self._answer, self._start, self._drop = mesh, answer, start, drop
        self.planner = Planner(mesh)
        self.due = math.inf
        self._waiting: list[Request] = []
        self._waiting_bytes = 0
        self._open: dict[AttemptId, Opened] = {}
        self._count = itertools.count(1)
        self._surveys: dict[tuple[str, bool, str], Surveyed] = {}  # by lineup, whether masked, and audience
        self._surveyed_ahead = ""  # the last lineup that was
        self._usual_reasons: set[tuple[str, str]] = set()  # for which sites had no vote, when last asked alone

    def accept(self, asker: str, ask: Ask, now: float) -> None:
        name = self._mesh.name
        job = INSPECT if ask.kind == INSPECT.name else find_job(ask.kind)
        masked = job is not INSPECT and (ask.masked or self._mesh.roster.masked)
        ask = ask if masked == ask.masked else ask._replace(masked=masked)
        request = Request(asker, ask, bool(job and job.needs_quorum), now, now, now)
        if job is None:
            problem = Problem("input", f"agent {name} doesn't know that kind of job; upgrade it")
        elif len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= MAX_WAITING_BYTES:
            problem = Problem("busy", f"the queue of agent {name} is full")
        else:
            self._wait(request)
            return
        self._answer(request, Answer(ask.job, problem=problem))

    def survey_ahead(self, now: float) -> None:
        """At the agent that askers try first, once all are present: a first answer then waits for no survey."""
        mesh = self._mesh
        if [mesh.name] != mesh.roster.entry_points[:1] or len(mesh.members) < len(mesh.roster.agents):
            return
        lineup_id = self.planner.plan(now).lineup_id
        if lineup_id != self._surveyed_ahead:
            self._surveyed_ahead = lineup_id
            self.accept(NOBODY, Ask(0, SURVEY.name, parcel(SurveyOptions()), mesh.roster.deadline, small=True), now)

    def cancel(self, asker: str, job: int | None = None) -> None:
        """One of the asker's jobs, or all of them."""
        self._remove(lambda request: request.asker == asker and job in (None, request.ask.job), "its asker has gone")

    def tick(self, now: float) -> None:
        for request in self._remove(lambda request: now >= request.deadline, "it ran out of time"):
            self._refuse(request, Problem.out_of_time(request.ask.seconds, request.setback))

        self.due = math.inf
        busy = any(opened.requests[0].may_share for opened in self._open.values())
        ready, waiting = [], self._waiting
        self._waiting, self._waiting_bytes = [], 0
        for request in waiting:
            if now >= self._turn_at(request, busy):
                ready.append(request)
            else:
                self._wait(request, self._turn_at(request, busy))
        for group in in_groups(ready) if ready else ():
            self._try_to_open(group, now)
        for opened in self._open.values():
            self.due = min([self.due, *(request.deadline for request in opened.requests)])

    def finished(self, attempt: Attempt) -> None:
        assert attempt.outcome is not None
        opened = self._open[attempt.id]
        if opened.is_survey:
            lineup_id, facts = opened.planned.lineup_id, pack(open_parcel(attempt.outcome, Survey).facts)
            self._surveys = {key: found for key, found in self._surveys.items() if key[0] == lineup_id}
            self._surveys[lineup_id, attempt.seat.masked, attempt.start.asker] = Surveyed(attempt.outcome, facts)
            for request in opened.requests:
                self._wait(request)
        elif opened.shares:
            self._reply_to_each(opened, open_parcel(attempt.outcome, Fusion), attempt.cost())
        else:
            (request,) = opened.requests
            if request.alone:
                self._usual_reasons = sharing.reasons(open_parcel(attempt.outcome, Fusion))
            self._reply(request, attempt.outcome, opened.planned, attempt.cost())
        self._close(attempt.id)

    def aborted(self, abort: Abort, now: float) -> None:
        opened, problem = self._close(abort.attempt), abort.problem
        if opened is None:
            return
        if problem.kind == "late":
            self._go_on_without(problem, opened.requests, now)
            return
        if problem.kind == "stranger":
            self.planner.heed(abort)
        if problem.kind in ("retry", "stranger"):
            log.info("attempt dropped because %s", problem.message)
            for request in opened.requests:
                request.dropped += 1
                request.setback, request.waiting_since = problem.message, now
                backoff = self._mesh.gossip_delay * (1 + request.dropped)  # for the news to arrive
                request.not_before = now + min(LONGEST_BACKOFF, backoff)
                self._wait(request)
            return

        # One job's rows may have been the cause. A job under `within` has no time to find out.
        for request in opened.requests:
            if opened.shares and not (request.ask.within and problem.kind == "quorum"):
                self._ask_alone(request)
            else:
                self._refuse(request, problem._replace(names={**opened.planned.missing, **problem.names}))

    def _go_on_without(self, late: Problem, requests: list[Request], now: float) -> None:
        self.planner.note_laggards(late.names, now)
        rest, quorum = self.planner.without_laggards(now), self._mesh.roster.quorum
        for request in requests:
            request.dropped += 1
            request.setback = late.message
            if len(rest.plan.members) >= quorum:
                self._wait(request)
            else:
                message = f"{len(rest.plan.members)} of the {quorum} sites needed answered in time"
                self._refuse(request, Problem("quorum", message, rest.missing))

    def _turn_at(self, request: Request, busy: bool) -> float:
        if not (busy and request.may_share):
            return request.not_before
        within = request.ask.within
        return max(request.not_before, request.arrived + COMPANY_SHARE * within) if within else math.inf

    def _try_to_open(self, group: list[Request], now: float) -> None:
        """An attempt at their job, or at a survey if these members have had none. Or they wait, or are answered."""
        mesh, first = self._mesh, group[0]
        planned = self.planner.plan(now)
        members = len(planned.plan.members)
        quorum = mesh.roster.quorum if first.needs_quorum else 1
        # A survey tells of the sites, so an asker that some site grants less, or doesn't list, gets one of its own.
        key = key_of(first.asker)
        audience = NO_ASKER if key[:KEY_START] in planned.askers else key
        surveyed = self._surveys.get((planned.lineup_id, first.ask.masked, audience))

        if planned.missing and now < (settled_at := self._settled_at(first, members < quorum)):
            for request in group:
                request.not_before = min(settled_at, now + mesh.gossip_delay)
                self._wait(request, request.not_before)
        elif members < quorum:
            message = f"{members} of the {quorum} sites needed can be reached from {mesh.name}"
            for request in group:
                self._refuse(request, Problem("quorum", message, planned.missing))
        elif surveyed and first.ask.kind == SURVEY.name:
            self._reply(first, surveyed.outcome, planned, Cost())
        elif first.ask.kind == INSPECT.name and len(self._open) < MAX_OPEN:
            self._begin(Opened(group, planned, False, []), first.ask, key, quorum, b"", now)
        elif not self._has_room(first, planned, needs_survey=not surveyed):
            for request in group:
                self._wait(request, math.inf)
        elif surveyed:
            self._open_job(group, planned, quorum, surveyed.facts, now)
        else:
            options = parcel(SurveyOptions(classes=mesh.roster.classes, target_range=mesh.roster.target_range))
            ask = Ask(0, SURVEY.name, options, first.ask.seconds, masked=first.ask.masked, small=True)
            self._begin(Opened(group, planned, True, []), ask, audience, quorum, b"", now)

    def _settled_at(self, request: Request, short: bool) -> float:
        """Someone who was only cut off may be a moment from being back."""
        mesh = self._mesh
        grace = QUORUM_GRACE if short or not request.needs_quorum else 0.15 + 5 * mesh.gossip_delay
        return min(mesh.changed_at + grace, request.waiting_since + LONGEST_WAIT)

    def _has_room(self, request: Request, planned: Planned, needs_survey: bool) -> bool:
        if not self._open:
            return True
        for opened in self._open.values():
            same_lineup = opened.planned.lineup_id == planned.lineup_id
            if needs_survey and opened.is_survey and same_lineup:  # one is enough
                return False
        return len(self._open) < (MAX_OPEN if request.ask.small else MAX_OPEN // 2)

    def _open_job(self, group: list[Request], planned: Planned, quorum: int, facts: bytes, now: float) -> None:
        ask, shares = group[0].ask, []
        if len(group) > 1:
            try:
                ask, shares = ask._replace(options=parcel(sharing.join([own.options for own in group]))), list(group)
            except Exception:  # some rows are not what they claim to be
                for request in group:
                    self._ask_alone(request)
                return
        if ask.within:
            prompt = self.planner.without_laggards(now)
            planned = prompt if len(prompt.plan.members) >= quorum else planned
            spent = 0 if group[0].dropped else now - min(request.arrived for request in group)
            spent += planned.reach.get(self._mesh.name, 0)
            ask = ask._replace(within=max(ask.within - spent, ask.within / 2))
        self._begin(Opened(group, planned, False, shares), ask, key_of(group[0].asker), quorum, facts, now)

    def _begin(self, opened: Opened, ask: Ask, asker_key: str, quorum: int, facts: bytes, now: float) -> None:
        attempt = self._mesh.name, self._mesh.view.own.version, next(self._count)
        self._open[attempt] = opened
        ask = ask._replace(seconds=max(request.deadline for request in opened.requests) - now)
        self._start(Start(attempt, opened.planned.packed, facts, asker_key, quorum, ask))

    def _reply_to_each(self, opened: Opened, fusion: Fusion, cost: Cost) -> None:
        usual = self._usual_reasons | {(name, LATE) for name in fusion.abstentions}
        sizes = [len(request.options.rows) for request in opened.shares]
        for request, rows, part in zip(opened.shares, sizes, sharing.divide(fusion, sizes, usual), strict=True):
            if request not in opened.requests:
                continue
            if part is None:
                self._ask_alone(request)
            else:
                self._reply(request, parcel(part), opened.planned, cost.share(rows / len(fusion.voters)))

    def _wait(self, request: Request, look_at: float = -math.inf) -> None:
        self._waiting.append(request)
        self._waiting_bytes += request.ask.options.nbytes
        self.due = min(self.due, look_at, request.deadline)

    def _ask_alone(self, request: Request) -> None:
        request.alone = True
        self._wait(request)

    def _remove(self, unwanted: Callable[[Request], bool], why: str) -> list[Request]:
        """Wherever they are. An attempt that nobody then waits for is dropped."""
        removed = list(filter(unwanted, self._waiting))
        if removed:
            self._waiting = list(itertools.filterfalse(unwanted, self._waiting))
        for attempt, opened in list(self._open.items()):
            removed += filter(unwanted, opened.requests)
            opened.requests[:] = itertools.filterfalse(unwanted, opened.requests)
            if not opened.requests:
                self._close(attempt)
                self._drop(attempt, why)
        return removed

    def _close(self, attempt: AttemptId) -> Opened | None:
        if self._waiting:
            self.due = -math.inf
        return self._open.pop(attempt, None)

    def _reply(self, request: Request, outcome: Parcel, planned: Planned, cost: Cost) -> None:
        tree = planned.plan.tree
        report = Report(tree.root, tree.edges, planned.missing, planned.lineup_id, planned.reach, request.dropped, cost)
        self._answer(request, Answer(request.ask.job, outcome, report))

    def _refuse(self, request: Request, problem: Problem) -> None:
        if request.asker == NOBODY:  # sites that only lend rows may never need a survey
            return
        # A site's reason, or what is wrong with the input, may quote a cell.
        why = problem.message if problem.kind in ("quorum", "time") else "its asker is told why"
        log.warning("%s for %s failed: %s", request.ask.kind, name_of(request.asker), why)
        in_reach = tuple(sorted(self._mesh.members))
        self._answer(request, Answer(request.ask.job, problem=problem, in_reach=in_reach))
