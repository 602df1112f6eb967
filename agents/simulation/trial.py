"""Seeded trials of the guarantee: a random swarm, random faults, and a check after every step of the simulator."""

import hashlib
import random
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import zmq
from zmq.utils import z85

from peerfuse._types import Array
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer, Roster
from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.faults import HEALTHY, Faults
from peerfuse.agents.protocol.messages import Answer
from peerfuse.agents.simulation.simulator import Simulator
from peerfuse.errors import PeerfuseError
from peerfuse.experts.expert import Expert
from peerfuse.experts.inputs import Inputs
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.predict.options import Fusion, PredictOptions
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.predictions import Numbers
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.tables.rows import Rows

PEER_TIMEOUT, MODEL_TIMEOUT, DEADLINE = 1.0, 0.8, 8.0
STORM_SECONDS = 2.0


class Violation(PeerfuseError):
    """A wrong answer, a hang, or a swarm that doesn't recover."""


@dataclass(frozen=True)
class LineExpert:
    """Each has its own line and spread, so that leaving one out or counting it twice always shows."""

    number: int

    def predict(self, rows: Any, return_std: bool = False) -> tuple[Array, Array]:
        x = np.asarray(rows)[:, 0]
        mean = np.where(x == self.number, np.nan, (1 + self.number) * x + self.number**1.5)  # one row that it refuses
        return mean, np.full(len(x), 1 + (self.number * 0.618) % 1)


@cache
def _keys(name: str) -> KeyPair:
    secret = z85.encode(hashlib.sha256(name.encode()).digest())
    return KeyPair(zmq.curve_public(secret).decode(), secret.decode())


