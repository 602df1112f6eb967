"""A job to put to a swarm of lines, with the check of its outcome."""

import random
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.sites import Holding, Line, labelled_rows, number_of
from peerfuse.fusion.runtime.job import Job, Outcome


class Scene(NamedTuple):
    """What an outcome is checked against."""

    roster: Roster
    lines: Mapping[str, Line]  # the model of each member of the attempt

    def without(self, absent: Container[str]) -> dict[str, Line]:
        return {name: line for name, line in self.lines.items() if name not in absent}


class Verdict(NamedTuple):
    right: bool
    absent: Mapping[str, str] = {}  # the members that took no part, and why
    refusal: str = ""  # why there is no result, if the outcome says that there is none


@dataclass(frozen=True)
class Errand(Generic[Outcome]):
    job: Job[Any, Outcome]
    options: Frozen
    check: Callable[[Outcome, Scene], Verdict]
    host: str | None = None  # a site that it can't do without


class Kind(NamedTuple):
    """A way of drawing errands, and the swarms that it suits."""

    draw: Callable[[random.Random, Roster], Errand[Any]]
    holding: Holding
    most_agents: int = 1000  # fewer for a job of many sums, which would only make the run slow
    how_often: float = 1.0  # it is drawn, beside the others that suit the swarm


def some_x(draws: random.Random, roster: Roster) -> Array:
    """A row that all can answer, and one that one site refuses."""
    return np.array([draws.uniform(-5, -1), Line(draws.randrange(len(roster.agents))).refused_x])


def votes(lines: Mapping[str, Line], x: Array) -> Array:
    """The means and the stds, each with a line for each site."""
    return np.array([line.predict(x[:, None]) for line in lines.values()]).transpose(1, 0, 2)


def pooled_rows(names: list[str], holdout: bool = False) -> tuple[Array, Array]:
    """The x and y of those sites' rows together."""
    parts = [labelled_rows(number_of(name), holdout) for name in names]
    return np.concatenate([x[:, 0] for x, _ in parts]), np.concatenate([y for _, y in parts])
