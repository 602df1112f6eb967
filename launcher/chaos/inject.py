"""Doing a scenario's steps to a swarm, with a record of each."""

import bisect
import contextlib
import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

from peerfuse.client.status import glance
from peerfuse.errors import InputError, NoQuorum, OutOfTime
from peerfuse.launcher.chaos.container_swarm import ContainerSwarm
from peerfuse.launcher.chaos.scenario import (
    ANY_SWARM,
    NOISE,
    ON_CONTAINERS,
    ON_PROCESSES,
    ROLES,
    Action,
    Scenario,
    Step,
    random_scenario,
)
from peerfuse.launcher.chaos.summary import TimelineEntry
from peerfuse.launcher.local.swarm import LocalSwarm
from peerfuse.swarm import Swarm

BRINGS_BACK = ("restart", "thaw")
RECENT_EVENTS = 8  # an answer counts as the recovery from so many at most


@dataclass
class _Event:
    at: float
    text: str
    awaited: set[str]  # the sites that must vote, and the gateways that must answer, for it to have recovered
    counts_from: float = math.inf  # a job that began before a fault had struck says nothing of the recovery
    recovery: float | None = None


class Injector:
    def __init__(
        self, swarm: Swarm, seed: int, now: Callable[[], float], tell: Callable[[str], None], knows_models: bool
    ) -> None:
        """Unless the check `knows_models`, it could not tell a wrong model's vote from a wrong answer."""
        self._swarm, self._draws, self._now, self._tell = swarm, random.Random(seed), now, tell
        self._knows_models = knows_models
        self._events: list[_Event] = []
        self._healed_at: dict[str, float] = {}  # of each site that was given a wrong model

    @property
    def timeline(self) -> tuple[TimelineEntry, ...]:
        return tuple(TimelineEntry(event.at, event.text, event.recovery) for event in self._events)

    def draw(self, seconds: float, seed: int) -> Scenario:
        """Random faults, of all the kinds that this swarm can take."""
        swarm, roster = self._swarm, self._swarm.session.roster
        actions: list[Action] = [*ANY_SWARM, "wrong_model"] if self._knows_models else [*ANY_SWARM]
        containers = None
        if isinstance(swarm, LocalSwarm):
            actions += ["kill", "kill", "freeze"]
        elif isinstance(swarm, ContainerSwarm):
            actions += ["kill", "kill", "freeze", "freeze", "disconnect", "disconnect"]
            containers = sorted(swarm.names)
        return random_scenario(list(roster.agents), containers, actions, seconds, roster.peer_timeout, seed)

    def check(self, step: Step) -> None:
        """Raises InputError if this swarm can't take the step."""
        swarm, names = self._swarm, [name for name in [*step.targets, step.to] if name and name not in ROLES]
        if step.do == "wrong_model" and not self._knows_models:
            raise InputError("wrong_model is for predictions by a local swarm, or by one that is all in one project")
        if isinstance(swarm, ContainerSwarm) and step.do in ON_CONTAINERS:
            if strangers := [name for name in names if name not in swarm.names]:
                raise InputError(f"the project has no {strangers[0]!r}; it has {', '.join(sorted(swarm.names))}")
            return
        swarm.session.check_agents(*names)
        if step.do in ON_PROCESSES and not isinstance(swarm, LocalSwarm):
            raise InputError(f"{step.do} needs a local swarm, or --compose; on any other, use link and model faults")

    def fire(self, step: Step) -> None:
        names = [self._resolve(name) for name in step.targets]
        if step.do in BRINGS_BACK:
            names = names or self._all_in_need_of(step.do)
            if not names:
                return

        swarm, began, text = self._swarm, self._now(), _describe(step, names, self._swarm)
        returning = set(names) if step.do in BRINGS_BACK else set()
        if step.do == "heal" and isinstance(swarm, ContainerSwarm):
            returning = set(swarm.disconnected)
        self._tell(f"{began:7.2f} s  {text}")
        self._events.append(event := _Event(began, text, returning - swarm.session.roster.relays.keys()))
        if step.do in (*BRINGS_BACK, "heal"):
            event.counts_from = began
        self._do(step, names)
        event.counts_from = min(event.counts_from, self._now())

    def maybe_wrong(self, since: float) -> set[str]:
        """The sites that may have played a wrong model since then."""
        return {name for name, healed_at in self._healed_at.copy().items() if healed_at >= since}

    def note_answer(self, began: float, ended: float, present: Collection[str]) -> None:
        """`present` are its voters, and the gateway that it came through."""
        before = bisect.bisect(self._events, began, key=lambda event: event.at)
        for event in self._events[max(before - RECENT_EVENTS, 0) : before]:
            if event.recovery is None and began >= event.counts_from and event.awaited <= set(present):
                event.recovery = ended - event.at

    def _do(self, step: Step, names: list[str]) -> None:
        swarm = self._swarm
        if step.do == "wrong_model":
            self._healed_at.update(dict.fromkeys(names, math.inf))

        if step.do == "heal":
            self._heal()
        elif step.do == "partition":
            swarm.partition(names, step=step.job_step)
        elif step.do == "disconnect" and not isinstance(swarm, ContainerSwarm):
            swarm.partition(*([name] for name in names), step=step.job_step)
        elif step.do == "disturb":
            swarm.disturb(*names, **{key: getattr(step, key) for key in NOISE}, step=step.job_step)
        else:
            for name in names:
                self._do_to_one(step, name)

    def _do_to_one(self, step: Step, name: str) -> None:
        if step.do == "cut":
            self._swarm.cut(name, self._resolve(str(step.to)), step.job_step)
        elif step.do == "slow_model":
            self._swarm.slow_model(name, step.seconds, step.job_step)
        elif step.do in BRINGS_BACK:
            getattr(self._swarm, step.do)(name)
        else:
            getattr(self._swarm, step.do)(name, step.job_step)

    def _heal(self) -> None:
        self._swarm.heal()
        for name in self._healed_at.keys() - _untold(self._swarm):  # the frozen hear of it only when they thaw
            self._healed_at[name] = min(self._healed_at[name], self._now())

    def _all_in_need_of(self, action: str) -> list[str]:
        swarm = self._swarm
        assert isinstance(swarm, LocalSwarm | ContainerSwarm)
        if action == "thaw":
            return sorted(swarm.frozen)
        return sorted(
            swarm.stopped if isinstance(swarm, ContainerSwarm) else swarm.pids.keys() - swarm.nursery.running()
        )

    def _resolve(self, name: str) -> str:
        """The agent that has a role just now. If the swarm can't say, any will do."""
        candidates = list(self._swarm.session.roster.agents)
        if name not in ROLES or name in candidates:
            return name

        with contextlib.suppress(NoQuorum, OutOfTime):
            tree = glance(self._swarm.session).tree
            if name == "centre":
                return tree.root
            parents = {parent for parent, _ in tree.edges}
            candidates = sorted(set(tree.members) - parents) if name == "leaf" else list(tree.members)
        return self._draws.choice(candidates)


def _untold(swarm: Swarm) -> set[str]:
    if isinstance(swarm, ContainerSwarm):
        return swarm.untold
    return swarm.frozen if isinstance(swarm, LocalSwarm) else set()


def _describe(step: Step, names: list[str], swarm: Swarm) -> str:
    words: list[str] = [step.do]
    if names:
        words.append(", ".join(names))
    if step.to:
        words.append(f"to {step.to}")
    if step.job_step is not None and not (isinstance(swarm, ContainerSwarm) and step.do in ON_CONTAINERS):
        words.append(f"at job step {step.job_step}")
    return " ".join(words)
