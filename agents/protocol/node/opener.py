"""The jobs that askers have brought to this agent: opening an attempt for each, until one succeeds.

A small job that can share starts at once if no other is under way. Those that come meanwhile wait for it, and then go
together, in one attempt.
"""

import itertools
import logging
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from peerfuse.agents.protocol.links.asker_links import NO_ASKER, asker_peer, key_of, name_of
from peerfuse.agents.protocol.links.mesh import Mesh
from peerfuse.agents.protocol.messages import Abort, Answer, Ask, AttemptId, Cost, Problem, Repeat, Report, Start
from peerfuse.agents.protocol.node.grants import KEY_START
from peerfuse.agents.protocol.node.inspection import INSPECT
from peerfuse.agents.protocol.node.plan import Planned, Planner
from peerfuse.agents.protocol.node.prepared import Preparations
from peerfuse.agents.protocol.node.quick import AnyAttempt
from peerfuse.agents.protocol.node.requests import Request, in_groups, in_two_shifts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, pack, parcel
from peerfuse.fusion.survey.job import SURVEY, Survey, SurveyOptions
from peerfuse.fusion.survey.versions import pack_versions

log = logging.getLogger("peerfuse")
MAX_WAITING, MAX_WAITING_BYTES = 2048, 1 << 30
MOST_SURVEYS = 32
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
    versions: bytes = b""  # as its survey found them


class _Shared(NamedTuple):
    """An attempt that several requests shared, and that has succeeded."""

    opened: Opened
    outcome: Parcel
    cost: Cost
    attempt: AttemptId
    with_old: bool
    ended: float


class Surveyed(NamedTuple):
    outcome: Parcel
    facts: bytes
    versions: bytes


@lru_cache(maxsize=32)
def _unlisted(ours: str, askers: str) -> Mapping[str, str]:
    """The sites that an asker's swarm file lacks, each with that reason. One of the last release sends no list."""
    names = set(ours.splitlines()) - set(askers.splitlines()) if askers else set()
    return dict.fromkeys(sorted(names), "the asker's swarm file doesn't list it")


