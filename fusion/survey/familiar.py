"""The range of each column beyond which a row is far outside every site's data.

By Markov's inequality, at most kurtosis / t⁴ of a column's values lie over t standard deviations from its mean. So
with t⁴ = kurtosis × columns / SHARE, at most SHARE of the sites' own rows are outside any range, however long the
tails. It takes one pooled moment, and no site's extreme value.
"""

from collections.abc import Collection, Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.pooled.scales import Scales, within_limits
from peerfuse.fusion.runtime.facts import Range
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS

SHARE = 0.02
LEAST_VALUES = 30  # fewer say too little of the values to come
LEAST_KURTOSIS = 3.0  # a Gaussian's. A small sample tends to show less than there is
FARTHEST = 1e5  # standard deviations, which takes 1e10 rows


def find_ranges(
    numbers: Array, columns: Sequence[str], texts: Collection[str], scales: Scales
) -> Method[tuple[Range, ...]]:
    """`numbers` are this site's, with those columns first. `scales` are all sites'. A constant has no near or far."""
    has_range = (scales.counts >= LEAST_VALUES) & (scales.spreads > 0)
    places = [place for place, name in enumerate(columns) if has_range[place] and name not in texts]
    if not places:
        return ()
    counts, centres, spreads, limits = (each[places] for each in scales[:4])

    def fourth_powers() -> Array:
        away = (within_limits(numbers[:, places], centres, limits) - centres) / spreads
        return np.asarray(np.nansum(np.square(np.square(np.clip(away, -FARTHEST, FARTHEST))), axis=0))

    kurtosis = (yield from add_up((yield from compute(fourth_powers)), REALS)) / counts
    widths = spreads * (np.maximum(kurtosis, LEAST_KURTOSIS) * len(places) / SHARE) ** 0.25
    return tuple(
        Range(columns[place], float(centre - width), float(centre + width), bool(np.isfinite(limit)))
        for place, centre, width, limit in zip(places, centres, widths, limits, strict=True)
    )
