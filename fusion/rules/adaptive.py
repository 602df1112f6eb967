"""`adaptive`: a weighted average that leans on nearness only as far as nearness says something about the label.

A vote weighs 1 / (dᵏ + kneeᵏ⁻³·d³). Beyond the knee it falls as steeply as under `support`. Inside, it falls gently,
so that where labels are noisy many sites share a row. A regressor's weight is also divided by its variance. A
classifier's is not divided by its Brier score, which would reward a site whose few classes are easy; it
loses credit only if it does far worse than a constant.
"""

from collections.abc import Collection, Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.base import SummedRule, Weighting
from peerfuse.fusion.rules.support import Support
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Ballot, ClassBallot, NumberBallot

GENTLE_EXPONENT = 3.0
BROAD = 0.75  # a site that knows this share of the most classes that any site knows has a full say


class Adaptive(Support):
    name = "adaptive"
    adapts = True

    def trust(self, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        return ballot.credited(self._nearness(ballot, facts, weighting))

    def _nearness(self, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        assert ballot.distance is not None
        steep = facts.task.distance_exponent if weighting.exponent is None else weighting.exponent
        gentle = min(GENTLE_EXPONENT, steep)
        return np.asarray(1 / (ballot.distance**steep + facts.knee ** (steep - gentle) * ballot.distance**gentle))

    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: NumberBallot) -> list[Array]:
        """The fused variance is a typical voter's, at a prediction like this one."""
        weight = power / variance
        error = ballot.error if ballot.local_error is None else ballot.local_error
        return [weight, weight * mean, power * error]

    def class_terms(self, ballot: ClassBallot, power: Array) -> list[Array]:
        return [power[None], power * ballot.rebased().T]

    def base(self, facts: Facts) -> SummedRule:
        return AdaptiveWithoutDistance(facts.most_classes) if facts.no_distance else self


class AdaptiveWithoutDistance(Adaptive):
    """Nothing then shows that a row is of a class that a site never saw, so such a site has no say on that class.

    A site that knows few classes is sure of one of them on any row, so its breadth s, from 0 to 1, limits what it
    gives out. Each class gets the mean of s·p over the sites that know it, weighted by s.
    """

    needs_distance = False

    def __init__(self, most_classes: int) -> None:
        self._broad = max(BROAD * most_classes, 1)

    def _breadth(self, ballot: Ballot) -> float:
        return min(1.0, float(ballot.known.sum()) / self._broad)

    def _nearness(self, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        return np.full(len(ballot.ok), self._breadth(ballot))

    def class_terms(self, ballot: ClassBallot, power: Array) -> list[Array]:
        given_out = self._breadth(ballot) * ballot.rebased().T
        return [power[None], power * given_out, np.outer(ballot.known, power)]

    def read_classes(self, total: Array) -> Array:
        given_out, weights = np.split(total[1:], 2)
        return np.asarray(given_out / np.where(weights == 0, 1, weights))


def are_dealt_out(known: Sequence[Collection[str]], lopsided: int) -> bool:
    """Whether these voters' classes are shared out among them, so that without distances a plain average does better.

    That is so if no two know the same class; or if some class is known only to narrow voters, whose breadth would mute
    it; or if they know different classes and many are `lopsided`, so that to have seen a class says little.
    """
    every, sizes = set[str]().union(*known), [len(own) for own in known]
    if min(sizes, default=0) == len(every):
        return False
    of_the_broad = set[str]().union(*(own for own in known if len(own) >= BROAD * max(sizes)))
    return sum(sizes) == len(every) or of_the_broad != every or 3 * lopsided > len(known)
