"""What a voter learns from the others' votes before they are fused."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.ballot import NumberBallot
from peerfuse.fusion.rules.base import Origin
from peerfuse.fusion.runtime.steps import Method, add_up

LEAST_VARIANCE = 1e-20  # in the origin's unit, for sites that agree exactly
ROUNDING = 1e-15  # as a share of a vote


def centre_on_votes(ballot: NumberBallot, origin: Origin) -> Method[Origin]:
    """An origin at each row's mean vote. Squares about any other point lose the spread of a target such as a time."""
    away = (ballot.mean - origin.centre) / origin.unit
    voters, total = yield from add_up(np.stack([ballot.ok, away * ballot.ok]))
    return Origin(origin.centre + origin.unit * total / np.maximum(voters, 1), origin.unit)


def borrow_spread(ballot: NumberBallot, origin: Origin) -> Method[Array]:
    """A voter that doesn't know its spread takes the mean variance of those that do, or else that of the votes.

    Returns the rows on which there is nothing to go by.
    """
    origin = yield from centre_on_votes(ballot, origin)
    knows = ballot.ok & ~np.isnan(ballot.std)
    variance = np.where(knows, ballot.std / origin.unit, 0) ** 2
    square = np.where(ballot.ok, (ballot.mean - origin.centre) / origin.unit, 0) ** 2
    knowing, variances, voters, squares = yield from add_up(np.stack([knows, variance, ballot.ok, square]))

    of_others = variances / np.maximum(knowing, 1)
    of_votes = squares / np.maximum(voters - 1, 1)
    of_votes = np.where(of_votes > (ROUNDING * origin.centre / origin.unit) ** 2, of_votes, 0)
    borrowed = np.where(knowing > 0, of_others, of_votes)
    borrowed = np.where(borrowed > 0, borrowed, LEAST_VARIANCE)
    ballot.std = np.where(np.isnan(ballot.std), np.sqrt(borrowed) * origin.unit, ballot.std)
    return np.asarray((knowing == 0) & (voters < 2))
