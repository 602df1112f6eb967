"""One seeded trial of the guarantee: a random swarm, random jobs and faults, and a check after every step."""

import itertools
import random
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.messages import Answer, Problem
from peerfuse.agents.simulation import asking_errands, learning_errands
from peerfuse.agents.simulation.errands import Errand, Scene
from peerfuse.agents.simulation.simulator import Submitted
from peerfuse.agents.simulation.sites import Holding, Line, line_swarm, number_of
from peerfuse.agents.simulation.storm import Storm
from peerfuse.errors import PeerfuseError
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.fusion.runtime.seat import voters_needed

KINDS = [*asking_errands.KINDS, *learning_errands.KINDS]
HOLDINGS: dict[Holding, int] = {"model": 5, "model and rows": 3, "rows to train on": 1}  # how often each is drawn
MOST_WITH_ROWS = 20  # agents: a survey of rows is slow
PEER_TIMEOUT, MODEL_TIMEOUT, DEADLINE = 1.0, 0.8, 8.0
START_SECONDS, STORM_SECONDS = 0.2, 2.0
ANSWER_SECONDS = DEADLINE + 1.01  # the asker gives the agent a second more


class Violation(PeerfuseError):
    """A wrong answer, a hang, a refusal with no cause, or a swarm that doesn't recover."""


class Open(NamedTuple):
    """A job that has not been answered yet."""

    errand: Errand[Any]
    submitted: Submitted
    via: str | None
    masked: bool
    began: float


def check_answer(
    errand: Errand[Any], answer: Answer, roster: Roster, lines: Mapping[str, Sequence[Line]] | None = None
) -> tuple[list[str], Mapping[str, str]]:
    """Returns the members that took part, and why the others didn't. `lines` has the models that each may have had."""
    assert answer.outcome is not None and answer.report is not None, answer.problem
    members = answer.report.members
    if sorted([*members, *answer.report.missing]) != sorted(roster.agents):
        raise Violation("the members and the missing are not the whole swarm, once each")

    outcome = open_parcel(answer.outcome, errand.job.outcome)
    candidates = [lines[name] if lines else [Line(number_of(name))] for name in members]
    for chosen in itertools.product(*candidates):
        verdict = errand.check(outcome, Scene(roster, dict(zip(members, chosen, strict=True))))
        if verdict.right:
            return [name for name in members if name not in verdict.absent], verdict.absent
    raise Violation(f"wrong answer to {errand.job.name} from {', '.join(members)}")


