"""`support`: a vote weighs 1/(σ²d⁴), or for classes 1/(Brier·d⁸). The variance is a typical voter's: Σwσ²/Σw.

d is the row's distance from the site's training inputs. A model that is right to first order near its data errs
by d² away from it, so its variance grows as d⁴.
"""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.base import SummedRule, Weighting
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Ballot, NumberBallot


class Support(SummedRule):
    name = "support"
    needs_distance = True
    doubts_claims = True

    def trust(self, ballot: Ballot, facts: Facts, weighting: Weighting) -> Array:
        assert ballot.distance is not None
        exponent = facts.task.distance_exponent if weighting.exponent is None else weighting.exponent
        return np.asarray(ballot.distance**-exponent / ballot.error)

    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: NumberBallot) -> list[Array]:
        weight = power / variance
        return [weight, weight * mean, power * ballot.error]

    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        mean, variance = total[1:] / total[0]
        return mean, variance
