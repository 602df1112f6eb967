"""Fault scenarios: read from TOML, or drawn from a seed."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from peerfuse.agents.config.settings import Settings

Action = Literal[
    "kill",
    "restart",
    "freeze",
    "thaw",
    "disconnect",
    "partition",
    "cut",
    "disturb",
    "slow_model",
    "nan_model",
    "wrong_model",
    "heal",
]
ON_PROCESSES = ("kill", "restart", "freeze", "thaw")
ON_CONTAINERS = (*ON_PROCESSES, "disconnect")  # these may name a relay or a gateway too
ROLES = ("centre", "leaf", "random")
ANY_SWARM: tuple[Action, ...] = ("partition", "cut", "disturb", "slow_model", "nan_model")
NOISE = ("delay", "loss", "duplicate", "reorder")


class Step(Settings):
    at: float = Field(default=0, ge=0)
    do: Action
    agent: str | None = None  # a name or one of ROLES. Restart and thaw take everyone concerned if it is left out.
    agents: list[str] | None = None  # one side of a partition, or those to disturb
    to: str | None = None  # the far end of a cut link
    job_step: int | None = Field(default=None, ge=0)
    seconds: float = Field(default=1.0, ge=0, le=86400)
    delay: float = Field(default=0, ge=0, le=3600)
    loss: float = Field(default=0, ge=0, le=1)
    duplicate: float = Field(default=0, ge=0, le=1)
    reorder: float = Field(default=0, ge=0, le=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.do not in ("restart", "thaw", "heal", "disturb") and not self.targets:
            raise ValueError(f"{self.do} needs `agent` or `agents`")
        if self.do == "cut" and not self.to:
            raise ValueError("cut needs `to`, the agent that stops hearing")
        if self.job_step is not None and self.do in ("restart", "thaw", "heal"):
            raise ValueError(f"{self.do} can't wait for a job_step")
        return self

    @property
    def targets(self) -> list[str]:
        return [*([self.agent] if self.agent else []), *(self.agents or [])]


class Scenario(Settings):
    version: int = Field(default=1, le=1)
    seconds: float | None = Field(default=None, gt=0)  # by default, until the last step has had time to show
    step: list[Step] = Field(max_length=100_000)

    def renamed(self, names: Mapping[str, str]) -> Self:
        def rename(step: Step) -> Step:
            agents = [names.get(name, name) for name in step.targets]
            return step.model_copy(update={"agent": None, "agents": agents, "to": names.get(step.to or "", step.to)})

        return self.model_copy(update={"step": list(map(rename, self.step))})


class Plan(Settings):
    """What the user asked of a run."""

    scenario: Scenario | None = None  # without one, the faults are drawn
    seconds: float | None = None
    seed: int = 0
    rule: str | None = None
    keeps_answers: bool = False  # for a report


def random_scenario(
    names: list[str],
    containers: Sequence[str] | None,
    actions: Sequence[Action],
    seconds: float,
    pause: float,
    seed: int,
) -> Scenario:
    """Bursts of one to three faults, each burst followed by full repair.

    `containers` are what can be killed, if not the agents' processes. `pause` is about how long a fault lasts.
    """
    draws, steps, now = random.Random(seed), list[dict[str, Any]](), 0.5
    repairs = ["thaw", "restart", "heal"] if "kill" in actions else ["heal"]
    while now < seconds - 1:
        for _ in range(draws.randint(1, 3)):
            step: dict[str, Any] = {"at": now, "do": draws.choice(actions)}
            step["agent"] = draws.choice(containers if containers and step["do"] in ON_CONTAINERS else names)
            step["job_step"] = draws.choice([None, 0, 1])
            if step["do"] == "partition":
                step |= {"agent": None, "agents": draws.sample(names, draws.randint(1, max(1, len(names) // 2)))}
            elif step["do"] == "cut":
                step["to"] = draws.choice([name for name in names if name != step["agent"]] or names)
            elif step["do"] == "disturb":
                step |= {
                    "agent": None,
                    "delay": 0.02 * draws.random(),
                    "loss": 0.1 * draws.random(),
                    "duplicate": 0.2,
                    "reorder": 0.2,
                }
            elif step["do"] == "slow_model":
                step["seconds"] = draws.uniform(0.05, 0.5)
            steps.append(step)
            now = min(seconds - 1, now + draws.uniform(0.2, 1.3) * pause)
        steps += [{"at": now, "do": repair} for repair in repairs]
        now += draws.uniform(0.5, 2)
    return Scenario.model_validate({"seconds": seconds, "step": steps})
