"""Asking a swarm without pause while a scenario injects faults, and checking every answer."""

import contextlib
import math
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peerfuse.client.predicting import fuse
from peerfuse.client.result import Result
from peerfuse.client.session import Asked
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError, NoQuorum, OutOfTime, one_line
from peerfuse.launcher.chaos.oracle import FromBallots, FromModels, is_right
from peerfuse.launcher.chaos.scenario import NOISE, ON_PROCESSES, ROLES, Scenario, Step
from peerfuse.launcher.local.swarm import LocalSwarm
from peerfuse.tables.reading import Table

BATCHES = 3  # asked in turn, so that an answer to an earlier job can't pass for the right one
BATCH_ROWS = 16
HANG_GRACE = 3.0


@dataclass
class Event:
    at: float
    text: str
    step: Step
    names: list[str]
    recovery: float | None = None  # until the first answer after it; for a restart or thaw, one that they vote in


@dataclass
class Tally:
    outcomes: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("right", "wrong", "no quorum", "out of time", "error"), 0)
    )
    served: set[int] = field(default_factory=set)  # the seconds of the run in which a right answer came
    longest: float = 0.0


class Chaos:
    def __init__(
        self, swarm: Swarm, path: Path, table: Table, rule: str | None, seed: int, tell: Callable[[str], None]
    ) -> None:
        self._swarm, self._tell, self._draws = swarm, tell, random.Random(seed)
        asked = Asked.of(table)
        rows = asked.rows
        starts = range(0, min(len(rows), BATCHES * BATCH_ROWS), BATCH_ROWS)
        self._batches = [
            swarm.session.select(asked._replace(rows=rows.take(slice(at, at + BATCH_ROWS)))) for at in starts
        ]
        self._rule = rule or swarm.session.roster.rule
        self._reference: FromModels | FromBallots
        if isinstance(swarm, LocalSwarm):
            self._reference = FromModels(path, swarm, self._batches)
        else:
            self._rule = rule or "mean"
            facts = swarm.session.lineup().facts
            if self._rule not in ("poe", "gpoe", "mean") or facts.unsure or (facts.densities and self._rule != "mean"):
                raise InputError(
                    "without the models, chaos can only check poe, gpoe and mean, for sites that know their spread"
                )
            self._reference = FromBallots(swarm, self._batches)
        self._events: list[Event] = []
        self._made_wrong: dict[str, float] = {}  # sites given a wrong model, and when they were healed
        self._tally, self._began, self._asked_at = Tally(), time.monotonic(), math.inf
        self._stop, self._last_state = threading.Event(), ""

    def run(self, scenario: Scenario) -> dict[str, Any]:
        swarm, roster = self._swarm, self._swarm.session.roster
        for step in scenario.step:
            swarm.session.check_agents(*[name for name in [*step.targets, step.to] if name and name not in ROLES])
            if not isinstance(swarm, LocalSwarm) and step.do in (*ON_PROCESSES, "wrong_model"):
                raise InputError(
                    f"{step.do} needs a local swarm; for a deployed one use link faults, or its container engine"
                )
        swarm.heal()  # an agent that takes no faults says so now
        seconds = scenario.seconds or max([step.at for step in scenario.step], default=0) + roster.peer_timeout + 2
        self._ask(0)
        before, self._began = self._usage(), time.monotonic()
        asker = threading.Thread(target=self._keep_asking, daemon=True)
        asker.start()
        try:
            for step in sorted(scenario.step, key=lambda step: step.at):
                if step.at <= seconds and self._sleep_until(step.at):
                    self._fire(step)
            self._sleep_until(seconds)
        finally:
            self._stop.set()
            swarm.heal()
        asker.join(roster.deadline + HANG_GRACE)
        tally = self._tally
        return {
            "seconds": self._now(),
            "jobs": sum(tally.outcomes.values()),
            **{outcome.replace(" ", "_"): count for outcome, count in tally.outcomes.items()},
            "hangs": int(asker.is_alive() or tally.longest > roster.deadline + HANG_GRACE),
            "availability": sum(second < seconds for second in tally.served) / math.ceil(seconds),
            "longest_job": tally.longest,
            "timeline": [{"at": e.at, "fault": e.text, "recovery": e.recovery} for e in self._events],
            "usage": {"before": before, "after": self._usage()},
        }

    def _ask(self, batch: int) -> Result:
        session = self._swarm.session
        return Result(fuse(session, Asked(self._batches[batch]), self._rule), session.roster.masked)

    def _now(self) -> float:
        return time.monotonic() - self._began

    def _sleep_until(self, when: float) -> bool:
        """False if a job has hung, which ends the run."""
        while self._now() - self._asked_at <= self._swarm.session.roster.deadline + HANG_GRACE:
            if self._now() >= when:
                return True
            time.sleep(max(0, min(0.2, when - self._now())))
        return False

    def _fire(self, step: Step) -> None:
        swarm, when = self._swarm, {} if step.job_step is None else {"step": step.job_step}
        names, began = [self._resolve(name) for name in step.targets], self._now()
        if not names and isinstance(swarm, LocalSwarm) and step.do in ("restart", "thaw"):
            names = sorted(swarm.frozen if step.do == "thaw" else set(swarm.pids) - set(swarm.nursery.running()))
            if not names:
                return
        text = " ".join(
            [step.do, ", ".join(names), f"to {step.to}" * bool(step.to), f"at job step {step.job_step}" * bool(when)]
        )
        self._tell(f"{began:7.2f} s  {(text := ' '.join(text.split()))}")
        if step.do == "wrong_model":
            self._made_wrong = self._made_wrong | dict.fromkeys(names, math.inf)
        if step.do == "partition":
            swarm.partition(names, **when)
        elif step.do == "disturb":
            swarm.disturb(*names, **{key: getattr(step, key) for key in NOISE}, **when)
        elif step.do == "heal":
            swarm.heal()
            frozen = getattr(swarm, "frozen", ())  # they hear of it only when they thaw
            self._made_wrong = {n: t if n in frozen else min(t, self._now()) for n, t in self._made_wrong.items()}
        else:
            extra = (
                [self._resolve(str(step.to))] if step.do == "cut" else [step.seconds] if step.do == "slow_model" else []
            )
            for name in names:
                getattr(swarm, step.do)(name, *extra, **when)
        self._events.append(Event(began, text, step, names))

    def _resolve(self, name: str) -> str:
        if name not in ROLES or name in self._swarm.session.roster.agents:
            return name
        with contextlib.suppress(NoQuorum, OutOfTime):
            view = self._swarm.status()
            leaves = sorted(set(view["up"]) - {parent for parent, _ in view["tree"]})
            return str(
                view["root"] if name == "centre" else self._draws.choice(leaves if name == "leaf" else view["up"])
            )
        return self._draws.choice(list(self._swarm.session.roster.agents))

    def _keep_asking(self) -> None:
        tally, count = self._tally, 0
        while not self._stop.is_set():
            batch, count, began = count % len(self._batches), count + 1, self._now()
            self._asked_at, voters = began, None
            try:
                result = self._ask(batch)
                ended, voters = self._now(), result.contributors
                suspects = {name for name, healed_at in self._made_wrong.items() if healed_at >= began}
                outcome = "right" if is_right(self._reference, batch, result, suspects) else "wrong"
                state = f"{outcome} answers from {len(voters)} sites" + f", without {', '.join(result.missing)}" * bool(
                    result.missing
                )
            except Exception as error:
                ended = self._now()
                outcome = state = (
                    "no quorum"
                    if isinstance(error, NoQuorum)
                    else "out of time"
                    if isinstance(error, OutOfTime)
                    else "error"
                )
                state += f": {one_line(error)}" * (outcome == "error")
                self._stop.wait(0.05)
            self._asked_at = math.inf
            tally.outcomes[outcome] += 1
            if outcome == "right":
                tally.served.add(int(ended))
            tally.longest = max(tally.longest, ended - began)
            if state != self._last_state:
                self._tell(f"{ended:7.2f} s    {(state if outcome != 'wrong' else state.upper())}")
                self._last_state = state
            for event in self._events[-8:] if voters is not None else ():
                back = event.step.do not in ("restart", "thaw") or set(event.names) <= set(voters or ())
                if event.recovery is None and began >= event.at and back:
                    event.recovery = ended - event.at

    def _usage(self) -> dict[str, float] | None:
        """The most memory and descriptors that any agent holds, where the system tells."""
        if not isinstance(self._swarm, LocalSwarm) or not Path("/proc/self/statm").exists():
            return None
        memory = descriptors = 0
        for pid in self._swarm.nursery.running().values():
            with contextlib.suppress(OSError):
                memory = max(
                    memory, int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
                )
                descriptors = max(descriptors, len(os.listdir(f"/proc/{pid}/fd")))
        return {"megabytes": memory / 1e6, "descriptors": descriptors}
