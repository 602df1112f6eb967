"""Noticing a site that claims a spread far below everyone's, with no holdout to bear it out."""

from collections.abc import Mapping

import numpy as np

from peerfuse._types import Frozen
from peerfuse.fusion.rules.ballot import Abstention, NumberBallot
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.tally import NO_STEP, STEPS, as_steps, marks, steps_apart

FAR_BELOW = 8  # steps, each a halving


class Claim(Frozen):
    """A site's note in the sum. Without masks the opener compares the steps; under them, each site does."""

    abstention: Abstention | None
    step: int = NO_STEP  # its median spread on these rows, to the nearest power of two
    far_below: bool = False


def claim(ballot: NumberBallot, unit: float, masked: bool) -> Method[Claim]:
    spread = np.median(ballot.std[ballot.ok]) if ballot.ok.any() else np.nan
    step = as_steps(STEPS // 2 + np.log2(spread / unit))
    if not masked:
        return Claim(abstention=ballot.abstention(masked=False), step=int(step))

    tally = yield from add_up(marks(step), VOTES)
    return Claim(abstention=None, far_below=steps_apart(tally, int(step)) <= -FAR_BELOW)


def warnings_about(claims: Mapping[str, Claim]) -> tuple[str, ...]:
    tally = marks(np.array([each.step for each in claims.values()])).sum(axis=0)
    return tuple(
        f"site {name} claims a spread hundreds of times below the other sites', or more, so it takes over the vote; "
        "give it holdout_data to check that, or use the rule robust"
        for name, each in claims.items()
        if each.far_below or steps_apart(tally, each.step) <= -FAR_BELOW
    )
