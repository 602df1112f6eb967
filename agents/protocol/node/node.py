"""The whole protocol of one agent, as a state machine.

A driver reports events (`receive`, `closed`, `returned`). After them, and whenever `due` has come, it calls `tick`
and carries out the effects that it gets.

An attempt lives only as long as all the links of its tree. Whoever loses one drops the attempt and tells its
other neighbours, and the opener starts afresh. Nothing is ever patched up, so nothing is counted twice.

All of a job's code runs inside `_guarded`, or as a Call. Whatever goes wrong there ends that job, and nothing else.
"""

import itertools
import logging
import math
import random
from collections.abc import Callable, Iterable
from typing import Any

from peerfuse._types import Frozen
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.protocol.admission import Admission
from peerfuse.agents.protocol.asker_links import NO_ASKER, AskerLinks, is_asker, key_of, name_of
from peerfuse.agents.protocol.attempt import Attempt
from peerfuse.agents.protocol.audit import Audit, Observer
from peerfuse.agents.protocol.awareness import Awareness
from peerfuse.agents.protocol.calls import Booking, CallEnd, Calls, fit_for_a_log
from peerfuse.agents.protocol.effects import Effects, Outbox, Returned
from peerfuse.agents.protocol.fault_player import FaultPlayer
from peerfuse.agents.protocol.grants import Grants
from peerfuse.agents.protocol.held import Held
from peerfuse.agents.protocol.inspection import INSPECT, TRIAL_SECONDS, Inspector
from peerfuse.agents.protocol.laggards import Laggards
from peerfuse.agents.protocol.link import PROTOCOL_VERSION, Body, End
from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import (
    OVER,
    Abort,
    Addressed,
    Answer,
    Ask,
    AttemptId,
    Cancel,
    Ended,
    Letter,
    News,
    Problem,
    Start,
    Term,
    decode,
    encode,
)
from peerfuse.agents.protocol.opener import Opener
from peerfuse.agents.protocol.plan import Plan, read_plan
from peerfuse.agents.protocol.questions import FAULT, STATUS, Obeyed
from peerfuse.agents.protocol.requests import Request
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.vote import LATE
from peerfuse.fusion.jobs import find_job
from peerfuse.fusion.runtime.packing import WireError, parcel
from peerfuse.fusion.survey.survey import SURVEY
from peerfuse.topology.membership import About

log = logging.getLogger("peerfuse")
MAX_ATTEMPTS = 256
DEADLINE_GRACE = 1.0  # the opener's word on a job that is out of time comes first
COMPLAIN_EVERY = 10.0


