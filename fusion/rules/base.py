"""What a rule is. Most are one sum: each site turns its ballot into terms, and the total is read as the fusion."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.rules.ballot import Ballot, ClassBallot, NumberBallot
from peerfuse.fusion.tasks import Classification, Regression, Task


class Weighting(Frozen):
    """What `calibrate` learns."""

    weights: dict[str, float] = Field(default_factory=dict)
    exponent: float | None = Field(default=None, ge=0, le=16)  # of the distance, in place of the rule's own


UNWEIGHTED = Weighting()


class Origin(NamedTuple):
    """What regression terms are measured from, and in, so that the target's offset and unit don't matter."""

    centre: float | Array = 0.0  # one for all rows, or one for each
    unit: float = 1.0

    @classmethod
    def of(cls, task: Task) -> "Origin":
        if isinstance(task, Regression) and (task.scale or task.holdout_scale):
            return cls(task.centre, task.unit)
        return AS_GIVEN


AS_GIVEN = Origin()


class SummedRule(ABC):
    """A subclass gives the terms, and reads their total. Terms have a column for each row, and start with a weight.

    `power` is what the site's density is raised to: its `trust` in each row, and zero where it has no vote.
    """

    name: ClassVar[str]
    needs_distance: ClassVar[bool] = False
    adapts: ClassVar[bool] = False  # it needs what a site's holdout says about each vote
    doubts_claims: ClassVar[bool] = False  # it warns of a site that takes over the vote by claiming a tiny spread
    is_product: ClassVar[bool] = True  # of the densities, so that a solver can climb it or search it
    tempered: ClassVar[bool] = True  # the product's powers are scaled to add up to one
    squares_means: ClassVar[bool] = False  # so they must be measured from their own mean, which takes another sum

    def trust(self, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array | float:
        return 1.0

    @abstractmethod
    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: NumberBallot) -> list[Array]:
        """`mean` and `variance` are the ballot's, measured from the origin."""

    @abstractmethod
    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        """The fused mean and variance."""

    def class_terms(self, ballot: ClassBallot, power: Array) -> list[Array]:
        """Unless a rule says otherwise, probabilities are averaged."""
        return [power[None], power * ballot.proba.T]

    def read_classes(self, total: Array) -> Array:
        """A line for each class, in proportion to its probability."""
        return np.asarray(total[1:] / total[0])

    def power(self, name: str, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        return np.asarray(ballot.ok * (weighting.weights.get(name, 1.0) * self.trust(ballot, facts, weighting)))

    def terms(self, ballot: Ballot, power: Array, origin: Origin) -> Array:
        if isinstance(ballot, ClassBallot):
            return np.vstack(self.class_terms(ballot, power))
        mean, std = ballot.mean, ballot.std
        if origin is not AS_GIVEN:
            mean, std = (mean - origin.centre) / origin.unit, std / origin.unit
        return np.array(self.number_terms(mean, std * std, power, ballot))

    def read(self, total: Array, voters: Array, task: Task, origin: Origin) -> Predictions:
        if not total[0].all():
            total = np.where(total[0] > 0, total, np.nan)
        if isinstance(task, Classification):
            proba = self.read_classes(total)
            return Probabilities((proba / proba.sum(axis=0)).T)
        mean, variance = self.read_numbers(total, voters)
        if origin is AS_GIVEN:
            return Numbers(mean, np.sqrt(variance))
        return Numbers(mean * origin.unit + origin.centre, np.sqrt(variance) * origin.unit)

    def weight(self, name: str, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        """The site's say in each row, in proportion to the other sites'."""
        power = self.power(name, ballot, facts, weighting)
        return np.asarray(self.terms(ballot, power, Origin.of(facts.task))[0])

    def fuse(self, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting = UNWEIGHTED) -> Predictions:
        """The same fusion, by someone who holds every ballot."""
        voters = np.sum([ballot.ok for ballot in ballots.values()], axis=0)
        origin = Origin.of(facts.task)
        if votes := [ballot.mean * ballot.ok for ballot in ballots.values() if isinstance(ballot, NumberBallot)]:
            origin = Origin(np.sum(votes, axis=0) / np.maximum(voters, 1), origin.unit)
        terms = [self.terms(own, self.power(name, own, facts, weighting), origin) for name, own in ballots.items()]
        said = self.read(np.sum(terms, axis=0), voters, facts.task, origin)
        return (
            said.clipped(facts.task.range) if isinstance(said, Numbers) and isinstance(facts.task, Regression) else said
        )

    def base(self, facts: Facts) -> "SummedRule":
        """The rule whose weights are used: for a summed rule, itself, in the form that suits these sites."""
        return self


class Overruled(NamedTuple):
    """A site's share of the weight, added up over the rows."""

    denied: float
    claimed: float


class ScreeningRule(ABC):
    """A rule that compares the ballots with each other, and fuses what is left of them. It can't run under masks."""

    name: ClassVar[str]

    @abstractmethod
    def base(self, facts: Facts) -> SummedRule:
        """The rule that fuses the screened ballots."""

    @abstractmethod
    def screen(
        self, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting
    ) -> tuple[dict[str, Ballot], dict[str, Overruled]]: ...


Rule = SummedRule | ScreeningRule
