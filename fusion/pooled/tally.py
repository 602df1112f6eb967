"""Finding the odd site out, when no site shows its own figure.

Each site rounds its figure to a step on a common ladder, and the sites on each step are counted. The tally names
nobody. From it, each site can see for itself whether it stands apart from most of the others.
"""

import numpy as np

from peerfuse._types import Array

STEPS = 128
NO_STEP = -1  # of a site that has no such figure
LEAST_GAP = 2  # steps; neighbouring ones may differ only by rounding
GAP_OVER_WIDTH = 3  # how much wider than the majority's own range the gap to it must be


def marks(steps: Array) -> Array:
    """A site's term in the tally: for each figure, a line that is true at its step."""
    return np.asarray(steps[..., None] == np.arange(STEPS))


def as_steps(heights: Array) -> Array:
    """Heights on the ladder, rounded and kept on it. NaN has no step."""
    return np.where(np.isnan(heights), NO_STEP, np.clip(np.rint(heights), 0, STEPS - 1)).astype(int)


def middle_step(tally: Array) -> float:
    """The median site's. The tally must not be empty."""
    return float(np.median(np.repeat(np.arange(STEPS), tally)))


def steps_apart(tally: Array, own: int) -> float:
    """How far a site lies above the middle of the majority (or below it, if negative), if a wide gap parts them.

    Otherwise it is zero: sites that differ by degrees, as skewed populations do, leave no such gap. Of two sites,
    each is compared with the other.
    """
    if own == NO_STEP or tally.sum() < 2:
        return 0.0
    steps = np.repeat(np.arange(STEPS), tally)
    if own < np.median(steps):
        return -steps_apart(tally[::-1], STEPS - 1 - own)

    majority = len(steps) // 2 + 1 if len(steps) > 2 else 1
    for below in range(majority, np.searchsorted(steps, own) + 1):  # how many sites lie under the gap
        gap = steps[below] - steps[below - 1]
        width = steps[below - 1] - steps[below - majority]
        if gap >= LEAST_GAP and gap > GAP_OVER_WIDTH * width:
            return float(own - np.median(steps[:below]))
    return 0.0
