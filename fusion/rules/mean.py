"""`mean`: the plain average. The variance is that of the mixture: the sites' own, plus that between their means."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.base import SummedRule
from peerfuse.fusion.tasks import NumberBallot


class PlainAverage(SummedRule):
    name = "mean"
    is_product = False
    squares_means = True

    def number_terms(self, mean: Array, variance: Array, power: Array, ballot: NumberBallot) -> list[Array]:
        return [power, power * mean, power * variance, power * mean**2]

    def read_numbers(self, total: Array, voters: Array) -> tuple[Array, Array]:
        mean, within, square = total[1:] / total[0]
        return mean, within + np.maximum(square - mean**2, 0)
