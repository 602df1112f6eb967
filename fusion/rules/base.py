"""What a rule is. Most are one sum: each site turns its ballot into terms, and the total is read as the fusion."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Ballot, ClassBallot, NumberBallot, Origin, Predictions, Task


class Weighting(Frozen):
    """What `calibrate` learns."""

    weights: dict[str, float] = Field(default_factory=dict)
    exponent: float | None = Field(default=None, ge=0, le=16)  # of the distance, in place of the rule's own


UNWEIGHTED = Weighting()


class SummedRule(ABC):
    """A subclass gives the terms, and reads their total. Terms have a column for each row, and start with a weight.

    `power` is what the site's density is raised to: its `trust` in each row, and zero where it has no vote.

    Example:
        >>> class InverseStd(SummedRule):
        ...     name, is_product = "inverse_std", False
        ...
        ...     def number_terms(self, mean, variance, power, ballot):
        ...         weight = power / np.sqrt(variance)
        ...         return [weight, weight * mean, weight * variance]
        ...
        ...     def read_numbers(self, total, voters):
        ...         return total[1] / total[0], total[2] / total[0]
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
        """One site's terms, for regression.

        Args:
            mean, variance: The site's vote on each row, measured from an origin that all sites share.
            power: Its trust in each row, and zero where it has no vote.
            ballot: All else that is known of its vote.

        Returns:
            Arrays with an entry for each row. The first is the site's weight.

        Example:
            >>> weight, weighted_mean, weighted_variance = rule.number_terms(mean, variance, power, ballot)
        """

    @abstractmethod
    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        """The fusion that the total of those terms stands for.

        Args:
            total: A line for each term.
            voters: How many sites voted on each row.

        Returns:
            The fused mean and variance.

        Example:
            >>> mean, variance = rule.read_numbers(total, voters)
        """

    def class_terms(self, ballot: ClassBallot, power: Array) -> list[Array]:
        """Unless a rule says otherwise, probabilities are averaged."""
        return [power[None], power * ballot.proba.T]

    def read_classes(self, total: Array) -> Array:
        """A line for each class, in proportion to its probability."""
        return np.asarray(total[1:] / total[0])

    def power(self, name: str, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        return np.asarray(ballot.ok * (weighting.weights.get(name, 1.0) * self.trust(ballot, facts, weighting)))

    def read(self, total: Array, voters: Array, task: Task, origin: Origin) -> Predictions:
        if not total[0].all():
            total = np.where(total[0] > 0, total, np.nan)
        return task.read_total(self, total, voters, origin)

    def weight(self, name: str, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        """The site's say in each row, in proportion to the other sites'."""
        power = self.power(name, ballot, facts, weighting)
        return np.asarray(ballot.terms(self, power, facts.task.origin)[0])

    def fuse(self, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting = UNWEIGHTED) -> Predictions:
        """The same fusion, by someone who holds every ballot."""
        voters = np.sum([ballot.ok for ballot in ballots.values()], axis=0)
        origin = facts.task.origin_among(list(ballots.values()), voters)
        terms = [own.terms(self, self.power(name, own, facts, weighting), origin) for name, own in ballots.items()]
        return self.read(np.sum(terms, axis=0), voters, facts.task, origin).clipped(facts.task.range)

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
