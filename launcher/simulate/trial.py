"""One seeded trial of the guarantee: a random swarm, random jobs and faults, and a check after every step."""

import random
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from peerfuse._features import built_in
from peerfuse.agents.simulation.errand import Errand, Kind, some_x
from peerfuse.agents.simulation.sites import Holding, line_swarm
from peerfuse.fusion.survey.job import SURVEY
from peerfuse.jobs.predict.errands import predicting
from peerfuse.launcher.simulate.referee import Open, Referee, Violation, check_answer
from peerfuse.launcher.simulate.storm import Storm

__all__ = ["KINDS", "Trial", "Violation", "check_answer"]

KINDS: list[Kind] = built_in().errands()
# How often each is drawn.
HOLDINGS: dict[Holding, float] = {"model": 4.5, "two targets": 0.5, "model and rows": 4, "rows to train on": 1}
SIZES = {(1, 2): 10, (3, 5): 65, (6, 10): 19, (11, 20): 4.5, (21, 50): 1.5}  # of swarms, and how often: large is slow
MOST_WITH_ROWS = 12  # agents: a survey of rows is slow

PEER_TIMEOUT, MODEL_TIMEOUT, DEADLINE = 1.0, 0.8, 8.0
START_SECONDS, STORM_SECONDS = 0.2, 1.6
ANSWER_SECONDS = DEADLINE + 1.01  # the asker gives the agent a second more
RECOVERY_PAUSES = (0.3, 1.2, 1.0, 1.0)  # before each try at an answer from all, once all has healed
WITHIN = 0.3  # less than any slow model takes
HOP_SECONDS = 0.0025  # more than a frame takes on a sound link


