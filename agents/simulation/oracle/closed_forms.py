"""What the rules should give, written from their definitions. It shares no code with `fusion/`, which it checks.

Arrays have a line for each site, and a column for each row asked. A site with no vote on a row has NaN there.
"""

import numpy as np

from peerfuse._types import Array

TOLERANCE = 1e-6  # of the fused spread, or of a probability
ROUNDING = 64 * np.finfo(float).eps  # of the number itself, which matters only where the target is like a timestamp
LEAST_PROBABILITY = 1e-4  # in a product


def fuse_numbers(rule: str, means: Array, stds: Array) -> tuple[Array, Array]:
    """The mean and std under poe, gpoe or mean."""
    voted = ~np.isnan(means)
    if rule == "mean":
        mean = weighted_mean(means, voted)
        return mean, np.sqrt(weighted_mean(stds**2 + (means - mean) ** 2, voted))
    precision = np.where(voted, stds**-2.0, 0)
    count = voted.sum(axis=0) if rule == "gpoe" else 1
    return weighted_mean(means, precision), np.sqrt(count / _or_nan(precision.sum(axis=0)))


def fuse_classes(rule: str, proba: Array, known: Array) -> Array:
    """The probabilities under poe, gpoe or mean. Classes lie along the last axis; `known` has those of each site."""
    voted = ~np.isnan(proba)
    if rule == "mean":
        return weighted_mean(proba, voted)
    no_evidence = 1 / known.sum(axis=1)[:, None, None]
    logs = np.log(np.where(known[:, None], np.maximum(proba, LEAST_PROBABILITY), no_evidence))
    log_product = weighted_mean(logs, voted) * (voted.sum(axis=0) if rule == "poe" else 1)
    product = np.exp(log_product - log_product.max(axis=1, keepdims=True))
    return np.asarray(product / product.sum(axis=1, keepdims=True))


def weighted_mean(values: Array, weights: Array) -> Array:
    """Over the sites. It is NaN where nobody has any weight."""
    return np.asarray(np.where(weights > 0, weights * values, 0).sum(axis=0) / _or_nan(weights.sum(axis=0)))


def agree(got: Array, expected: Array, spread: Array | float, tolerance: float = TOLERANCE) -> bool:
    """To within a small share of the spread, however far from zero the numbers are. NaN agrees with NaN alone."""
    if np.shape(got) != np.shape(expected):
        return False
    slack = tolerance * np.nan_to_num(spread) + ROUNDING * np.abs(expected)
    return bool(((np.abs(got - expected) <= slack) | (np.isnan(got) & np.isnan(expected))).all())


def _or_nan(total: Array) -> Array:
    return np.where(total > 0, total, np.nan)
