"""A plug-in with a rule that peerfuse doesn't have, and adapters for models that it can't open."""

import numpy as np
from helpers import Gaussian

from peerfuse.plugins import Feature, SummedRule


class InverseStd(SummedRule):
    name = "inverse_std"
    is_product = False

    def number_terms(self, mean, variance, power, ballot):
        weight = power / np.sqrt(variance)
        return [weight, weight * mean, weight * variance]

    def read_numbers(self, total, voters):
        return total[1] / total[0], total[2] / total[0]


class Sealed:
    """Of a library that has no `predict`."""

    def __init__(self, number):
        self.inside = Gaussian(number)


ADAPTERS = {"added_rule": lambda model: model.inside, ".seed": lambda path: Gaussian(int(path.read_text()))}
FEATURE = Feature("inverse_std", rules={"inverse_std": InverseStd()}, adapters=ADAPTERS)
