"""What a voter learns from the others' votes before they are fused."""

import math
from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.pooled.tally import NO_STEP, STEPS, marks, steps_apart
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.tasks import Abstention, Ballot, NumberBallot, Origin

LEAST_VARIANCE = 1e-20  # in the origin's unit, for sites that agree exactly
ROUNDING = 1e-15  # as a share of a vote


def centre_on_votes(ballot: NumberBallot, origin: Origin) -> Method[Origin]:
    """An origin at each row's mean vote. Squares about any other point lose the spread of a target such as a time."""
    away = (ballot.mean - origin.centre) / origin.unit
    voters, total = yield from add_up(np.stack([ballot.ok, away * ballot.ok]))
    return Origin(origin.centre + origin.unit * total / np.maximum(voters, 1), origin.unit)


def borrow_spread(ballot: Ballot, facts: Facts) -> Method[Array | None]:
    """A voter that doesn't know its spread takes the mean variance of those that do, or else that of the votes.

    Returns the rows on which there is nothing to go by, unless no voter needs to borrow.
    """
    if not facts.unsure or not isinstance(ballot, NumberBallot):
        return None
    origin = yield from centre_on_votes(ballot, facts.task.origin)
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


FAR_BELOW = 8  # steps, each a halving


class Claim(Frozen):
    """A site's note in the sum. Without masks the opener compares the steps; under them, each site does."""

    abstention: Abstention | None
    step: int = NO_STEP  # its median spread on these rows, to the nearest power of two
    far_below: bool = False


def claim(ballot: NumberBallot, unit: float, masked: bool) -> Method[Claim]:
    step = _median_step(ballot.std[ballot.ok], unit)
    if not masked:
        return Claim(abstention=ballot.abstention(masked=False), step=step)

    tally = yield from add_up(marks(np.array(step)), VOTES)
    return Claim(abstention=None, far_below=steps_apart(tally, step) <= -FAR_BELOW)


def _median_step(spreads: Array, unit: float) -> int:
    """In plain floats, because for one row NumPy's median takes longer than a linear model does."""
    spreads.sort()
    median = float(spreads[len(spreads) // 2]) if len(spreads) else math.nan
    if not 0 < median < math.inf:
        return NO_STEP
    return min(max(round(STEPS // 2 + math.log2(median) - math.log2(unit)), 0), STEPS - 1)


def warnings_about(claims: Mapping[str, Claim]) -> tuple[str, ...]:
    steps = [each.step for each in claims.values()]
    are_close = not steps or max(steps) - min(steps) < FAR_BELOW
    if are_close and not any(each.far_below for each in claims.values()):
        return ()
    tally = marks(np.array(steps)).sum(axis=0)
    return tuple(
        f"site {name} claims a spread hundreds of times below the other sites', or more, so it takes over the vote; "
        "give it holdout_data to check that, or use the rule robust"
        for name, each in claims.items()
        if each.far_below or steps_apart(tally, each.step) <= -FAR_BELOW
    )
