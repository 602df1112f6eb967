"""A network may end with a softmax or without, and doesn't say which."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ROUNDING


def are_probabilities(scores: Array) -> bool:
    """Rows that it answers with NaN don't tell."""
    scores = scores[~np.isnan(scores).any(axis=1)]
    return bool((scores > -ROUNDING).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def made_up_rows(shape: tuple[int, ...]) -> Array:
    """Enough to tell: logits may add up to one on a row by chance, but not on all of these."""
    return np.random.default_rng(0).uniform(0, 1, (4, *shape))
