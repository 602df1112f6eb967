"""The jobs of a trial that are still open, and the judging of their answers."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import Answer, Problem
from peerfuse.agents.simulation.errand import Errand, Scene, Verdict
from peerfuse.agents.simulation.simulator import Simulator, Submitted
from peerfuse.agents.simulation.sites import Line, number_of
from peerfuse.errors import PeerfuseError
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.runtime.seat import voters_needed
from peerfuse.launcher.simulate.storm import Storm

Lines = Mapping[str, Sequence[Line]]  # the models that each site may have had


class Violation(PeerfuseError):
    """A wrong answer, a hang, a refusal with no cause, or a swarm that doesn't recover."""


class Open(NamedTuple):
    """A job that has not been answered yet."""

    errand: Errand[Any]
    submitted: Submitted
    via: str | None
    masked: bool
    began: float
    answer_by: float
    hurried: bool  # by `within`


def check_answer(
    errand: Errand[Any], answer: Answer, roster: Roster, lines: Lines | None = None
) -> tuple[list[str], Verdict]:
    """Returns the members that took part, and the verdict, which says why the others didn't."""
    assert answer.outcome is not None and answer.report is not None, answer.problem
    members = answer.report.members
    if sorted([*members, *answer.report.missing]) != sorted(roster.agents):
        raise Violation("the members and the missing are not the whole swarm, once each")

    outcome = open_parcel(answer.outcome, errand.job.outcome)
    candidates = [lines[name] if lines else [Line(number_of(name))] for name in members]
    for chosen in itertools.product(*candidates):
        verdict = errand.check(outcome, Scene(roster, dict(zip(members, chosen, strict=True))))
        if verdict.right:
            return [name for name in members if name not in verdict.absent], verdict
    raise Violation(f"wrong answer to {errand.job.name} from {', '.join(members)}")


class Referee:
    def __init__(self, sim: Simulator, storm: Storm, tell: Callable[[str], None]) -> None:
        self._sim, self._storm, self._tell = sim, storm, tell
        self.open: list[Open] = []
        self._cancelled: list[Open] = []

        self.answers: Counter[str] = Counter()  # by kind of job
        self.refusals = 0
        self.took_part: list[str] = []  # in the last job that ended

    def cancel(self, job: Open) -> None:
        if job.submitted.answer is None:
            self._tell(f"{job.submitted.asker} cancels job {job.submitted.number}")
            self._close(job)
            self._cancelled.append(job)
            self._sim.cancel(job.submitted)

    def check(self) -> None:
        """After every step."""
        for job in self.open:
            if job.submitted.answer is not None:
                self._close(job)
                self._judge(job, job.submitted.answer)
            elif self._sim.now > job.answer_by:
                raise Violation(f"job {job.submitted.number} of {job.submitted.asker} hangs")

    def check_quiet(self) -> None:
        """At the end, when nothing has been asked for a while."""
        for job in self._cancelled:
            if job.submitted.answer is not None:
                raise Violation(f"job {job.submitted.number} was answered after it was cancelled")
        for name, node in self._sim.nodes.items():
            if node.attempts:
                raise Violation(f"{name} still holds an attempt when all is quiet")

    def _close(self, job: Open) -> None:
        self.open = [other for other in self.open if other is not job]

    def _judge(self, job: Open, answer: Answer) -> None:
        if answer.problem is not None:
            self._refused(job, str(answer.problem.error()), self._excuses(job, answer.problem))
            return

        lines = {name: self._storm.lines(name, job.began) for name in self._sim.roster.agents}
        self.took_part, verdict = check_answer(job.errand, answer, self._sim.roster, lines)
        if verdict.refusal:
            self._refused(job, verdict.refusal, self._too_few_were_sound(job, job.errand.host))
            return

        for name, why in verdict.absent.items():
            if not self._storm.troubles.excuse_absence(name, job.began, job.hurried):
                raise Violation(f"the faults don't justify that {name} took no part: {why}")
        self.answers[job.errand.job.name] += 1
        self._tell(f"job {job.submitted.number} has a right answer from {len(self.took_part)} sites")

    def _refused(self, job: Open, why: str, excused: bool) -> None:
        if not excused:
            raise Violation(f"the faults don't justify what job {job.submitted.number} is told: {why}")
        self.refusals += 1
        self.took_part = []
        self._tell(f"job {job.submitted.number} is told: {why}")

    def _excuses(self, job: Open, problem: Problem) -> bool:
        if problem.kind == "time":
            return self._storm.troubles.excuse_time_out(job.began)
        if problem.kind == "input" and job.errand.host:  # the host is missing, or its rows got no answers
            return self._too_few_were_sound(job, job.errand.host)
        return problem.kind == "quorum" and self._too_few_were_sound(job)

    def _too_few_were_sound(self, job: Open, host: str | None = None) -> bool:
        quorum = self._sim.roster.quorum if job.errand.job.needs_quorum else 1
        needed = voters_needed(quorum, job.masked)
        return self._storm.troubles.excuse_no_quorum(job.began, job.via, needed, host, job.hurried)
