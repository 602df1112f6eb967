"""Label sets that cover each class: a conformal threshold for each, from the rows of that class alone.

One threshold for all rows would reach 90% by covering the common class, and leave out the rare one.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from peerfuse._types import Array
from peerfuse.jobs.predict.calibration.file import conformal_rank

# A class's rows are often few, so its coverage depends on luck. It is to fall SLACK short with at most that RISK.
SLACK, RISK = 0.05, 0.025


def class_thresholds(scores: Mapping[str, Sequence[float]], classes: Sequence[str], coverage: float) -> Array:
    """The scarce classes share one threshold. If even together they have too few rows, they are in every set."""
    scarce = set(scarce_classes(scores, classes, coverage))
    together = sorted(score for name in scarce for score in scores.get(name, ()))
    return np.array([_threshold(together if name in scarce else scores[name], coverage) for name in classes])


def scarce_classes(scores: Mapping[str, Sequence[float]], classes: Sequence[str], coverage: float) -> list[str]:
    """Those with too few rows for a threshold of their own."""
    counts = {name: len(scores.get(name, ())) for name in classes}
    return [name for name, count in counts.items() if conformal_rank(count, coverage) > count]


def in_label_sets(proba: Array, thresholds: Array | float) -> Array:
    """For each row and class. The likeliest class is always in, so that no set is empty."""
    likeliest = proba == proba.max(axis=1, keepdims=True)
    return np.asarray((1 - proba <= thresholds) | likeliest)


def _threshold(scores: Sequence[float], coverage: float) -> float:
    rank = conformal_rank(len(scores), coverage)
    if rank > len(scores):
        return math.inf
    return scores[max(rank, _cautious_rank(len(scores), coverage)) - 1]


@lru_cache(maxsize=1024)
def _cautious_rank(count: int, coverage: float) -> int:
    """The coverage of the k-th of n scores follows Beta(k, n + 1 − k). If no rank is safe enough, this is the last."""
    from scipy.special import betainc

    ranks = np.arange(1, count + 1)
    risks = betainc(ranks, count + 1 - ranks, max(coverage - SLACK, 0))
    return min(count, int(np.sum(risks > RISK)) + 1)
