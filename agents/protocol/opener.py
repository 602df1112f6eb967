"""The jobs that askers have brought to this agent: planning an attempt for each, until one succeeds."""

import hashlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from peerfuse.agents.protocol.admission import Plan
from peerfuse.agents.protocol.attempt import Attempt
from peerfuse.agents.protocol.mesh import Mesh
from peerfuse.agents.protocol.messages import Abort, Answer, Ask, AttemptId, Problem, Start
from peerfuse.fusion.jobs import JOBS
from peerfuse.fusion.runtime.packing import pack
from peerfuse.topology.tree import spanning_tree

log = logging.getLogger("peerfuse")
MAX_JOBS = 64
QUORUM_GRACE = 1.0  # how long after a change of members to wait for more, before giving up
LONGEST_WAIT = 1.5  # for the members to settle, however much they churn


@dataclass
class Job:
    asker: str
    ask: Ask
    deadline: float
    waiting_since: float
    not_before: float
    attempt: AttemptId | None = None
    survey: dict[str, Any] | None = None  # of the members that the attempt was planned for
    lineup: str = ""
    attempts: int = 0
    setback: str = ""


class Planned(NamedTuple):
    plan: Plan
    packed: bytes
    lineup: str  # changes when anyone joins, leaves, restarts or reloads
    missing: dict[str, str]