def line_swarm(count: int, seed: int, **settings: Any) -> Simulator:
    """A simulator of `count` LineExperts, none of them started."""
    names = [f"a{number:03}" for number in range(count)]
    sample = Rows.of(np.array([[-1.0]]))
    experts = [Expert(LineExpert(n), "gaussian", Inputs(forms=("array",)), sample=sample) for n in range(count)]
    settings = {"quorum": count // 2 + 1, **settings}
    roster = Roster({name: Peer("simulated:1", _keys(name).public) for name in names}, **settings)
    sites = {name: LoadedSite(name, expert) for name, expert in zip(names, experts, strict=True)}
    return Simulator(roster, sites, {name: _keys(name).secret for name in names}, seed)


def check_answer(answer: Answer, x: Array, roster: Roster) -> list[str]:
    """Compare with Eq. 1 in closed form over the sites that the answer names. Returns those sites."""
    assert answer.outcome is not None and answer.report is not None
    fusion, members = open_parcel(answer.outcome, Fusion), answer.report.members
    said = fusion.said
    assert isinstance(said, Numbers)
    voters = [
        name for name in members if name not in fusion.abstentions or fusion.abstentions[name].skipped is not None
    ]
    if sorted([*members, *answer.report.missing]) != sorted(roster.agents):
        raise Violation("the members and the missing are not the whole swarm, once each")
    means, stds = np.array([LineExpert(int(name[1:])).predict(x[:, None]) for name in voters]).transpose(1, 0, 2)
    weights = ~np.isnan(means) / stds**2
    counts, total = (weights > 0).sum(axis=0), np.maximum(weights.sum(axis=0), 1e-300)
    enough = counts >= max(roster.quorum, 3 * roster.masked)
    expected = np.where(enough, [np.nansum(weights * means, axis=0) / total, total**-0.5], np.nan)
    if not np.allclose([said.mean, said.std], expected, 1e-9, 1e-9, True) or any(fusion.voters != counts):
        raise Violation(f"wrong answer: {said.mean}, but {', '.join(voters)} fuse to {expected[0]}")
    return voters


class Trial:
    def __init__(self, seed: int, max_agents: int) -> None:
        draws = self._draws = random.Random(seed)
        self._seed = seed
        count = max(1, round(max_agents ** draws.random()))
        random_graph = {"kind": "random", "degree": draws.randint(2, 6), "seed": seed}
        self.sim = line_swarm(
            count,
            seed,
            topology=draws.choice(["complete"] * 4 + ["line", "ring", "star", random_graph]),
            masked=count >= 3 and draws.random() < 0.15,
            peer_timeout=PEER_TIMEOUT,
            model_timeout=MODEL_TIMEOUT,
            deadline=DEADLINE,
        )
        self._names = list(self.sim.roster.agents)
        self._open: dict[str, tuple[Asker, Array, float]] = {}
        self.answers = self.refusals = 0
        self.last_voters: list[str] = []
        self.story: list[str] = []
        self.sim.after_step = self._check

    def run(self) -> None:
        try:
            self._storm_and_heal()
        except Violation as violation:
            raise Violation(f"seed {self._seed}, at {self.sim.now:.3f} s: {violation}") from None

    def _storm_and_heal(self) -> None:
        sim, draws = self.sim, self._draws
        for name in self._names:
            sim.at(draws.random() * 0.2, partial(self._restart, name))
        for _ in range(draws.randint(2, 6)):
            when = 0.2 + draws.random() * STORM_SECONDS
            sim.at(when, partial(self._ask, f"asker{draws.randrange(3)}"))
            sim.at(when + draws.choice([-0.3, 0.003, 0.01, 0.02]) * draws.random(), self._strike)
        sim.run(STORM_SECONDS + 0.3)
        if draws.random() < 0.3:  # some faults outlast every job
            sim.run(DEADLINE + 2, lambda: not self._open)
        self._heal()
        sim.run(DEADLINE + 2, lambda: not self._open)
        sim.run(PEER_TIMEOUT + 0.5)
        for _ in range(3):
            self.last_voters = []
            self._ask("asker0")
            sim.run(DEADLINE + 2, lambda: not self._open)
            if sorted(self.last_voters) == self._names:
                return
            sim.run(1)
        raise Violation(f"only {len(self.last_voters)} of {len(self._names)} sites vote after everything has healed")

    def _tell(self, text: str) -> None:
        self.story.append(f"{self.sim.now:7.3f} s  {text}")

    def _ask(self, asker: str) -> None:
        if asker in self._open:
            return
        draws = self._draws
        x = np.array([draws.uniform(-5, -1), float(draws.randrange(len(self._names)))])
        via = draws.choice([None, draws.choice(self._names)])
        schedule = "rounds" if len(self._names) < 12 and draws.random() < 0.3 else "once"
        self._tell(f"{asker} asks via {via or 'anyone'}, schedule {schedule}")
        machine = self.sim.submit(
            asker, PREDICT, PredictOptions(rows=Rows.of(x[:, None]), rule="poe"), via, schedule=schedule
        )
        self._open[asker] = machine, x, self.sim.now + DEADLINE + 1.01

    def _check(self) -> None:
        for asker, (machine, x, deadline) in list(self._open.items()):
            if (answer := machine.answer) is None:
                if self.sim.now > deadline:
                    raise Violation(f"the job of {asker} hangs")
                continue
            del self._open[asker]
            if answer.problem is None:
                self.last_voters = check_answer(answer, x, self.sim.roster)
                self.answers += 1
                self._tell(f"{asker} has a right answer from {len(self.last_voters)} sites")
            elif answer.problem.kind == "quorum" or (answer.problem.kind == "time" and self._lossy()):
                self.refusals += 1
                self._tell(f"{asker} is told: {answer.problem.error()}")
            else:
                raise Violation(f"the job of {asker} failed: {answer.problem.message}")

    def _lossy(self) -> bool:
        """Only a bad network may cost a job its whole deadline. After any other fault that would be a hang."""
        return any("noise" in line for line in self.story)

    def _restart(self, name: str) -> None:
        if name in self.sim.nodes:
            self.sim.kill(name)
        self.sim.start(name, clock_error=self._draws.choice([0, 0, -100]))

    def _inject(self, name: str, **changes: Any) -> None:
        if node := self.sim.nodes.get(name):
            node.player.inject(Faults(**(node.player.faults.model_dump() | changes)))
            self.sim.settle(name)

    def _strike(self) -> None:
        sim, draws = self.sim, self._draws
        kind = draws.choice(
            ["kill", "kill", "restart", "freeze", "thaw", "partition", "cut", "noise", "nan", "slow", "heal"]
        )
        name, other = draws.choice(self._names), draws.choice(self._names)
        self._tell(f"{kind} {name}")
        if kind == "kill" and name in sim.nodes:
            sim.kill(name)
        elif kind == "restart":
            self._restart(draws.choice([n for n in self._names if n not in sim.nodes] or [name]))
        elif kind == "freeze" and name in sim.nodes:
            sim.freeze(name)
        elif kind == "thaw" and sim.frozen:
            sim.thaw(draws.choice(list(sim.frozen)))
        elif kind == "partition":
            side = draws.sample(self._names, draws.randint(1, len(self._names)))
            for member in side:
                rest = tuple(n for n in self._names if n not in side)
                self._inject(member, mute_to=rest, deaf_to=rest)
        elif kind == "cut":
            self._inject(name, mute_to=(other, *list(sim.roster.standing[name])[:1]))
        elif kind == "noise":
            noise = {"loss": 0.2 * draws.random(), "duplicate": 0.3, "reorder": 0.3, "delay": 0.03 * draws.random()}
            for member in draws.choice([[name], self._names]):
                self._inject(member, **noise)
        elif kind == "nan":
            self._inject(name, model="nan")
        elif kind == "slow":
            sim.model_seconds[name] = draws.choice([0.5, 1.5]) * MODEL_TIMEOUT
        elif kind == "heal":
            self._heal()

    def _heal(self) -> None:
        self._tell("everything heals")
        self.sim.model_seconds.clear()
        for name in self._names:
            if name not in self.sim.nodes:
                self._restart(name)
            self.sim.nodes[name].player.inject(HEALTHY)
            self.sim.thaw(name)
