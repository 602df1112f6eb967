"""The guarantees of Hoang et al. §5, for classifiers. KL is in bits, as their constant 2·ln 2 requires."""

import math

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.rules.poe import PROBABILITY_FLOOR

MARGIN = 0.3  # the α that is reported
EPSILON, DELTA = 0.01, 0.05


class Agreement(Frozen):
    """Of a surrogate with a classifier, beside what the theory allows. Shares are of all the rows."""

    rows: int
    agreement: float
    theta: float  # the mean KL
    alpha: float
    with_margin: float
    with_margin_disagreeing: float
    bound: float  # Theorem 1's, on the share above
    vacuous: bool
    lemma_2_probes: int | None


def robustness(*surrogates: Array) -> Array:
    """Definition 1: for each row, half the least gap between a surrogate's first and second choice."""
    ordered = np.sort(surrogates, axis=2)
    return np.asarray((ordered[:, :, -1] - ordered[:, :, -2]).min(axis=0) / 2)


def log_probabilities(proba: Array) -> Array:
    floored = np.maximum(proba, PROBABILITY_FLOOR)
    return np.asarray(np.log(floored / floored.sum(axis=1, keepdims=True)))


def divergence(q: Array, p: Array) -> Array:
    """KL(q‖p) of each row, in bits."""
    return np.asarray((q * (np.log(np.maximum(q, 1e-300)) - log_probabilities(p))).sum(axis=1) / math.log(2))


def sample_size(eta: float, epsilon: float, delta: float) -> int:
    """Lemma 2: with this many probes, and KL at most `eta`, the fit is within 2ε of the best with chance 1 − δ."""
    return math.ceil(eta**2 / (2 * epsilon**2) * math.log(2 / delta))


def disagreement_bound(alpha: float, theta: float, epsilon: float = 0.0) -> float:
    """Theorem 1: the most that the share of rows with margin α, on which q and p still disagree, can be."""
    return 2 / alpha**2 * (theta + 2 * epsilon) * math.log(2)


def agreement_counts(q: Array, p: Array) -> Array:
    """Counts that add up over sites: rows, KL, agreements, rows with the margin, and those of them that disagree."""
    agree, wide = q.argmax(axis=1) == p.argmax(axis=1), robustness(q) >= MARGIN
    return np.array([len(q), divergence(q, p).sum(), agree.sum(), wide.sum(), (wide & ~agree).sum()], float)


def beside_measurement(counts: Array, eta: float | None = None) -> Agreement:
    """θ is measured on rows that the surrogate was not fitted to, so it stands for the theorem's θ + 2ε."""
    rows, total, agreeing, wide, violating = map(float, counts)
    bound = disagreement_bound(MARGIN, max(0.0, total / rows))
    return Agreement(
        rows=round(rows),
        agreement=agreeing / rows,
        theta=total / rows,
        alpha=MARGIN,
        with_margin=wide / rows,
        with_margin_disagreeing=violating / rows,
        bound=bound,
        vacuous=bound >= wide / rows,
        lemma_2_probes=None if eta is None else sample_size(eta, EPSILON, DELTA),
    )
