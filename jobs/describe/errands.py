"""`describe` in the simulator."""

import random

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.jobs.describe.job import DESCRIBE, DescribeOptions, Description


def _describe(draws: random.Random, roster: Roster) -> Errand[Description]:
    def check(description: Description, scene: Scene) -> Verdict:
        present = list(scene.without(description.absent))
        right = sorted(description.sites) == sorted(present)
        for summary, values in zip(description.columns, pooled_rows(present), strict=True):
            found = np.array([summary.count, summary.mean, summary.std], float)
            right &= agree(found, np.array([len(values), values.mean(), values.std(ddof=1)]), values.std())
        return Verdict(right, description.absent)

    return Errand(DESCRIBE, DescribeOptions(), check)


KINDS = [
    Kind(_describe, "model and rows", most_agents=5),
]
