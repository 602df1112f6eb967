"""Doing a scenario's steps to a swarm, with a record of each."""

import contextlib
import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

from peerfuse.client.status import glance
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError, NoQuorum, OutOfTime
from peerfuse.launcher.chaos.scenario import NOISE, ON_PROCESSES, ROLES, Step
from peerfuse.launcher.chaos.summary import TimelineEntry
from peerfuse.launcher.local.swarm import LocalSwarm

BRINGS_BACK = ("restart", "thaw")
RECENT_EVENTS = 8  # an answer counts as the recovery from so many at most


@dataclass
class _Event:
    at: float
    text: str
    awaited: set[str]  # the sites that must vote, for the swarm to have recovered
    recovery: float | None = None


class Injector:
    def __init__(self, swarm: Swarm, seed: int, now: Callable[[], float], tell: Callable[[str], None]) -> None:
        self._swarm, self._draws, self._now, self._tell = swarm, random.Random(seed), now, tell
        self._events: list[_Event] = []
        self._healed_at: dict[str, float] = {}  # of each site that was given a wrong model

    @property
    def timeline(self) -> tuple[TimelineEntry, ...]:
        return tuple(TimelineEntry(event.at, event.text, event.recovery) for event in self._events)

    def check(self, step: Step) -> None:
        """Raises InputError if this swarm can't take the step."""
        self._swarm.session.check_agents(*[name for name in [*step.targets, step.to] if name and name not in ROLES])
        if not isinstance(self._swarm, LocalSwarm) and step.do in (*ON_PROCESSES, "wrong_model"):
            raise InputError(
                f"{step.do} needs a local swarm; for a deployed one use link faults, or its container engine"
            )

    def fire(self, step: Step) -> None:
        names = [self._resolve(name) for name in step.targets]
        if step.do in BRINGS_BACK:
            names = names or self._all_in_need_of(step.do)
            if not names:
                return

        began, text = self._now(), _describe(step, names)
        self._tell(f"{began:7.2f} s  {text}")
        self._do(step, names)
        self._events.append(_Event(began, text, set(names) if step.do in BRINGS_BACK else set()))

    def maybe_wrong(self, since: float) -> set[str]:
        """The sites that may have played a wrong model since then."""
        return {name for name, healed_at in self._healed_at.copy().items() if healed_at >= since}

    def note_answer(self, began: float, ended: float, voters: Collection[str]) -> None:
        for event in self._events[-RECENT_EVENTS:]:
            if event.recovery is None and began >= event.at and event.awaited <= set(voters):
                event.recovery = ended - event.at

    def _do(self, step: Step, names: list[str]) -> None:
        swarm = self._swarm
        if step.do == "wrong_model":
            self._healed_at.update(dict.fromkeys(names, math.inf))

        if step.do == "heal":
            self._heal()
        elif step.do == "partition":
            swarm.partition(names, step=step.job_step)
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
        frozen = self._swarm.frozen if isinstance(self._swarm, LocalSwarm) else set()
        for name in self._healed_at.keys() - frozen:  # the frozen hear of it only when they thaw
            self._healed_at[name] = min(self._healed_at[name], self._now())

    def _all_in_need_of(self, action: str) -> list[str]:
        swarm = self._swarm
        assert isinstance(swarm, LocalSwarm)
        return sorted(swarm.frozen if action == "thaw" else swarm.pids.keys() - swarm.nursery.running())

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


def _describe(step: Step, names: list[str]) -> str:
    words: list[str] = [step.do]
    if names:
        words.append(", ".join(names))
    if step.to:
        words.append(f"to {step.to}")
    if step.job_step is not None:
        words.append(f"at job step {step.job_step}")
    return " ".join(words)