class Opener:
    def __init__(self, mesh: Mesh, answer: Callable[[str, Answer], None]) -> None:
        self._mesh, self._answer = mesh, answer
        self.jobs: list[Job] = []
        self._count = itertools.count(1)
        self._planned: tuple[Any, Planned] | None = None
        self._surveys: dict[tuple[str, bool], dict[str, Any]] = {}
        self._left_out: dict[str, tuple[str, int, str]] = {}  # name -> who objected, with which stamp, and why
        self._missing: dict[AttemptId, dict[str, str]] = {}

    @property
    def due(self) -> float:
        due = math.inf
        for job in self.jobs:
            due = min(due, job.deadline, math.inf if job.attempt else job.not_before)
        return due

    def accept(self, asker: str, ask: Ask, now: float) -> None:
        if ask.kind not in JOBS:
            problem = Problem("input", f"agent {self._mesh.name} doesn't know that kind of job; upgrade it", {})
        elif len(self.jobs) >= MAX_JOBS:
            problem = Problem(
                "failed", f"agent {self._mesh.name} is at its limit of {MAX_JOBS} jobs; ask again later", {}
            )
        else:
            ask = ask._replace(masked=True) if self._mesh.roster.masked else ask
            self.jobs.append(Job(asker, ask, now + ask.seconds, now, now))
            return
        self._answer(asker, Answer(ask.job, {}, problem))

    def forget(self, asker: str) -> list[AttemptId]:
        """The asker has gone. Returns the attempts that nobody now waits for."""
        gone = [job for job in self.jobs if job.asker == asker]
        self.jobs = [job for job in self.jobs if job.asker != asker]
        return [job.attempt for job in gone if job.attempt]

    def tick(self, now: float) -> tuple[list[Start], list[AttemptId]]:
        """The attempts to start, and those to drop."""
        starts, drops = [], []
        for job in list(self.jobs):
            if now >= job.deadline:
                drops += [job.attempt] if job.attempt else []
                cause = f"; the last attempt ended because {job.setback}" if job.setback else ""
                self._end(
                    job, {}, Problem("time", f"out of time after {job.ask.seconds:.3g} s{cause}; see `deadline`", {})
                )
            elif job.attempt is None and now >= job.not_before and (start := self._open(job, now)):
                starts.append(start)
        return starts, drops

    def finished(self, attempt: Attempt, now: float) -> None:
        missing, result = self._missing.pop(attempt.start.attempt, {}), attempt.result
        if result is None or not (job := self._job_of(attempt.start.attempt)):
            return
        if job.survey is None:
            self._surveys = {key: value for key, value in self._surveys.items() if key[0] == job.lineup}
            self._surveys[job.lineup, job.ask.masked] = result | {"packed": pack(result["facts"])}
            job.attempt, job.not_before = None, now
            return
        tree, links = attempt.tree, len(attempt.tree.edges)
        each_sum = 2 * links * (attempt.rounds or 1)
        rows = attempt.start.ask.options.get("rows")
        report = {
            "root": tree.root,
            "edges": tree.edges,
            "missing": missing,
            "lineup": job.lineup,
            "attempts": job.attempts + 1,
            "sums": attempt.sums,
            "messages": attempt.sums * each_sum,
            "bytes": attempt.term_bytes * each_sum + (rows["values"].nbytes * links if rows else 0),
            "queries": attempt.queries,
            "classes": job.survey["facts"]["classes"],
            "text_labels": job.survey["facts"]["text_labels"],
        }
        self._end(job, result | {"report": report})

    def aborted(self, abort: Abort, now: float) -> None:
        missing, problem = self._missing.pop(abort.attempt, {}), abort.problem
        if not (job := self._job_of(abort.attempt)):
            return
        if problem.kind not in ("retry", "stranger"):
            self._end(job, {}, problem._replace(names=missing | problem.names))
            return
        if problem.kind == "stranger" and (record := self._mesh.view.records.get(abort.by)):
            for name in problem.names.keys() & self._mesh.roster.agents.keys():
                ours = name == self._mesh.name
                why = f"it doesn't list the key of {name}" if ours else problem.message
                self._left_out[abort.by if ours else name] = abort.by, record.stamp, why
        log.info("attempt dropped because %s", problem.message)
        job.attempt, job.setback, job.waiting_since = None, problem.message, now
        job.attempts += 1
        job.not_before = now + min(0.5, self._mesh.gossip_delay * (1 + job.attempts))  # for the news to arrive

    def plan(self, now: float) -> Planned:
        mesh, records = self._mesh, self._mesh.view.records
        mesh.refresh(now)
        if self._left_out:  # an objection lasts until the site that made it reloads
            self._left_out = {
                n: o for n, o in self._left_out.items() if o[0] in records and records[o[0]].stamp == o[1]
            }
        key = mesh.version, set(self._left_out)
        if self._planned is None or self._planned[0] != key:
            tree = spanning_tree(mesh.view.working_links(mesh.roster.standing, self._left_out))
            plan = Plan(tree, {name: (mesh.roster.agents[name].key, records[name].stamp) for name in tree.members})
            missing = mesh.view.why_missing(mesh.roster.agents, plan.members)
            missing |= {name: why for name, (_, _, why) in self._left_out.items() if name in missing}
            self._planned = (
                key,
                Planned(plan, plan.pack(), hashlib.sha256(pack(plan.members)).hexdigest()[:16], missing),
            )
        return self._planned[1]

    def _open(self, job: Job, now: float) -> Start | None:
        mesh, ask = self._mesh, job.ask
        plan, packed, job.lineup, missing = self.plan(now)
        lenient = not JOBS[ask.kind].needs_quorum
        quorum = 1 if lenient else mesh.roster.quorum
        short = len(plan.members) < quorum
        if missing:  # someone who was only cut off may be a moment from being back
            settled_at = mesh.changed_at + (QUORUM_GRACE if short or lenient else 0.15 + 5 * mesh.gossip_delay)
            if now < (until := min(settled_at, job.waiting_since + LONGEST_WAIT)):
                job.not_before = min(until, now + mesh.gossip_delay)
                return None
        if short:
            message = f"{len(plan.members)} of the {quorum} sites needed can be reached from {mesh.name}"
            self._end(job, {}, Problem("quorum", message, missing))
            return None
        job.survey = self._surveys.get((job.lineup, ask.masked))
        if job.survey is None:
            ask = Ask(ask.job, "survey", {"classes": mesh.roster.classes}, ask.seconds, "once", ask.masked)
        elif ask.kind == "survey":
            self._end(job, job.survey | {"packed": None, "lineup": job.lineup})
            return None
        job.attempt = mesh.name, mesh.view.own.version, next(self._count)
        self._missing[job.attempt] = missing
        facts = job.survey["packed"] if job.survey else b""
        return Start(
            job.attempt, packed, facts, job.asker.partition("#")[0], quorum, ask._replace(seconds=job.deadline - now)
        )

    def _job_of(self, attempt: AttemptId) -> Job | None:
        return next((job for job in self.jobs if job.attempt == attempt), None)

    def _end(self, job: Job, result: dict[str, Any], problem: Problem | None = None) -> None:
        self.jobs = [other for other in self.jobs if other is not job]
        if problem:
            log.warning("%s for %s failed: %s", job.ask.kind, job.asker.partition("#")[0], problem.error())
        self._answer(
            job.asker, Answer(job.ask.job, result, problem, tuple(sorted(self._mesh.members)) if problem else ())
        )
