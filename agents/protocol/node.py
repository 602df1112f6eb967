"""The whole protocol of one agent, as a state machine: events and the time go in, frames and calls come out.

A driver reports events (`receive`, `closed`, `done`), calls `tick` after them and whenever `due` has come, and
carries out what has gathered in `frames`, `bench.calls` and `signal`.

An attempt lives only as long as all the links of its tree. Whoever loses one drops the attempt and tells its
other neighbours, and the opener starts afresh. Nothing is ever patched up, so nothing is counted twice.
"""

import itertools
import logging
import math
import random
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.admission import Admission, read_plan
from peerfuse.agents.protocol.attempt import Attempt
from peerfuse.agents.protocol.calls import Calls
from peerfuse.agents.protocol.faults import HEALTHY, FaultCommand, Faults, FrameFaults
from peerfuse.agents.protocol.faulty_model import with_faulty_model
from peerfuse.agents.protocol.held import Held
from peerfuse.agents.protocol.link import Link, is_hello, swarm_tag
from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import (
    Abort,
    Addressed,
    Answer,
    Ask,
    AttemptId,
    Letter,
    News,
    Problem,
    Start,
    Term,
    decode,
    encode,
)
from peerfuse.agents.protocol.opener import Opener
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.packing import WireError

log = logging.getLogger("peerfuse")
MAX_ATTEMPTS = 256
MAX_ASKER_LINKS = 512


def is_asker(peer: str) -> bool:
    """An agent goes by its name. An asker's connection is `name#number`, and no name has a `#`."""
    return "#" in peer