class Node:
    def __init__(
        self,
        setup: Setup,
        draws: random.Random,
        epoch: int,
        now: float,
        allow_faults: bool = False,
        observer: Observer | None = None,
        is_imported: Callable[[str], bool] = lambda module: True,
    ) -> None:
        """`epoch` should be above any that an earlier run of this agent reached; the wall clock gives one."""
        self.name, self.roster, self._now = setup.site.name, setup.roster, now
        self._allow_faults, self._observer, self._is_imported = allow_faults, observer, is_imported
        self._grants = Grants(self.roster, setup.askers)
        self._reloads = 0
        self._complained_at = -math.inf

        self._awareness = Awareness()
        end = End(itertools.count(epoch), self._awareness)
        self._outbox = Outbox()
        self.player = FaultPlayer(setup.site, self._outbox, draws)
        self.mesh = Mesh(
            self.name, self._about(setup), self.roster, end, draws, self._send_frame, self._outbox.hang_up, now
        )
        self._askers = AskerLinks(end, self._outbox)

        self.attempts: dict[AttemptId, Attempt] = {}
        self._inspector = Inspector(self.mesh, self._grants)
        self._admission = Admission(
            self.name, setup.keys.secret, self._grants, self._inspector, lambda: self.mesh.restamp(self._now)
        )
        self._opener = Opener(self.mesh, self._answer_request, self._join, self._drop)
        self._calls = Calls(self._outbox, self.attempts)
        self._held = Held()
        self._laggards = Laggards()

    @property
    def due(self) -> float:
        parts = self.mesh, self._askers, self._opener, self._calls, self._held, self._laggards, self.player
        return min([part.due for part in parts] + [attempt.deadline for attempt in self.attempts.values()])

    @property
    def jobs_due(self) -> float:
        """The part of `due` that jobs wait for. It is quick to find."""
        return min(self._opener.due, self._calls.due, self._held.due, self._laggards.due)

    def members(self, now: float) -> int:
        """How many a job that it opened now would have."""
        return len(self._opener.planner.plan(now).plan.members)

    def receive(self, peer: str, frame: Body, now: float) -> None:
        self._now = now
        if is_asker(peer):
            messages = self._askers.receive(peer, frame, self.roster, now)
        elif peer in self.player.faults.deaf_to:
            return
        else:
            messages = self.mesh.receive(peer, frame, now)
            self._drop_broken()

        for data in messages:
            try:
                self._handle(peer, data)
            except WireError as error:
                if now - self._complained_at > COMPLAIN_EVERY:
                    self._complained_at = now
                    log.warning("ignoring a message from %s: %s", name_of(peer), error)

    def closed(self, peer: str, cause: str, now: float) -> None:
        self._now = now
        if is_asker(peer):
            self._forget_asker(peer)
        else:
            self.mesh.closed(peer, cause, now)
            self._drop_broken()

    def returned(self, call: Returned, now: float) -> None:
        self._now = now
        if end := self._calls.returned(call, now):
            self._resume(end)

    def adopt(self, setup: Setup, now: float) -> None:
        """Take a reloaded model, roster and key. Attempts under way finish with the old model."""
        self._now = now
        self._reloads += 1
        self.roster = self._grants.roster = setup.roster
        self._grants.limits = setup.askers
        self._admission.adopt(setup.keys.secret)
        self._inspector.doubt_the_model()
        self.player.adopt(setup.site)
        self.mesh.adopt(self._about(setup), setup.roster, now)
        self._drop_broken()

    def tick(self, now: float, timers: bool = True) -> Effects:
        """Without `timers` it only moves the jobs on, which is quicker."""
        self._now = now
        if timers:
            self._check_timers(now)
        if now >= self._laggards.due:
            self._name_laggards(now)
        while now >= min(self._opener.due, self._calls.due):
            if now >= self._opener.due:
                self._opener.tick(now)
            for failed in self._calls.tick(now, self.roster.model_timeout):
                self._resume(failed)
        if now >= self._held.due:
            self._send(self._held.release(now))
        if timers:
            self.player.tick(now)
        return self._outbox.take()

    def _about(self, setup: Setup) -> About:
        return About(setup.keys.public, PROTOCOL_VERSION, self._grants.in_full)

    def _check_timers(self, now: float) -> None:
        mesh_due = self.mesh.due
        self._awareness.woke(now, min(mesh_due, self._askers.due), self.roster.peer_timeout)
        if now >= mesh_due:
            self.mesh.tick(now, lambda peer: any(peer in attempt.neighbours for attempt in self.attempts.values()))
            self._drop_broken()
            self._opener.survey_ahead(now)
        for peer in self._askers.tick(now):
            self._forget_asker(peer)
        for attempt in list(self.attempts.values()):
            if now >= attempt.deadline:
                self._drop(attempt.id, "it ran out of time")

    def _name_laggards(self, now: float) -> None:
        for _, attempt_id, name in self._laggards.overdue(self.attempts, now):
            if attempt := self.attempts.get(attempt_id):
                problem = Problem("late", f"nothing came from {name} in time", {name: LATE})
                self._abort(Abort(attempt_id, self.name, problem), tell=attempt.neighbours)

    def _handle(self, peer: str, data: bytes) -> None:
        message = decode(data)
        if isinstance(message, (Ask, Cancel)) != is_asker(peer):
            raise WireError(f"{'an asker' if is_asker(peer) else 'an agent'} may not send {type(message).__name__}")

        if isinstance(message, (Term, Letter, Ended, Abort)):
            attempt = self.attempts.get(message.attempt)
            if attempt is None or peer not in attempt.neighbours:
                return
            attempt.traffic += len(data)
            if isinstance(message, Abort):
                self._abort(message, tell=[name for name in attempt.neighbours if name != peer])
            else:
                self._guarded(attempt, attempt.hear, peer, message)
        elif isinstance(message, Start):
            self._join(message, peer, data)
        elif isinstance(message, News):
            self.mesh.hear(peer, message, self._now)
        elif isinstance(message, Ask):
            self._take_question(peer, message)
        elif isinstance(message, Cancel):
            self._opener.cancel(peer, message.job)
            self._askers.discard(peer, message.job, self._now)

    def _take_question(self, asker: str, ask: Ask) -> None:
        if ask.kind not in (STATUS.name, FAULT.name):
            self._opener.accept(asker, ask, self._now)
            return
        try:
            outcome = self._opener.planner.view(self._now) if ask.kind == STATUS.name else self._obey(asker, ask)
        except InputError as error:
            self._answer(asker, Answer(ask.job, problem=Problem.of(error, self.name)))
        else:
            self._answer(asker, Answer(ask.job, parcel(outcome)))

    def _obey(self, asker: str, ask: Ask) -> Frozen:
        if not self._allow_faults:
            raise InputError(f"agent {self.name} takes no faults; it was not started with --allow-faults")
        if self._grants.is_narrowed(key_of(asker)):
            raise InputError(f"agent {self.name} takes no faults from an asker that has an `allow` of its own")
        self.player.obey(FAULT.read_options(ask.options))
        self._inspector.doubt_the_model()
        return Obeyed()

    def _answer_request(self, request: Request, answer: Answer) -> None:
        self._answer(request.asker, answer)
        if self._observer and find_job(request.ask.kind) and key_of(request.asker) != NO_ASKER:
            self._observer.answered(request.ask.kind, answer, self._now - request.arrived)

    def _answer(self, asker: str, answer: Answer) -> None:
        try:
            data = encode(answer)
        except InputError as too_large:
            data = encode(Answer(answer.job, problem=Problem.of(too_large, self.name)))
        self._askers.send(asker, data, answer.job, self._now)

    def _forget_asker(self, peer: str) -> None:
        self._askers.close(peer)
        self._opener.cancel(peer)

    def _join(self, start: Start, parent: str | None = None, data: bytes | None = None) -> None:
        """`parent` passed the attempt on as `data`. Both are None for the opener."""
        plan = read_plan(start.plan)
        around = plan.tree.neighbours.get(self.name)
        if around is None or start.opener not in plan.members or (parent and parent not in around):
            raise WireError("the attempt's tree doesn't have this link")
        if start.attempt in self.attempts:
            return

        problem = self._objection(start, plan)
        if problem is None:
            try:
                attempt = self._new_attempt(start, plan)
                data = data or encode(start)
            except Exception as error:
                problem = Problem.of(error, self.name)
        if problem is not None:
            self._abort(Abort(start.attempt, self.name, problem), tell=[parent] if parent else [])
            return

        assert data is not None
        for name in around:
            if name != parent:
                self.mesh.send(name, data, self._now, start.attempt)
        attempt.traffic = len(data) * len(around)
        self.attempts[start.attempt] = attempt
        if start.ask.within and start.ask.schedule == "once":
            self._laggards.watch(attempt, parent, self.mesh.links)
        self._guarded(attempt, attempt.resume)

    def _objection(self, start: Start, plan: Plan) -> Problem | None:
        if problem := self._admission.objection(start, plan, self.mesh.stamp):
            return problem
        for name in plan.tree.neighbours[self.name]:
            if not self.mesh.is_up(name):
                return Problem("retry", f"the link from {self.name} to {name} is down")
        if len(self.attempts) >= MAX_ATTEMPTS:
            return Problem("retry", f"site {self.name} is at its limit of {MAX_ATTEMPTS} jobs")
        return None

    def _new_attempt(self, start: Start, plan: Plan) -> Attempt:
        # A fault that waits for a step of the next job lets the survey before it pass, and `status` too.
        at_step = _ignore if start.ask.kind in (SURVEY.name, INSPECT.name) else self.player.reached
        at_step(0)
        now, ask = self._now, start.ask
        part, not_before = self._admission.take_part(start, plan, self.player.site, now)
        if part.slow_import and not self._is_imported(part.slow_import):
            self._warn_of_a_stall(now)
        vote_by = now + (TRIAL_SECONDS if ask.kind == INSPECT.name else ask.within or math.inf)
        wait_until = now + ask.seconds / 2 if part.rows else now  # only batches are ever asked again in pieces
        booking = Booking(self._reloads, ask.small, not_before, vote_by, wait_until)
        attempt = Attempt(start, plan.tree, part, now + ask.seconds + DEADLINE_GRACE, booking, at_step)
        if self._observer and ask.kind != INSPECT.name:
            asker = self.roster.asker_by_key.get(start.asker, start.asker[:40] or "the swarm")
            audit = Audit(start.attempt, asker, ask.kind, len(part.rows or ()), part.seat.refusal)
            attempt.audit = audit, now
            self._observer.audit(audit)
        return attempt

    def _warn_of_a_stall(self, now: float) -> None:
        self._awareness.need_patience(now, self.roster.peer_timeout)
        for link in (*self.mesh.links.values(), *self._askers.links.values()):
            link.beat(now)

    def _close(self, attempt: Attempt, problem: Problem = OVER) -> None:
        del self.attempts[attempt.id]
        if self._observer and (audit := attempt.last_audit(problem, self._now)):
            self._observer.audit(audit)

    def _resume(self, end: CallEnd) -> None:
        if attempt := self.attempts.get(end.attempt):
            if isinstance(end.error, ModelFailure):
                self._note_failure(attempt, end.error)
            attempt.model_seconds += end.model_seconds
            self._guarded(attempt, attempt.resume, end.value, end.error)

    def _note_failure(self, attempt: Attempt, failure: ModelFailure) -> None:
        attempt.lost_vote = True
        if str(failure) != LATE:
            self._inspector.doubt_the_model()
        if attempt.start.ask.kind != INSPECT.name:
            log.warning("no vote: %s", fit_for_a_log(failure))

    def _guarded(self, attempt: Attempt, action: Callable[..., None], *args: Any) -> None:
        """Move the attempt on, and do what it then needs."""
        try:
            try:
                action(*args)
            finally:  # even a member that fails passes on the total that made it fail
                attempt.traffic += self._send(attempt.take_messages())
            if attempt.over:
                self._finish(attempt)
            elif work := attempt.take_work():
                self._calls.submit(attempt.id, work, attempt.booking)
        except BaseException as error:
            log.debug("the job failed", exc_info=not isinstance(error, PeerfuseError))
            self._abort(Abort(attempt.id, self.name, Problem.of(error, self.name)), tell=attempt.neighbours)

    def _finish(self, attempt: Attempt) -> None:
        self._close(attempt)
        if attempt.seat.opens:
            self._held.add(attempt.unhurried, self._now)
            self._opener.finished(attempt)

    def _send(self, messages: list[Addressed]) -> int:
        """Returns their bytes."""
        size = 0
        for peer, message in messages:
            data = encode(message)
            self.mesh.send(peer, data, self._now, message.attempt)
            size += len(data)
        return size

    def _send_frame(self, peer: str, frame: bytes) -> None:
        self.player.send(peer, frame, self._now)

    def _drop_broken(self) -> None:
        while self.mesh.broken:
            peer, cause = self.mesh.broken.pop()
            for attempt in list(self.attempts.values()):
                if peer in attempt.neighbours:
                    self._drop(attempt.id, f"{self.name} lost {peer}: {cause}")

    def _drop(self, attempt_id: AttemptId, why: str) -> None:
        if attempt := self.attempts.get(attempt_id):
            self._abort(Abort(attempt_id, self.name, Problem("retry", why)), tell=attempt.neighbours)

    def _abort(self, abort: Abort, tell: Iterable[str]) -> None:
        if attempt := self.attempts.get(abort.attempt):
            self._close(attempt, abort.problem)
        self.mesh.discard(abort.attempt, self._now)  # or its bytes would go ahead of the next attempt's
        self._send([(name, abort) for name in tell])
        opener, _, _ = abort.attempt
        if opener == self.name:
            self._opener.aborted(abort, self._now)


def _ignore(step: int) -> None:
    pass