class Trial:
    def __init__(self, seed: int, max_agents: int) -> None:
        self._seed = seed
        draws = self._draws = random.Random(seed)
        (self._holding,) = draws.choices(list(HOLDINGS), list(HOLDINGS.values()))
        most = max_agents if self._holding == "model" else min(max_agents, MOST_WITH_ROWS)
        count = max(1, round(most ** draws.random()))
        random_graph = {"kind": "random", "degree": draws.randint(2, 6), "seed": seed}
        self.sim = line_swarm(
            count,
            seed,
            self._holding,
            topology=draws.choice(["complete"] * 4 + ["line", "ring", "star", random_graph]),
            masked=count >= 3 and self._holding != "rows to train on" and draws.random() < 0.2,
            peer_timeout=PEER_TIMEOUT,
            model_timeout=MODEL_TIMEOUT,
            deadline=DEADLINE,
        )
        self.sim.after_step = self._check
        self._names = list(self.sim.roster.agents)
        self._kinds = [kind for kind in KINDS if kind.holding == self._holding and count <= kind.most_agents]

        self.answers: Counter[str] = Counter()  # by kind of job
        self.refusals = 0
        self.story: list[str] = []
        self._open: list[Open] = []
        self._took_part: list[str] = []  # in the last answer

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as state_dir:
            self._storm = Storm(self.sim, self._holding, Path(state_dir), self._draws, self._tell)
            try:
                self._weather_the_storm()
                self._recover()
            except Violation as violation:
                raise Violation(f"seed {self._seed}, at {self.sim.now:.3f} s: {violation}") from None

    def _weather_the_storm(self) -> None:
        sim, draws = self.sim, self._draws
        for name in self._names:
            sim.at(draws.random() * START_SECONDS, partial(self._storm.start, name))
        for _ in range(draws.randint(2, 6)):
            when = START_SECONDS + draws.random() * STORM_SECONDS
            sim.at(when, partial(self._ask, f"asker{draws.randrange(3)}"))
            sim.at(when + draws.choice([-0.3, 0.003, 0.01, 0.02]) * draws.random(), self._storm.strike)
        sim.run(START_SECONDS + STORM_SECONDS + 0.1)

        if draws.random() < 0.3:  # some faults outlast every job, and meet another once the swarm has settled
            self._wait_for_answers()
            sim.run(2.5 * PEER_TIMEOUT)
            self._ask("asker0")
            self._wait_for_answers()

    def _recover(self) -> None:
        self._storm.heal()
        self._wait_for_answers()
        self.sim.run(PEER_TIMEOUT + 0.5)
        for _ in range(3):
            self._took_part = []
            self._ask("asker0")
            self._wait_for_answers()
            if self._took_part == self._names:
                return
            self.sim.run(1)
        raise Violation(f"only {len(self._took_part)} of {len(self._names)} sites take part after all has healed")

    def _wait_for_answers(self) -> None:
        if self._open:
            self.sim.run(ANSWER_SECONDS + 1, lambda: not self._open)

    def _tell(self, text: str) -> None:
        self.story.append(f"{self.sim.now:7.3f} s  {text}")

    def _ask(self, asker: str) -> None:
        if any(job.submitted.asker == asker for job in self._open):
            return
        draws, roster = self._draws, self.sim.roster
        errand, masked = self._draw_errand()
        via = draws.choice([None, draws.choice(self._names)])
        schedule = "rounds" if len(self._names) < 12 and draws.random() < 0.3 else "once"
        self._tell(f"{asker} asks for {errand.job.name} via {via or 'anyone'}, schedule {schedule}")
        submitted = self.sim.submit(asker, errand.job, errand.options, via, schedule=schedule, masked=masked)
        self._open.append(Open(errand, submitted, via, masked or roster.masked, self.sim.now))

    def _draw_errand(self) -> tuple[Errand[Any], bool]:
        """One that this swarm can do, and whether it needs masks."""
        roster = self.sim.roster
        while True:
            errand = self._draws.choice(self._kinds).draw(self._draws, roster)
            stance = errand.job.masks_for(errand.options).stance
            if not (stance == "refused" and roster.masked) and not (stance == "required" and len(roster.agents) < 3):
                return errand, stance == "required"

    def _check(self) -> None:
        for job in list(self._open):
            asker, answer = job.submitted.asker, job.submitted.answer
            if answer is None:
                if self.sim.now > job.began + ANSWER_SECONDS:
                    raise Violation(f"the job of {asker} hangs")
                continue

            self._open = [other for other in self._open if other is not job]
            if answer.problem is None:
                self._check_outcome(job, answer)
                self._tell(f"{asker} has a right answer from {len(self._took_part)} sites")
            elif self._excused(job, answer.problem):
                self.refusals += 1
                self._tell(f"{asker} is told: {answer.problem.error()}")
            else:
                raise Violation(f"the faults don't justify what {asker} is told: {answer.problem.error()}")

    def _check_outcome(self, job: Open, answer: Answer) -> None:
        lines = {name: self._storm.lines(name, job.began) for name in self._names}
        self._took_part, absent = check_answer(job.errand, answer, self.sim.roster, lines)
        for name, why in absent.items():
            if not self._storm.troubles.excuse_absence(name, job.began):
                raise Violation(f"the faults don't justify that {name} took no part: {why}")
        self.answers[job.errand.job.name] += 1

    def _excused(self, job: Open, problem: Problem) -> bool:
        troubles = self._storm.troubles
        if problem.kind == "time":
            return troubles.excuse_time_out(job.began)
        quorum = self.sim.roster.quorum if job.errand.job.needs_quorum else 1
        return problem.kind == "quorum" and troubles.excuse_no_quorum(
            job.began, job.via, voters_needed(quorum, job.masked)
        )