class Opener:
    def __init__(
        self,
        mesh: Mesh,
        answer: Callable[[Request, Answer], None],
        start: Callable[[Start, Repeat | None], None],
        drop: Callable[[AttemptId, str], None],
    ) -> None:
        self._mesh, self._answer, self._start, self._drop = mesh, answer, start, drop
        self.planner = Planner(mesh)
        self.due = math.inf
        self._waiting: list[Request] = []
        self._waiting_bytes = 0
        self._open: dict[AttemptId, Opened] = {}
        self._undivided: list[_Shared] = []  # answered once the next attempt is on its way
        self._just_served = 0  # requests, by an attempt that others were waiting for
        self._count = itertools.count(1)
        self._starts: dict[AttemptId, Start] = {}  # of those
        self._preparations = Preparations(first_number=1 + mesh.stamp // 2)
        self._surveys: dict[tuple[str, bool, bool, str], Surveyed] = {}  # by lineup, masks, `with_old` and audience
        self._surveyed_ahead = ""  # the last lineup that was
        self._usual: dict[str, Any] = {}  # by job: its `sharing.reasons`, when a request was last asked alone

    def accept(self, asker: str, ask: Ask, job: Job[Any, Any], now: float, is_old: bool = False) -> None:
        if (job is not INSPECT and (ask.masked or self._mesh.roster.masked)) != ask.masked:
            ask = ask._replace(masked=not ask.masked)
        request = Request(asker, ask, job, is_old, now, now, now)
        if not self._waiting and not self._open:
            self.due = min(self.due, request.deadline)
            self._try_to_open([request], now)
        elif len(self._waiting) < MAX_WAITING and self._waiting_bytes < MAX_WAITING_BYTES:
            if request.may_share:
                _ = request.key  # its rows are read while the models are busy
            self._wait(request)
        else:
            self._answer(
                request, Answer(ask.job, problem=Problem("busy", f"the queue of agent {self._mesh.name} is full"))
            )

    def referral(self, ask: Ask) -> Answer:
        """For a job whose feature this agent lacks. It names the others that lack it, which need not be asked."""
        lacking = self.planner.lacking(ask.needs, self._mesh.members)
        why = lacking.get(self._mesh.name, "it doesn't know that kind of job; upgrade it")
        problem = Problem("elsewhere", f"no agent in reach can run this job; agent {self._mesh.name}: {why}")
        return Answer(ask.job, problem=problem, in_reach=tuple(sorted(lacking)))

    def survey_ahead(self, now: float) -> None:
        """At the agent that askers try first, once all are present: a first answer then waits for no survey."""
        mesh = self._mesh
        if [mesh.name] != mesh.roster.entry_points[:1] or len(mesh.members) < len(mesh.roster.agents):
            return
        lineup_id = self.planner.plan(now).lineup_id
        if lineup_id != self._surveyed_ahead:
            self._surveyed_ahead = lineup_id
            ask = Ask(0, SURVEY.name, parcel(SurveyOptions()), mesh.roster.deadline, small=True)
            self.accept(NOBODY, ask, SURVEY, now)

    def cancel(self, asker: str, job: int | None = None) -> None:
        """One of the asker's jobs, or all of them."""
        self._remove(lambda request: request.asker == asker and job in (None, request.ask.job), "its asker has gone")

    def tick(self, now: float) -> None:
        while self._undivided and now > self._undivided[0].ended:
            self._reply_to_each(self._undivided.pop(0))
        for request in self._remove(lambda request: now >= request.deadline, "it ran out of time"):
            self._refuse(request, Problem.out_of_time(request.ask.seconds, request.setback))

        next_tick = math.nextafter(now, math.inf)
        self.due = next_tick if self._undivided else math.inf
        busy = any(opened.requests[0].may_share for opened in self._open.values())
        ready, waiting = [], self._waiting
        self._waiting, self._waiting_bytes = [], 0
        for request in waiting:
            if now >= self._turn_at(request, busy):
                ready.append(request)
            else:
                self._wait(request, self._turn_at(request, busy))
        ready, later = in_two_shifts(ready, self._just_served)
        self._just_served = 0
        for request in later:  # looked at again, in case the first shift opens no attempt to wait for
            self._wait(request, next_tick)
        for group in in_groups(ready) if ready else ():
            self._try_to_open(group, now)
        for opened in self._open.values():
            self.due = min([self.due, *(request.deadline for request in opened.requests)])

    def finished(self, attempt: AnyAttempt, now: float) -> None:
        assert attempt.outcome is not None
        opened, start = self._open[attempt.id], attempt.start
        if self._waiting and not opened.is_survey:
            self._just_served = len(opened.requests)
        if start.keep:
            self._preparations.succeeded(start)
        if opened.is_survey:
            survey = open_parcel(attempt.outcome, Survey)
            surveyed = Surveyed(attempt.outcome, pack(survey.facts, start.with_old), pack_versions(survey.profiles))
            self._surveys[opened.planned.lineup_id, start.ask.masked, start.with_old, start.asker] = surveyed
            if len(self._surveys) > MOST_SURVEYS:
                del self._surveys[next(iter(self._surveys))]
            for request in opened.requests:
                self._wait(request)
        elif opened.shares:
            shared = _Shared(opened, attempt.outcome, attempt.cost(), attempt.id, start.with_old, now)
            if self._waiting:  # the models then work while the answers are made
                self._undivided.append(shared)
            else:
                self._reply_to_each(shared)
        else:
            (request,) = opened.requests
            if request.alone and (sharing := request.job.sharing):
                self._usual[request.ask.kind] = sharing.reasons(open_parcel(attempt.outcome, request.job.outcome))
            self._reply(request, attempt.outcome, opened, attempt.cost(), attempt.id)
        self._close(attempt.id)

    def aborted(self, abort: Abort, now: float) -> None:
        if start := self._starts.get(abort.attempt):
            self._preparations.forget(start)
        opened, problem = self._close(abort.attempt), abort.problem
        if opened is None:
            return
        if problem.kind == "late":
            self._go_on_without(problem, opened, now)
            return
        if problem.kind == "stranger":
            self.planner.heed(abort, opened.planned.plan)
        if problem.kind in ("retry", "stranger"):
            log.info("attempt dropped because %s", problem.message)
            for request in opened.requests:
                request.dropped += 1
                request.setback, request.waiting_since = problem.message, now
                backoff = self._mesh.gossip_delay * (1 + request.dropped)  # for the news to arrive
                request.not_before = now + min(LONGEST_BACKOFF, backoff)
                self._wait(request)
            return

        # One job's rows may have been the cause. A job under `within` may have no time left to find out.
        for request in opened.requests:
            if opened.shares and not (request.is_late(now) and problem.kind == "quorum"):
                self._ask_alone(request)
            else:
                self._refuse(request, problem._replace(names={**opened.planned.missing, **problem.names}))

    def _go_on_without(self, late: Problem, opened: Opened, now: float) -> None:
        self.planner.note_laggards(late.names, now)
        rest = self.planner.without_laggards(opened.planned, opened.requests[0].ask.needs, now)
        quorum = self._mesh.roster.quorum
        for request in opened.requests:
            request.dropped += 1
            request.setback = late.message
            if rest.seats >= quorum:
                self._wait(request)
            else:
                message = f"{rest.seats} of the {quorum} sites needed answered in time"
                self._refuse(request, Problem("quorum", message, rest.missing))

    def _turn_at(self, request: Request, busy: bool) -> float:
        if not (busy and request.may_share):
            return request.not_before
        within = request.ask.within
        return max(request.not_before, request.arrived + COMPANY_SHARE * within) if within else math.inf

    def _try_to_open(self, group: list[Request], now: float) -> None:
        """An attempt at their job, or at a survey if these members have had none. Or they wait, or are answered."""
        mesh, first = self._mesh, group[0]
        if first.ask.needs and self._refer(group):  # it may have reloaded while they waited
            return
        strangers = _unlisted(mesh.roster.site_names, first.ask.sites) if first.job is not INSPECT else {}
        if strangers and first.ask.masked and self._refuse_to_leave_out(group, strangers):
            return
        planned = self.planner.plan(now, first.ask.needs, strangers)
        members, quorum = planned.seats, mesh.roster.quorum if first.job.needs_quorum else 1
        # A survey tells of the sites, so an asker that some site grants less, or doesn't list, gets one of its own.
        key = key_of(first.asker)
        audience = NO_ASKER if key[:KEY_START] in planned.askers else key
        surveyed = self._surveys.get((planned.lineup_id, first.ask.masked, planned.with_old or first.is_old, audience))

        if planned.missing and now < (settled_at := self._settled_at(first, members < quorum)):
            for request in group:
                request.not_before = min(settled_at, now + mesh.gossip_delay)
                self._wait(request, request.not_before)
        elif members < quorum:
            message = f"{members} of the {quorum} sites needed can be reached from {mesh.name}"
            for request in group:
                self._refuse(request, Problem("quorum", message, planned.missing))
        elif surveyed and first.job is SURVEY:
            self._reply(first, surveyed.outcome, Opened(group, planned, True, []), Cost(), None)
        elif not first.job.needs_survey and len(self._open) < MAX_OPEN:
            self._begin(Opened(group, planned, False, []), first.ask, key, quorum, b"", now)
        elif not self._has_room(first, planned, needs_survey=not surveyed):
            for request in group:
                self._wait(request, math.inf)
        elif surveyed:
            self._open_job(group, planned, quorum, surveyed, now)
        else:
            roster = mesh.roster
            options = parcel(
                SurveyOptions(classes=roster.classes, target_range=roster.target_range, targets=roster.targets)
            )
            ask = Ask(0, SURVEY.name, options, first.ask.seconds, masked=first.ask.masked, small=True)
            self._begin(Opened(group, planned, True, []), ask, audience, quorum, b"", now)

    def _refuse_to_leave_out(self, group: list[Request], strangers: Mapping[str, str]) -> bool:
        """Under masks an asker can't pick among the sites: answers with and without one would show its terms."""
        present = ", ".join(name for name in strangers if name in self._mesh.members)
        for request in group if present else ():
            why = f"your swarm file doesn't list {present}, and under masks no site can be left out; update it"
            self._refuse(request, Problem("input", why))
        return bool(present)

    def _refer(self, group: list[Request]) -> bool:
        """Whether this agent lacks their feature. If so, they are sent on to one that has it."""
        mesh, needs = self._mesh, group[0].ask.needs
        if not self.planner.lacking(needs, [mesh.name]):
            return False
        for request in group:
            self._answer(request, self.referral(request.ask))
        return True

    def _settled_at(self, request: Request, short: bool) -> float:
        """Someone who was only cut off may be a moment from being back."""
        mesh = self._mesh
        grace = QUORUM_GRACE if short or not request.job.needs_quorum else 0.15 + 5 * mesh.gossip_delay
        return min(mesh.changed_at + grace, request.waiting_since + LONGEST_WAIT)

    def _has_room(self, request: Request, planned: Planned, needs_survey: bool) -> bool:
        if not self._open:
            return True
        for opened in self._open.values():
            same_lineup = opened.planned.lineup_id == planned.lineup_id
            if needs_survey and opened.is_survey and same_lineup:  # one is enough
                return False
        return len(self._open) < (MAX_OPEN if request.ask.small else MAX_OPEN // 2)

    def _open_job(self, group: list[Request], planned: Planned, quorum: int, surveyed: Surveyed, now: float) -> None:
        ask, shares = group[0].ask, []
        if len(group) > 1 and (sharing := group[0].job.sharing):
            try:
                ask, shares = ask._replace(options=parcel(sharing.join([own.options for own in group]))), list(group)
            except Exception:  # some rows are not what they claim to be
                for request in group:
                    self._ask_alone(request)
                return
        if ask.within:
            prompt = self.planner.without_laggards(planned, ask.needs, now)
            planned = prompt if prompt.seats >= quorum else planned
            spent = 0 if group[0].dropped else now - min(request.arrived for request in group)
            spent += planned.reach.get(self._mesh.name, 0)
            ask = ask._replace(within=max(ask.within - spent, ask.within / 2))
        opened = Opened(group, planned, False, shares, surveyed.versions)
        self._begin(opened, ask, key_of(group[0].asker), quorum, surveyed.facts, now)

    def _begin(self, opened: Opened, ask: Ask, asker_key: str, quorum: int, facts: bytes, now: float) -> None:
        attempt = self._mesh.name, self._mesh.view.own.version, next(self._count)
        ask = ask._replace(seconds=max([request.deadline for request in opened.requests]) - now, sites="")
        planned, repeat = opened.planned, None
        with_old = planned.with_old or opened.requests[0].is_old
        start = Start(attempt, planned.packed, facts, asker_key, quorum, ask, with_old, planned.relays)
        if not with_old:
            start, repeat = self._preparations.shortest(start)
        self._open[attempt], self._starts[attempt] = opened, start
        self._start(start, repeat)

    def _reply_to_each(self, shared: _Shared) -> None:
        opened, outcome, cost, attempt, with_old, _ = shared
        job, sizes = opened.shares[0].job, [len(request.options.rows) for request in opened.shares]
        assert job.sharing is not None
        parts = job.sharing.divide(open_parcel(outcome, job.outcome), sizes, self._usual.get(job.name, ()))
        for request, rows, part in zip(opened.shares, sizes, parts, strict=True):
            if request not in opened.requests:
                continue
            if part is None:
                self._ask_alone(request)
            else:
                self._reply(request, parcel(part, with_old), opened, cost.share(rows / sum(sizes)), attempt)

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
        self._starts.pop(attempt, None)
        return self._open.pop(attempt, None)

    def _reply(self, request: Request, outcome: Parcel, opened: Opened, cost: Cost, attempt: AttemptId | None) -> None:
        planned = opened.planned
        tree = planned.plan.tree
        report = Report(
            tree.root,
            tree.edges,
            planned.missing,
            planned.lineup_id,
            planned.reach,
            request.dropped,
            cost,
            attempt,
            opened.versions,
        )
        self._answer(request, Answer(request.ask.job, outcome, report))

    def _refuse(self, request: Request, problem: Problem) -> None:
        if request.asker == NOBODY:  # sites that only lend rows may never need a survey
            return
        # A site's reason, or what is wrong with the input, may quote a cell.
        why = problem.message if problem.kind in ("quorum", "time") else "its asker is told why"
        log.warning("%s for %s failed: %s", request.ask.kind, name_of(request.asker), why)
        in_reach = tuple(sorted(self._mesh.members))
        self._answer(request, Answer(request.ask.job, problem=problem, in_reach=in_reach))
