"""Random faults for a simulated swarm, with a record of each."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import networkx as nx

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.protocol.questions import HEALTHY
from peerfuse.agents.simulation.simulator import Simulator
from peerfuse.agents.simulation.sites import Holding, Line, line_site, number_of

TroubleKind = Literal["down", "noise", "link", "slow", "bad model"]
RECOVERY_TIME_OUTS = 2  # after a fault has ended, or the swarm has been cut, finding each other may take this long


@dataclass
class Trouble:
    kind: TroubleKind
    where: frozenset[str]  # a site, or the two ends of a link
    began: float
    ended: float = math.inf


class Troubles:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._recovery = RECOVERY_TIME_OUTS * roster.peer_timeout
        self._troubles: list[Trouble] = []

    def begin(self, kind: TroubleKind, where: Iterable[str], now: float) -> None:
        self._troubles.append(Trouble(kind, frozenset(where), now))

    def end(self, now: float, kind: TroubleKind | None = None, site: str | None = None) -> None:
        """All troubles, or those of one kind at one site."""
        for trouble in self._troubles:
            if kind is None or (trouble.kind == kind and site in trouble.where):
                trouble.ended = min(trouble.ended, now)

    def excuse_time_out(self, since: float) -> bool:
        """Only a bad network or a slow site may cost a job its whole deadline. After any other fault it is a hang."""
        return bool(self._hit(since, "noise", "slow"))

    def excuse_absence(self, site: str, since: float, hurried: bool = False) -> bool:
        """Whether a member of an attempt may have taken no part in it. A `hurried` job is one with `within`."""
        return site in self._may_not_vote(since, hurried) | self._hit(since, "down")

    def excuse_no_quorum(
        self, since: float, via: str | None, needed: int, host: str | None = None, hurried: bool = False
    ) -> bool:
        """Unless so many sites with sound models were joined by sound links, to each other, `via` and `host`."""
        recent = self._recent(since)
        # Only the standing links are open when a fault strikes. Others take a while to be tried.
        settled = all(trouble.began < since - self._recovery and trouble.ended == math.inf for trouble in recent)
        links = nx.Graph(self._roster.allowed if settled else self._roster.standing)
        links.remove_edges_from(tuple(trouble.where) for trouble in recent if trouble.kind == "link")
        links.remove_nodes_from(self._hit(since, "down", "noise"))

        no_vote = self._may_not_vote(since, hurried)
        named = {name for name in (via, host) if name}
        return not any(named <= part and len(part - no_vote) >= needed for part in nx.connected_components(links))

    def _may_not_vote(self, since: float, hurried: bool) -> set[str]:
        """A hurried job has no time to go round a bad link, so either end of one may be late."""
        late = self._hit(since, "link") if hurried else set()
        return self._hit(since, "bad model", "slow") | late

    def _recent(self, since: float) -> list[Trouble]:
        return [trouble for trouble in self._troubles if trouble.ended >= since - self._recovery]

    def _hit(self, since: float, *kinds: TroubleKind) -> set[str]:
        return {site for trouble in self._recent(since) if trouble.kind in kinds for site in trouble.where}


FAULTS = ("kill", "kill", "restart", "reload", "freeze", "thaw", "partition", "cut", "noise", "nan", "slow", "heal")


class Storm:
    def __init__(
        self, sim: Simulator, holding: Holding, state_dir: Path, draws: random.Random, tell: Callable[[str], None]
    ) -> None:
        self._sim, self._holding, self._state_dir, self._draws, self._tell = sim, holding, state_dir, draws, tell
        self._names = list(sim.roster.agents)
        self.troubles = Troubles(sim.roster)
        self._reloads: dict[str, list[float]] = {name: [] for name in self._names}
        sim.sites = {name: replace(site, state_dir=state_dir) for name, site in sim.sites.items()}

    def lines(self, name: str, since: float) -> list[Line]:
        """The models that the site has had since then."""
        reloads = self._reloads[name]
        first = sum(when < since for when in reloads)
        return [Line(number_of(name), version) for version in range(first, len(reloads) + 1)]

    def strike(self) -> None:
        fault, name = self._draws.choice(FAULTS), self._draws.choice(self._names)
        self._tell(f"{fault} {name}")
        getattr(self, f"_{fault}")(name)

    def start(self, name: str) -> None:
        """A new run of the agent, maybe on a clock that is behind that of the last."""
        if name in self._sim.nodes:
            self._kill(name)
        self._sim.start(name, clock_error=self._draws.choice([0, 0, -100]))
        self.troubles.end(self._sim.now, "down", name)

    def slow_down(self, name: str) -> None:
        """Each of its calls then takes half of `model_timeout`, or overruns it."""
        self._sim.model_seconds[name] = self._draws.choice([0.5, 1.5]) * self._sim.roster.model_timeout
        self.troubles.begin("slow", [name], self._sim.now)

    def heal(self) -> None:
        sim = self._sim
        self._tell("everything heals")
        sim.model_seconds.clear()
        for name in self._names:
            if name not in sim.nodes:
                self.start(name)
            sim.nodes[name].player.inject(HEALTHY)
            sim.thaw(name)
        self.troubles.end(sim.now)

    def _kill(self, name: str) -> None:
        if name in self._sim.nodes:
            self._sim.kill(name)
            self.troubles.begin("down", [name], self._sim.now)

    def _restart(self, name: str) -> None:
        dead = [other for other in self._names if other not in self._sim.nodes]
        self.start(self._draws.choice(dead or [name]))

    def _reload(self, name: str) -> None:
        if name not in self._sim.frozen:
            self._reloads[name].append(self._sim.now)
            site = line_site(name, self._holding, len(self._reloads[name]))
            self._sim.reload(name, replace(site, state_dir=self._state_dir))

    def _freeze(self, name: str) -> None:
        if name in self._sim.nodes:
            self._sim.freeze(name)
            self.troubles.begin("down", [name], self._sim.now)

    def _thaw(self, _: str) -> None:
        if self._sim.frozen:
            name = self._draws.choice(list(self._sim.frozen))
            self._sim.thaw(name)
            self.troubles.end(self._sim.now, "down", name)

    def _partition(self, _: str) -> None:
        side = self._draws.sample(self._names, self._draws.randint(1, len(self._names)))
        rest = tuple(name for name in self._names if name not in side)
        for name in side:
            self._inject(name, mute_to=rest, deaf_to=rest)
            self._note_cut(name, rest)

    def _cut(self, name: str) -> None:
        targets = (self._draws.choice(self._names), *list(self._sim.roster.standing[name])[:1])
        self._inject(name, mute_to=targets)
        self._note_cut(name, targets)

    def _noise(self, name: str) -> None:
        loss, delay = 0.2 * self._draws.random(), 0.03 * self._draws.random()
        for noisy in self._draws.choice([[name], self._names]):
            self._inject(noisy, loss=loss, delay=delay, duplicate=0.3, reorder=0.3)
            self.troubles.begin("noise", [noisy], self._sim.now)

    def _nan(self, name: str) -> None:
        if self._holding != "rows to train on":  # there the model is only an architecture
            self._inject(name, model="nan")
            self.troubles.begin("bad model", [name], self._sim.now)

    def _slow(self, name: str) -> None:
        self.slow_down(name)

    def _heal(self, _: str) -> None:
        self.heal()

    def _inject(self, name: str, **changes: object) -> None:
        if node := self._sim.nodes.get(name):
            node.player.inject(node.player.faults.model_copy(update=changes))
            self._sim.settle(name)

    def _note_cut(self, name: str, others: tuple[str, ...]) -> None:
        for other in set(others) - {name}:
            self.troubles.begin("link", [name, other], self._sim.now)
