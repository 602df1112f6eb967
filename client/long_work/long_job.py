"""Asking on behalf of long work: it outlasts an outage, notices a site's changing, and can outlast the asker too.

Work that is resumed runs again from its start. As long as it asks what it asked before, it is given the answers from
the checkpoint, and the sites hear nothing of it.
"""

import hashlib
import secrets
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import Problem
from peerfuse.client.connection import ANY_ROUTE, Reply, Route
from peerfuse.client.long_work.checkpoint import Answered, Begun, Checkpoint
from peerfuse.client.session import Session
from peerfuse.client.status import glance
from peerfuse.client.waiting import Cancellation
from peerfuse.errors import InputError, NoQuorum, OutOfTime, warn
from peerfuse.fusion.runtime.job import Job, Options, Outcome
from peerfuse.fusion.runtime.packing import Parcel, open_parcel, pack, parcel
from peerfuse.fusion.survey.versions import Version, changes, read_versions

LOOK_EVERY = 0.25  # seconds, during an outage
STRAGGLERS = 3.0  # seconds after which the job is tried again, though not all are back


class Asking(Protocol):
    """A connection, or a long job on one."""

    @property
    def roster(self) -> Roster: ...

    def ask(self, job: Job[Options, Outcome], options: Options, route: Route = ...) -> Reply[Outcome]: ...


class LongJob:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.run = secrets.token_hex(16)  # by which the sites know it
        self.changed: dict[str, str] = {}  # the sites whose "model" or "data" has, since it began
        self._seconds = 0.0
        self._members: set[str] = set()  # of its latest job
        self._versions: dict[str, Version] = {}  # as each site first had them
        self._checkpoint: Checkpoint | None = None
        self._earlier: deque[Answered] = deque()  # that have yet to be played again
        self._answered = 0

    @property
    def roster(self) -> Roster:
        return self._session.roster

    def clock(self) -> float:
        """The seconds that its jobs have taken. Work that goes by this takes the same turns when it is resumed."""
        return self._seconds

    def keep_in(self, path: Path, settings: object, versions: Mapping[str, Version] | None) -> None:
        """Resume the run with these settings that the file has, if the sites' `versions` are still those; or begin one.

        A private run knows no versions, and is always resumed, since it has been paid for.
        """
        roster, checkpoint = self.roster, Checkpoint(path)
        digest = _digest([roster.name, roster.target, settings])
        self._checkpoint, saved = checkpoint, checkpoint.runs.get(digest)
        if saved is None:
            paid_for = [begun.target for begun, answers in checkpoint.runs.values() if begun.is_paid_for and answers]
            if roster.target in paid_for:
                raise InputError(f"{path} holds a private run with other settings; use the same ones, or remove it")
        elif changed := changes(_versions_in(saved.answers), versions or {}):
            warn(f"{_in_words(changed)} since {path} was written, so the work starts afresh")
        else:
            self.run, self._earlier = saved.begun.run, deque(saved.answers)
            while self._earlier and self._earlier[-1].refusal:  # what ended it may have been put right since
                self._earlier.pop()
            return
        checkpoint.add(Begun(settings=digest, run=self.run, target=roster.target, is_paid_for=versions is None))

    def ask(self, job: Job[Options, Outcome], options: Options, route: Route = ANY_ROUTE) -> Reply[Outcome]:
        question = _digest([job.name, options]) if self._checkpoint else ""
        if self._earlier and self._earlier[0].question == question:
            return self._again(job, self._earlier.popleft())
        self._earlier.clear()

        try:
            reply, seconds = self._outlasting(job, options, route)
        except InputError as error:
            self._keep(question, 0.0, refusal=Problem.of(error, ""))
            raise
        self._keep(question, seconds, outcome=self._checkpoint and parcel(reply.outcome), report=reply.report)
        return self._noted(reply, seconds)

    def _again(self, job: Job[Options, Outcome], earlier: Answered) -> Reply[Outcome]:
        self._answered += 1
        if earlier.refusal:
            raise earlier.refusal.error()
        assert earlier.outcome is not None and earlier.report is not None
        return self._noted(Reply(open_parcel(Parcel(earlier.outcome), job.outcome), earlier.report), earlier.seconds)

    def _keep(self, question: str, seconds: float, **answer: object) -> None:
        if self._checkpoint:
            where = {"run": self.run, "number": self._answered, "question": question, "seconds": seconds}
            self._checkpoint.add(Answered.model_validate(where | answer))
        self._answered += 1

    def _noted(self, reply: Reply[Outcome], seconds: float) -> Reply[Outcome]:
        self._seconds += seconds
        self._members = set(reply.report.members)
        versions = read_versions(reply.report.versions)
        if news := {name: what for name, what in changes(self._versions, versions).items() if name not in self.changed}:
            warn(f"{_in_words(news)} part-way, so the result rests on both the old and the new; run it again")
            self.changed |= news
        self._versions = {**versions, **self._versions}
        return reply

    def _outlasting(self, job: Job[Options, Outcome], options: Options, route: Route) -> tuple[Reply[Outcome], float]:
        """The reply, and the seconds of the try that brought it. Only sites that it has had are waited for."""
        give_up_at, is_waiting, last_chance = time.monotonic() + self.roster.deadline, False, False
        while True:
            began = time.monotonic()
            try:
                return self._session.connection.ask(job, options, route), time.monotonic() - began
            except NoQuorum as error:
                away = self._members and self._members - self._present()
                if not self._members or time.monotonic() >= give_up_at or (last_chance and not away):
                    raise
                last_chance = not away  # they refuse, unless they have only just come back
                if away and not is_waiting:
                    is_waiting = True
                    warn(f"waiting up to {self.roster.deadline:g} s for {', '.join(sorted(away))}: {error}")
            self._await_return(give_up_at)

    def _await_return(self, give_up_at: float) -> None:
        try_at = give_up_at
        while time.monotonic() < try_at and not self._members <= (present := self._present()):
            if len(present) >= self.roster.quorum:
                try_at = min(try_at, time.monotonic() + STRAGGLERS)
            Cancellation.current().check()
            time.sleep(LOOK_EVERY)

    def _present(self) -> set[str]:
        try:
            return set(glance(self._session).tree.members)
        except (NoQuorum, OutOfTime):
            return set()


def _digest(value: object) -> str:
    return hashlib.sha256(pack(value)).hexdigest()[:32]


def _versions_in(answers: list[Answered]) -> dict[str, Version]:
    """As each site first had them."""
    reports = [answer.report for answer in reversed(answers) if answer.report]
    return {name: own for report in reports for name, own in read_versions(report.versions).items()}


def _in_words(changed: Mapping[str, str]) -> str:
    return " and ".join(f"the {what} of site {name} changed" for name, what in changed.items())