class Trial:
    def __init__(self, seed: int, max_agents: int) -> None:
        self._seed = seed
        draws = self._draws = random.Random(seed)
        (self._holding,) = draws.choices(list(HOLDINGS), list(HOLDINGS.values()))
        count = _draw_size(draws, max_agents if self._holding == "model" else min(max_agents, MOST_WITH_ROWS))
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
        self._names = list(self.sim.roster.agents)
        self._kinds = [kind for kind in KINDS if kind.holding == self._holding and count <= kind.most_agents]
        self._predicts = self._holding in ("model", "model and rows")
        self.story: list[str] = []

    @property
    def answers(self) -> Counter[str]:
        """The right ones, by kind of job."""
        return self._referee.answers

    @property
    def refusals(self) -> int:
        return self._referee.refusals

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as state_dir:
            self._storm = Storm(self.sim, self._holding, Path(state_dir), self._draws, self._tell)
            self._referee = Referee(self.sim, self._storm, self._tell)
            self.sim.after_step = self._referee.check
            try:
                self._weather_the_storm()
                self._recover()
                if self._predicts and self._draws.random() < 0.15:
                    self._outrun_a_slow_model()
                self._fall_quiet()
            except Violation as violation:
                raise Violation(f"seed {self._seed}, at {self.sim.now:.3f} s: {violation}") from None

    def _weather_the_storm(self) -> None:
        sim, draws = self.sim, self._draws
        for name in self._names:
            sim.at(draws.random() * START_SECONDS, partial(self._storm.start, name))
        for _ in range(draws.randint(2, 5)):
            when = START_SECONDS + draws.random() * STORM_SECONDS
            ask = self._ask_in_a_burst if self._predicts and draws.random() < 0.2 else self._ask_anything
            sim.at(when, partial(ask, f"asker{draws.randrange(3)}"))
            sim.at(when + draws.choice([-0.3, 0.003, 0.01, 0.02]) * draws.random(), self._storm.strike)
        sim.run(START_SECONDS + STORM_SECONDS + 0.1)

        if draws.random() < 0.2:  # some faults outlast every job, and meet another once the swarm has settled
            self._wait_for_answers()
            sim.run(2.5 * PEER_TIMEOUT)
            self._ask_anything("asker0")
            self._wait_for_answers()

    def _recover(self) -> None:
        self._storm.heal()
        self._wait_for_answers()
        for pause in RECOVERY_PAUSES:
            self.sim.run(pause)
            self._submit("asker0", self._draw_errand(), self._draw_via())
            self._wait_for_answers()
            if self._referee.took_part == self._names:
                return
        took_part = len(self._referee.took_part)
        raise Violation(f"only {took_part} of {len(self._names)} sites take part after all has healed")

    def _outrun_a_slow_model(self) -> None:
        """In a sound swarm that has had its survey, a job with `within` ends on time."""
        via, slow = self._draws.choice(self._names), self._draws.choice(self._names)
        errand = predicting(some_x(self._draws, self.sim.roster), "poe")
        self._submit("asker0", errand, via, small=True)
        self._wait_for_answers()

        self._tell(f"slow {slow}")
        self._storm.slow_down(slow)
        job = self._submit("asker0", errand, via, small=True, within=WITHIN)
        self._wait_for_answers()
        travel = 8 * len(self._names) * HOP_SECONDS
        if self.sim.now - job.began > WITHIN + travel:
            raise Violation(f"a job with `within` of {WITHIN} s took {self.sim.now - job.began:.3f} s")

    def _fall_quiet(self) -> None:
        nodes = self.sim.nodes.values()
        if any(node.attempts for node in nodes):
            self.sim.run(0.7, lambda: not any(node.attempts for node in nodes))
        self._referee.check_quiet()

    def _wait_for_answers(self) -> None:
        if self._referee.open:
            self.sim.run(ANSWER_SECONDS + 1, lambda: not self._referee.open)

    def _tell(self, text: str) -> None:
        self.story.append(f"{self.sim.now:7.3f} s  {text}")

    def _ask_anything(self, asker: str) -> None:
        errand = self._draw_errand()
        schedule = "rounds" if len(self._names) < 8 and self._draws.random() < 0.2 else "once"
        self._maybe_cancel(self._submit(asker, errand, self._draw_via(), schedule, small=errand.job is SURVEY))

    def _ask_in_a_burst(self, asker: str) -> None:
        """Small predictions that differ only in their rows, so that all but the first may share an attempt."""
        draws, via = self._draws, self._draw_via()
        rule, within = draws.choice(["poe", "gpoe", "mean"]), draws.choice([None, WITHIN])
        for _ in range(draws.randint(3, 6)):
            x = some_x(draws, self.sim.roster)[: draws.choice([1, 1, 2])]
            errand = predicting(x, rule)
            self._maybe_cancel(self._submit(asker, errand, via, small=True, within=within))

    def _maybe_cancel(self, job: Open) -> None:
        if self._draws.random() < 0.12:
            after = self._draws.choice([0.005, 0.03, 0.1]) * self._draws.random()
            self.sim.at(self.sim.now + after, partial(self._referee.cancel, job))

    def _submit(
        self,
        asker: str,
        errand: Errand[Any],
        via: str | None,
        schedule: str = "once",
        small: bool = False,
        within: float | None = None,
    ) -> Open:
        sim = self.sim
        masked = errand.job.masks_for(errand.options).stance == "required"
        how = {"schedule": schedule, "masked": masked, "small": small, "within": within}
        submitted = sim.submit(asker, errand.job, errand.options, via, **how)

        terms = ", ".join(f"{name} {value}" for name, value in how.items() if value)
        self._tell(f"{asker} asks for {errand.job.name} via {via or 'anyone'} as job {submitted.number}: {terms}")
        answer_by, hurried = sim.now + ANSWER_SECONDS, within is not None
        job = Open(errand, submitted, via, masked or sim.roster.masked, sim.now, answer_by, hurried)
        self._referee.open.append(job)
        return job

    def _draw_via(self) -> str | None:
        return self._draws.choice([None, self._draws.choice(self._names)])

    def _draw_errand(self) -> Errand[Any]:
        """One that this swarm can do."""
        roster = self.sim.roster
        while True:
            (kind,) = self._draws.choices(self._kinds, [kind.how_often for kind in self._kinds])
            errand = kind.draw(self._draws, roster)
            stance = errand.job.masks_for(errand.options).stance
            if not (stance == "refused" and roster.masked) and not (stance == "required" and len(roster.agents) < 3):
                return errand


def _draw_size(draws: random.Random, most: int) -> int:
    """The last range of sizes reaches to `most`, however many that is."""
    ranges = [sizes for sizes in SIZES if sizes[0] <= most]
    (chosen,) = draws.choices(ranges, [SIZES[sizes] for sizes in ranges])
    return draws.randint(chosen[0], most if chosen == ranges[-1] else chosen[1])
