"""A rule that peerfuse doesn't have: this file, and the line in `Model`."""

import numpy as np
from helpers import Gaussian

from peerfuse.fusion.rules import table
from peerfuse.fusion.rules.base import SummedRule


class InverseStd(SummedRule):
    name = "inverse_std"
    is_product = False

    def number_terms(self, mean, variance, power, ballot):
        weight = power / np.sqrt(variance)
        return [weight, weight * mean, weight * variance]

    def read_numbers(self, total, voters):
        return total[1] / total[0], total[2] / total[0]


class Model(Gaussian):
    """Unpickling it puts the line in the table of the agent that runs it."""

    def __setstate__(self, state):
        vars(self).update(state)
        table.RULES.append(InverseStd())
