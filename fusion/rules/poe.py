"""`poe`: the product of the experts' densities (Hoang et al. Eq. 1). A vote weighs 1/σ², and the variance is 1/Σw."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.base import SummedRule
from peerfuse.fusion.tasks import ClassBallot, NumberBallot

PROBABILITY_FLOOR = 1e-4  # so that no site's zero is a veto


class ProductOfExperts(SummedRule):
    name = "poe"
    tempered = False

    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: NumberBallot) -> list[Array]:
        weight = power / variance
        return [weight, weight * mean]

    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        weight, weighted_mean = total
        return weighted_mean / weight, 1 / weight

    def class_terms(self, ballot: ClassBallot, power: Array) -> list[Array]:
        """A class that the site never saw gets the probability of its average class: no evidence either way."""
        proba = np.where(ballot.known, np.maximum(ballot.proba, PROBABILITY_FLOOR), 1 / ballot.known.sum())
        return [power[None], power * np.log(proba).T]

    def read_classes(self, total: Array) -> Array:
        log_proba = total[1:]
        return np.asarray(np.exp(log_proba - log_proba.max(axis=0)))
