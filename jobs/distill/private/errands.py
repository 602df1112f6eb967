"""The job that releases noisy sums of the rows of the sites with a privacy budget."""

import math
import random

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict
from peerfuse.agents.simulation.sites import BUDGET, TRAINING_ROWS
from peerfuse.fusion.budget.ledger import SHARES
from peerfuse.jobs.distill.private.job import RELEASE, Release
from peerfuse.jobs.distill.private.public import Knowledge, settle_public
from peerfuse.jobs.distill.private.requests import ReleaseOptions

EPSILON = 300.0  # so that the noise is far less than one site's rows
TALLIES = 2  # of the target and of the column
NEVER = 8  # standard deviations. The noise alone doesn't follow the seed


def _release(draws: random.Random, roster: Roster) -> Errand[Release]:
    def check(release: Release, scene: Scene) -> Verdict:
        """The range is so wide that the middle two cells of the target's histogram hold every row."""
        present = list(scene.without(release.absent))
        variance = TALLIES * SHARES / (2 * release.rho) * len(present) / (len(present) - 1)
        counted = release.totals[0][0, 15:17].sum()
        right = abs(counted - TRAINING_ROWS * len(present)) < NEVER * math.sqrt(2 * variance)
        right &= release.took_part == present and math.isclose(release.noise**2, variance)
        return Verdict(right, release.absent)

    public, _ = settle_public(Knowledge({"0": [-5, -1]}, target_range=(-1e4, 1e4)), None, 0)
    options = ReleaseOptions(run=draws.randbytes(16).hex(), epsilon=EPSILON, delta=1e-6, shares=1, public=public)
    return Errand(RELEASE, options, check)


KINDS = [Kind(_release, "model and rows", how_often=0.5)] if BUDGET else []
