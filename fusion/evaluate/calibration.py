"""Learning from the asker's labelled rows: a weight for each site, and split conformal intervals or label sets."""

import math
from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predictions import Numbers, Predictions
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.base import SummedRule, Weighting
from peerfuse.fusion.rules.support import usual_exponent

FIT_SHARE = 0.4
MIN_ROWS, MAX_FIT_ROWS, MAX_SCORES = 30, 4000, 5000
PRIOR = 4.0  # the pull of the log-weights towards the rule's own, in rows' worth of log-likelihood
SHARPNESS = 4  # a mixture is underconfident; unsharpened, the fit would mend that at the cost of accuracy


def true_class_probability(proba: Array, y: Array) -> Array:
    """`y` holds class indices, with -1 for a class that no site knows."""
    return np.where(y >= 0, proba[np.arange(len(y)), y], 0.0)


def learn_weighting(rule: SummedRule, ballots: Mapping[str, Ballot], facts: Facts, y: Array) -> Weighting:
    """Maximum likelihood of the labels, with a prior that keeps a few rows from overruling the sites' holdouts."""
    from scipy.optimize import minimize

    exponent = usual_exponent(facts.task)

    def weighting(theta: Array) -> Weighting:
        weights = dict(zip(ballots, np.exp(theta[1:] - theta[1:].mean()).tolist(), strict=True))
        return Weighting(weights=weights, exponent=exponent * math.exp(theta[0]) if rule.needs_distance else None)

    def loss(theta: Array) -> float:
        fused = rule.fuse(ballots, facts, weighting(theta))
        if not isinstance(fused, Numbers):
            sharp = fused.proba**SHARPNESS
            misfit = -np.log(true_class_probability(sharp / sharp.sum(axis=1, keepdims=True), y) + 0.01).sum()
        else:
            misfit = len(y) / 2 * np.log(np.mean((fused.mean - y) ** 2) + 1e-300)
        return float(misfit + PRIOR * theta @ theta / 2) / len(y)

    limits = [(-3, math.log(15.9 / exponent))] + [(-8, 8)] * len(ballots)
    return weighting(minimize(loss, np.zeros(len(limits)), method="L-BFGS-B", bounds=limits, options={"maxiter": 50}).x)


def split_rows(count: int) -> tuple[Array, Array]:
    """The rows that fit the weights, and the others, which set the widths."""
    if count < MIN_ROWS:
        raise InputError(f"calibrating needs {MIN_ROWS} labelled rows or more that the swarm can predict; got {count}")
    order, cut = np.random.default_rng(0).permutation(count), min(int(FIT_SHARE * count), MAX_FIT_ROWS)
    return order[:cut], order[cut : cut + MAX_SCORES]


def conformal_scores(fused: Predictions, y: Array) -> tuple[float, ...]:
    if not isinstance(fused, Numbers):
        scores = 1 - true_class_probability(fused.proba, y)
    else:
        scores = np.abs(fused.mean - y) / fused.std
    return tuple(np.sort(scores[np.isfinite(scores)]).tolist())
