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
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from peerfuse.agents.config.setup import Setup
from peerfuse.agents.protocol.codec import OLDER_VERSION, PROTOCOL_VERSION, decode, encode
from peerfuse.agents.protocol.effects import Audit, Effects, Observer, Outbox, Returned
from peerfuse.agents.protocol.links.asker_links import NO_ASKER, AskerLinks, is_asker, key_of, name_of
from peerfuse.agents.protocol.links.awareness import Awareness
from peerfuse.agents.protocol.links.link import Body, End
from peerfuse.agents.protocol.links.mesh import Mesh
from peerfuse.agents.protocol.messages import (
    OVER,
    Abort,
    Answer,
    Ask,
    AttemptId,
    Cancel,
    Ended,
    Letter,
    News,
    Problem,
    Repeat,
    Start,
    Term,
)
from peerfuse.agents.protocol.node.admission import Admission
from peerfuse.agents.protocol.node.attempt import Attempt, relaying
from peerfuse.agents.protocol.node.audit import EVERYONE, Auditor
from peerfuse.agents.protocol.node.calls import Booking, CallEnd, Calls, fit_for_a_log
from peerfuse.agents.protocol.node.faults import FaultPlayer
from peerfuse.agents.protocol.node.grants import Grants
from peerfuse.agents.protocol.node.inspection import INSPECT, TRIAL_SECONDS, Inspector, Troubles
from peerfuse.agents.protocol.node.laggards import Laggards
from peerfuse.agents.protocol.node.opener import Opener
from peerfuse.agents.protocol.node.plan import Plan, read_plan
from peerfuse.agents.protocol.node.prepared import Kept
from peerfuse.agents.protocol.node.quick import AnyAttempt, QuickAttempt, Ready, get_ready
from peerfuse.agents.protocol.node.reception import Reception, find_job
from peerfuse.agents.protocol.node.requests import Request
from peerfuse.agents.protocol.questions import HEALTHY
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.vote import LATE, Late
from peerfuse.fusion.runtime.packing import WireError
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.survey.job import SURVEY
from peerfuse.tables.rows import Rows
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
        troubles: Callable[[], Troubles] = Troubles,
    ) -> None:
        """`epoch` should be above any that an earlier run of this agent reached; the wall clock gives one."""
        self.name, self.roster, self._now = setup.site.name, setup.roster, now
        self._observer, self._is_imported = observer, is_imported
        self._grants = Grants(setup)
        self._features = setup.site.features
        self._reloads = 0
        self._complained_at = -math.inf

        self._awareness = Awareness()
        end = End(itertools.count(epoch), self._awareness, phase=zlib.crc32(self.name.encode()) / 2**32)
        self._outbox = Outbox()
        self.player = FaultPlayer(setup.site, self._outbox, draws)
        self.mesh = Mesh(
            self.name, self._about(setup), self.roster, end, draws, self._send_frame, self._outbox.hang_up, now
        )
        self._askers = AskerLinks(end, self._outbox)

        self.attempts: dict[AttemptId, AnyAttempt] = {}
        self._inspector = Inspector(self.mesh, self._grants, troubles)
        self._admission = Admission(
            self.name, setup.keys.secret, self._grants, self._inspector, lambda: self.mesh.restamp(self._now)
        )
        self._opener = Opener(self.mesh, self._answer_request, self._open, self._drop)
        self._reception = Reception(
            self.mesh,
            self._askers,
            self._opener,
            self._grants,
            self._inspector,
            self.player,
            lambda: self._features,
            allow_faults,
        )
        self._calls = Calls(self._outbox, self.attempts)
        self._kept = Kept()
        self._laggards = Laggards()

    @property
    def due(self) -> float:
        parts = self.mesh, self._askers, self._opener, self._calls, self._laggards, self.player
        return min([part.due for part in parts] + [attempt.deadline for attempt in self.attempts.values()])

    @property
    def jobs_due(self) -> float:
        """The part of `due` that jobs wait for. It is quick to find."""
        return min(self._opener.due, self._calls.due, self._laggards.due)

    def members(self, now: float) -> int:
        """How many a job that it opened now would have."""
        return len(self._opener.planner.plan(now).plan.members)

    def receive(self, peer: str, frame: Body, now: float) -> bytes | None:
        """Returns a notice for the connection that the frame came by, if that is not the one to use for the peer."""
        self._now = now
        if from_asker := is_asker(peer):
            messages = self._askers.receive(peer, frame, self.roster, now)
        elif peer in self.player.faults.deaf_to:
            return None
        else:
            messages = self.mesh.receive(peer, frame, now)
            notice = None if messages else self.mesh.look_for_a_twin(peer, frame, now)
            if self.mesh.broken:
                self._drop_broken()
            if notice:
                return notice

        for data in messages:
            try:
                self._handle(peer, data, from_asker)
            except WireError as error:
                if now - self._complained_at > COMPLAIN_EVERY:
                    self._complained_at = now
                    log.warning("ignoring a message from %s: %s", name_of(peer), error)
        return None

    def closed(self, peer: str, cause: str, now: float) -> None:
        self._now = now
        if is_asker(peer):
            self._reception.forget(peer)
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
        self.roster = setup.roster
        self._grants.adopt(setup)
        self._admission.adopt(setup.keys.secret)
        self._inspector.doubt_the_model()
        self._features = setup.site.features
        self._kept.clear()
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
        if timers:
            self.player.tick(now)
        return self._outbox.take()

    def _about(self, setup: Setup) -> About:
        return About(setup.keys.public, PROTOCOL_VERSION, self._grants.in_full, self._features.versions)

    def _check_timers(self, now: float) -> None:
        mesh_due = self.mesh.due
        self._awareness.woke(now, min(mesh_due, self._askers.due), self.roster.peer_timeout)
        if now >= mesh_due:
            self.mesh.tick(now, lambda peer: any(peer in attempt.neighbours for attempt in self.attempts.values()))
            self._drop_broken()
            self._opener.survey_ahead(now)
        for peer in self._askers.tick(now):
            self._reception.forget(peer)
        for attempt in list(self.attempts.values()):
            if now >= attempt.deadline:
                self._drop(attempt.id, "it ran out of time")

    def _name_laggards(self, now: float) -> None:
        for _, attempt_id, name in self._laggards.overdue(self.attempts, now):
            if attempt := self.attempts.get(attempt_id):
                problem = Problem("late", f"nothing came from {name} in time", {name: LATE})
                self._abort(Abort(attempt_id, self.name, problem), tell=attempt.neighbours)

    def _handle(self, peer: str, data: bytes, from_asker: bool) -> None:
        message = decode(data)
        if isinstance(message, (Ask, Cancel)) != from_asker:
            raise WireError(f"{'an asker' if from_asker else 'an agent'} may not send {type(message).__name__}")

        if isinstance(message, (Term, Letter, Ended, Abort)):
            attempt = self.attempts.get(message.attempt)
            if attempt is None or peer not in attempt.neighbours:
                if isinstance(message, Abort):  # this member's part may be over, with its last term still on its way
                    self.mesh.discard(message.attempt, self._now)
                return
            attempt.traffic += len(data)
            if isinstance(message, Abort):
                self._abort(message, tell=[name for name in attempt.neighbours if name != peer])
            else:
                self._guarded(attempt, attempt.hear, peer, message)
        elif isinstance(message, Repeat):
            self._repeat(message, peer, data)
        elif isinstance(message, Start):
            self._join(message, peer, data)
        elif isinstance(message, News):
            self.mesh.hear(peer, message, self._now)
        elif isinstance(message, (Ask, Cancel)):
            self._reception.take(peer, message, self._now)

    def _answer_request(self, request: Request, answer: Answer) -> None:
        self._askers.answer(request.asker, answer, self._now)
        if self._observer and request.job is not INSPECT and key_of(request.asker) != NO_ASKER:
            self._observer.answered(request.job, answer, self._now - request.arrived)

    def _open(self, start: Start, repeat: Repeat | None) -> None:
        try:
            data = encode(repeat or start, OLDER_VERSION if start.with_old else PROTOCOL_VERSION)
        except InputError as too_large:
            self._abort(Abort(start.attempt, self.name, Problem.of(too_large, self.name)), tell=[])
        else:
            if repeat:
                self._repeat(repeat, None, data)
            else:
                self._join(start, None, data)

    def _repeat(self, repeat: Repeat, parent: str | None, data: bytes) -> None:
        kept = self._kept.get((repeat.attempt[0], repeat.kept))
        if kept is None:
            problem = Problem("retry", f"site {self.name} no longer has the job prepared")
            self._abort(Abort(repeat.attempt, self.name, problem), tell=[parent] if parent else [])
        elif kept.ready and self._is_still(kept.ready, repeat, parent):
            ready, now = kept.ready, self._now
            booking = Booking(self._reloads, True, now, now + (repeat.within or math.inf), now + repeat.seconds / 2)
            attempt = QuickAttempt(ready, repeat, now + repeat.seconds + DEADLINE_GRACE, booking)
            if self._observer:
                attempt.auditor = self._auditor(self._observer, ready.start, attempt.id, ready.seat, attempt.rows)
            self._begin(attempt, parent, data, repeat.within)
        else:
            self._join(kept.start_of(repeat), parent, data)

    def _is_still(self, ready: Ready, repeat: Repeat, parent: str | None) -> bool:
        """Whether all is as it was when the job was made ready."""
        if not repeat.is_body or len(repeat.options) != ready.rows.values.nbytes or parent != ready.parent:
            return False
        if ready.site is not self.player.site or ready.stamp != self.mesh.stamp or ready.seat.refusal:
            return False
        if self.player.armed or repeat.attempt in self.attempts or len(self.attempts) >= MAX_ATTEMPTS:
            return False
        return all(map(self.mesh.is_up, ready.children))

    def _join(self, start: Start, parent: str | None, data: bytes) -> None:
        """`parent` passed the attempt on as `data`. The opener has none."""
        plan = read_plan(start.plan)
        around = plan.tree.neighbours.get(self.name)
        if around is None or start.opener not in plan.members or (parent and parent not in around):
            raise WireError("the attempt's tree doesn't have this link")
        if start.attempt in self.attempts:
            return

        problem = self._objection(start, plan)
        if problem is None:
            try:
                attempt = self._new_attempt(start, plan, parent)
            except Exception as error:
                problem = Problem.of(error, self.name)
        if problem is not None:
            self._abort(Abort(start.attempt, self.name, problem), tell=[parent] if parent else [])
        else:
            self._begin(attempt, parent, data, start.ask.within)

    def _begin(self, attempt: AnyAttempt, parent: str | None, data: bytes, within: float | None) -> None:
        for name in attempt.neighbours:
            if name != parent:
                self.mesh.send(name, data, self._now, attempt.id)
        attempt.traffic = len(data) * len(attempt.neighbours)
        self.attempts[attempt.id] = attempt
        if within and attempt.start.ask.schedule == "once":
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

    def _new_attempt(self, start: Start, plan: Plan, parent: str | None) -> Attempt:
        # A fault that waits for a step of the next job lets the survey before it pass, and `status` too.
        at_step = _ignore if start.ask.kind in (SURVEY.name, INSPECT.name) else self.player.reached
        at_step(0)
        now, ask = self._now, start.ask
        if self.name in start.relays:
            part, not_before = relaying(start, self.name), now
        elif job := find_job(self._features, ask.kind):
            part, not_before = self._admission.take_part(start, job, plan, self.player.site, now)
        else:
            raise InputError(f"site {self.name} doesn't know that kind of job; upgrade it")
        if part.slow_import and not self._is_imported(part.slow_import):
            self._warn_of_a_stall(now)
        vote_by = now + (TRIAL_SECONDS if ask.kind == INSPECT.name else ask.within or math.inf)
        wait_until = now + ask.seconds / 2 if part.rows else now  # only batches are ever asked again in pieces
        booking = Booking(self._reloads, ask.small, not_before, vote_by, wait_until)
        attempt = Attempt(start, plan.tree, part, now + ask.seconds + DEADLINE_GRACE, booking, at_step)
        if self._observer and ask.kind != INSPECT.name:
            attempt.auditor = self._auditor(self._observer, start, attempt.id, part.seat, part.rows)
        if start.keep:
            self._kept.keep(start, get_ready(start, plan.tree, parent, part, self.player.site, self.mesh.stamp))
        return attempt

    def _auditor(self, observer: Observer, start: Start, attempt: AttemptId, seat: Seat, rows: Rows | None) -> Auditor:
        audit = Audit(attempt, self._grants.name_of(start.asker) or EVERYONE, start.ask.kind, len(rows or ()))
        return Auditor(observer, self._features.permissions, self.player.site, audit, seat, self._now)

    def _warn_of_a_stall(self, now: float) -> None:
        self._awareness.need_patience(now, self.roster.peer_timeout)
        for link in (*self.mesh.links.values(), *self._askers.links.values()):
            link.beat(now)

    def _close(self, attempt: AnyAttempt, problem: Problem = OVER) -> None:
        del self.attempts[attempt.id]
        if attempt.auditor:
            attempt.auditor.end(problem, attempt.lost_vote, attempt.model_seconds, attempt.traffic, self._now)

    def _resume(self, end: CallEnd) -> None:
        if attempt := self.attempts.get(end.attempt):
            if isinstance(end.error, ModelFailure) and attempt.asks_the_model:
                self._note_failure(attempt, end.error)
            attempt.model_seconds += end.model_seconds
            self._guarded(attempt, attempt.resume, end.value, end.error)

    def _note_failure(self, attempt: AnyAttempt, failure: ModelFailure) -> None:
        attempt.lost_vote = True
        if not isinstance(failure, Late):
            self._inspector.doubt_the_model()
        if attempt.start.ask.kind != INSPECT.name:
            log.warning("no vote: %s", fit_for_a_log(failure))

    def _guarded(self, attempt: AnyAttempt, action: Callable[..., None], *args: Any) -> None:
        """Move the attempt on, and do what it then needs."""
        try:
            try:
                action(*args)
            finally:  # even a member that fails passes on the total that made it fail
                for peer, message in attempt.take_messages():
                    attempt.traffic += self.mesh.tell(peer, message, self._now, attempt.id)
            if attempt.over:
                self._close(attempt)
                if attempt.id[0] == self.name:
                    self._opener.finished(attempt, self._now)
            elif work := attempt.take_work():
                self._calls.submit(attempt.id, work, attempt.booking, self._now, self.roster.model_timeout)
        except BaseException as error:
            log.debug("the job failed", exc_info=not isinstance(error, PeerfuseError))
            self._abort(Abort(attempt.id, self.name, attempt.problem(error)), tell=attempt.neighbours)

    def _send_frame(self, peer: str, frame: bytes) -> None:
        if self.player.faults is HEALTHY:
            self._outbox.send(peer, frame)
        else:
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
        for name in tell:
            self.mesh.tell(name, abort, self._now, abort.attempt)
        opener, _, _ = abort.attempt
        if opener == self.name:
            self._opener.aborted(abort, self._now)


def _ignore(step: int) -> None:
    pass