class Node:
    def __init__(
        self,
        site: LoadedSite,
        roster: Roster,
        secret_key: str,
        draws: random.Random,
        epoch: int,
        now: float,
        allow_faults: bool = False,
    ) -> None:
        """`epoch` should be above any that an earlier run of this agent reached; the wall clock gives one."""
        self.name, self.roster, self._now = site.name, roster, now
        self._healthy_site = self._site = site
        self.frames: list[tuple[str, bytes | None]] = []  # None closes the connection
        self.signal: str | None = None
        self.calls = Calls()
        self._epochs = itertools.count(epoch)
        self._faults, self._allow_faults, self._healed = FrameFaults(draws), allow_faults, threading.Event()
        self._armed: FaultCommand | None = None
        self.mesh = Mesh(self.name, roster, self._epochs, draws, self._emit, now)
        self._admission = Admission(self.name, roster, secret_key, lambda: self.mesh.restamp(self._now))
        self._opener = Opener(self.mesh, self._answer)
        self._askers: dict[str, Link] = {}
        self.attempts: dict[AttemptId, Attempt] = {}
        self._deadlines: dict[AttemptId, float] = {}
        self._held = Held()
        self._complained_at = -math.inf

    @property
    def due(self) -> float:
        parts = self.mesh.due, self._opener.due, self.calls.due, self._faults.due, self._held.due
        return min(*parts, *self._deadlines.values(), *[link.due for link in self._askers.values()])

    @property
    def faults(self) -> Faults:
        return self._faults.faults

    def receive(self, peer: str, frame: bytes, now: float) -> None:
        self._now = now
        if peer in self._faults.faults.deaf_to:
            return
        messages = self._from_asker(peer, frame) if is_asker(peer) else self.mesh.receive(peer, frame, now)
        self._drop_broken()
        for data in messages:
            try:
                self._handle(peer, data)
            except WireError as error:
                if now - self._complained_at > 10:
                    self._complained_at = now
                    log.warning("ignoring a message from %s: %s", peer.partition("#")[0], error)

    def closed(self, peer: str, cause: str, now: float) -> None:
        self._now = now
        if is_asker(peer):
            self._forget_asker(peer)
        else:
            self.mesh.closed(peer, cause, now)
            self._drop_broken()

    def done(self, ticket: int, value: Any, error: BaseException | None, now: float) -> None:
        self._now = now
        if (owner := self.calls.done(ticket)) is not None:
            self._resume(owner, value, error)

    def tick(self, now: float) -> None:
        self._now = now
        if now >= self.mesh.due:
            self.mesh.tick(now, lambda peer: any(peer in attempt.neighbours for attempt in self.attempts.values()))
            self._drop_broken()
        for peer, link in list(self._askers.items()):
            if link.silent(now):
                self._forget_asker(peer)
            else:
                link.tick(now)
        for attempt_id in [key for key, deadline in self._deadlines.items() if now >= deadline]:
            self._drop(attempt_id, "it ran out of time")
        self.advance(now)
        self._send(self._held.release(now))
        self.frames += self._faults.release(now)

    def advance(self, now: float) -> None:
        """The part of `tick` that jobs wait for."""
        self._now = now
        while self._opener.jobs and now >= self._opener.due:
            starts, drops = self._opener.tick(now)
            for attempt_id in drops:
                self._drop(attempt_id, "it ran out of time")
            for start in starts:
                self._join(None, start, None)
        while failed := self.calls.tick(now, self.roster.model_timeout, self.attempts):
            for attempt_id, failure in failed:
                self._resume(attempt_id, None, failure)

    def adopt(self, site: LoadedSite, roster: Roster, now: float) -> None:
        """Take a reloaded model and roster. Attempts under way finish with the old model."""
        self._now, self._healthy_site = now, site
        self.roster = self._admission.roster = roster
        self.inject(self._faults.faults)
        self.calls.give_up_on_model()
        self.mesh.adopt(roster, now)
        self._drop_broken()

    def inject(self, faults: Faults) -> None:
        before, self.signal = self._faults.faults, faults.process
        self._faults.faults = HEALTHY if (faults := faults.model_copy(update={"process": None})) == HEALTHY else faults
        if faults.model != before.model:
            self._healed.set()
            self._healed = threading.Event()
        self._site = with_faulty_model(self._healthy_site, faults, self._healed)

    def _emit(self, peer: str, frame: bytes | None) -> None:
        if frame is None or self._faults.faults is HEALTHY or is_asker(peer):
            self.frames.append((peer, frame))
        else:
            self._faults.hold(peer, frame, self._now)

    def _from_asker(self, peer: str, frame: bytes) -> list[bytes]:
        if peer not in self._askers:
            if not is_hello(frame) or len(self._askers) >= MAX_ASKER_LINKS:
                self._emit(peer, None)
                return []
            tag, timeout = swarm_tag(self.roster.name), self.roster.peer_timeout
            self._askers[peer] = Link(tag, self._epochs, timeout, partial(self._emit, peer), self._now)
            self._askers[peer].pause(self._now)
        return self._askers[peer].receive(frame, self._now)

    def _forget_asker(self, peer: str) -> None:
        self._askers.pop(peer, None)
        self._emit(peer, None)
        for attempt_id in self._opener.forget(peer):
            self._drop(attempt_id, "the asker has gone")

    def _answer(self, asker: str, answer: Answer) -> None:
        try:
            data = encode(answer)
        except InputError as error:
            data = encode(Answer(answer.job, {}, Problem.of(error, self.name)))
        if (link := self._askers.get(asker)) and link.up:
            link.send(data, self._now)

    def _handle(self, peer: str, data: bytes) -> None:
        message = decode(data)
        if isinstance(message, Ask) != is_asker(peer):
            raise WireError(f"{'an asker' if is_asker(peer) else 'an agent'} may not send {type(message).__name__}")
        if isinstance(message, (Term, Letter, Abort)):
            if (attempt := self.attempts.get(message.attempt)) and peer in attempt.neighbours:
                if isinstance(message, Abort):
                    self._abort(message, [name for name in attempt.neighbours if name != peer])
                else:
                    self._run(attempt, attempt.hear, peer, message)
        elif isinstance(message, Start):
            self._join(peer, message, data)
        elif isinstance(message, News):
            self.mesh.hear(peer, message, self._now)
        elif isinstance(message, Ask) and message.kind == "status":
            self._answer(peer, Answer(message.job, self._status()))
        elif isinstance(message, Ask) and message.kind == "fault":
            self._answer(peer, Answer(message.job, {}, self._obey(message.options)))
        elif isinstance(message, Ask):
            self._opener.accept(peer, message, self._now)

    def _status(self) -> dict[str, Any]:
        plan, _, _, missing = self._opener.plan(self._now)
        records = self.mesh.view.records
        down = [
            (name, *entry) for name in plan.members for entry in records[name].down.items() if entry[0] in plan.members
        ]
        return {
            "asked": self.name,
            "root": plan.tree.root,
            "edges": plan.tree.edges,
            "missing": missing,
            "links_down": down,
            "quorum": self.roster.quorum,
            "stamps": {name: stamp for name, (_, stamp) in plan.members.items()},
        }

    def _obey(self, options: dict[str, Any]) -> Problem | None:
        if not self._allow_faults:
            return Problem("input", f"agent {self.name} takes no faults; it was not started with --allow-faults", {})
        try:
            command = FaultCommand.model_validate(options)
        except ValidationError:
            return Problem("input", "malformed fault command", {})
        log.warning("faults set to: %s", command.model_dump(exclude_defaults=True))
        self._armed = None if command.step is None else command
        if command.step is None:
            self.inject(command.faults)
        return None

    def _at_step(self, kind: str, step: int) -> None:
        if self._armed is not None and kind != "survey" and step == self._armed.step:
            self.inject(self._armed.faults)
            self._armed = None

    def _join(self, parent: str | None, start: Start, data: bytes | None) -> None:
        """`parent` passed the attempt on as `data`. Both are None for the opener."""
        plan = read_plan(start.plan)
        around = plan.tree.neighbours.get(self.name)
        if around is None or start.attempt[0] not in plan.members or (parent and parent not in around):
            raise WireError("the attempt's tree doesn't have this link")
        if start.attempt in self.attempts:
            return
        problem = self._admission.objection(start, plan, self.mesh.stamp)
        for name in around:
            if not self.mesh.is_up(name):
                problem = problem or Problem("retry", f"the link from {self.name} to {name} is down", {})
        if len(self.attempts) >= MAX_ATTEMPTS:
            problem = problem or Problem("retry", f"site {self.name} is at its limit of {MAX_ATTEMPTS} jobs", {})
        try:
            if problem is None:
                self._at_step(start.ask.kind, 0)
                seat, method = self._admission.seat(start, plan, self._site, self._now)
                data = data or encode(start)
        except Exception as error:
            problem = Problem.of(error, self.name)
        if problem is not None or data is None:
            assert problem is not None
            self._abort(Abort(start.attempt, self.name, problem), [parent] if parent else [])
            return
        for name in around:
            if name != parent:
                self.mesh.send(name, data, self._now)
        attempt = Attempt(start, plan.tree, seat, method, partial(self._at_step, start.ask.kind))
        self.attempts[start.attempt] = attempt
        self._deadlines[start.attempt] = self._now + start.ask.seconds + 1
        self._run(attempt, attempt.resume)

    def _resume(self, attempt_id: AttemptId, value: Any, error: BaseException | None) -> None:
        if attempt := self.attempts.get(attempt_id):
            if isinstance(error, ModelFailure):
                log.warning("no vote: %s", error)
            self._run(attempt, attempt.resume, value, error)

    def _run(self, attempt: Attempt, step: Callable[..., None], *args: Any) -> None:
        key, problem = attempt.start.attempt, None
        try:
            try:
                step(*args)
            finally:
                if attempt.outbox:
                    outbox, attempt.outbox = attempt.outbox, []
                    self._send(outbox)
        except Exception as error:
            log.debug("the job failed", exc_info=not isinstance(error, PeerfuseError))
            problem = Problem.of(error, self.name)
        if problem:
            self._abort(Abort(key, self.name, problem), attempt.neighbours)
        elif attempt.result is not None:
            del self.attempts[key], self._deadlines[key]
            if key[0] == self.name:
                self._held.add(attempt.unhurried, self._now)
                self._opener.finished(attempt, self._now)
        elif attempt.work is not None:
            self.calls.submit(key, attempt.work)
            attempt.work = None

    def _send(self, messages: list[Addressed]) -> None:
        for peer, message in messages:
            self.mesh.send(peer, encode(message), self._now)

    def _drop_broken(self) -> None:
        while self.mesh.broken:
            peer, cause = self.mesh.broken.pop()
            for key in [key for key, attempt in self.attempts.items() if peer in attempt.neighbours]:
                self._drop(key, f"{self.name} lost {peer}: {cause}")

    def _drop(self, key: AttemptId, why: str) -> None:
        if attempt := self.attempts.get(key):
            self._abort(Abort(key, self.name, Problem("retry", why, {})), attempt.neighbours)

    def _abort(self, abort: Abort, tell: list[str]) -> None:
        self.attempts.pop(abort.attempt, None)
        self._deadlines.pop(abort.attempt, None)
        for name in tell:
            self.mesh.send(name, encode(abort), self._now)
        if abort.attempt[0] == self.name:
            self._opener.aborted(abort, self._now)
