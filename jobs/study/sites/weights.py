"""A row's weight: an expression, or a propensity model's. Each site works out its own, and they never leave it."""

from typing import Literal

import numpy as np
from scipy.special import expit

from peerfuse._types import Array, Frozen
from peerfuse.jobs.study.language.design import Design
from peerfuse.jobs.study.language.expressions import read_expression
from peerfuse.jobs.study.language.syntax import Expression
from peerfuse.jobs.study.sites.sieve import Sieve

Estimand = Literal["ate", "att", "overlap"]
NO_WEIGHT = "a weight of 0"
REMEDY = "cap the weights with minimum(), or for a propensity choose estimand='overlap'"


class PropensityModel(Frozen):
    formula: str
    treatment: str
    arms: tuple[str, str]  # the untreated, and the treated
    design: Design
    estimates: tuple[float, ...]
    estimand: Estimand
    sites: tuple[str, ...]  # at which it was fitted


Weights = str | PropensityModel | None


def propensity_weights(estimand: Estimand, scores: Array, treated: Array) -> Array:
    """`scores` are the log odds of treatment."""
    against = np.where(treated, -scores, scores)  # the log odds of the arm that the row is not in
    with np.errstate(over="ignore"):
        if estimand == "ate":
            return np.asarray(1 + np.exp(against))
        return np.asarray(np.where(treated, 1.0, np.exp(against)) if estimand == "att" else expit(against))


def weights_in_short(weights: Weights) -> str | None:
    if isinstance(weights, PropensityModel):
        return f"propensity ({weights.estimand}) of {weights.formula}"
    return weights


def weight_expressions(weights: Weights) -> list[Expression]:
    if isinstance(weights, PropensityModel):
        return [read_expression(weights.treatment), *weights.design.expressions]
    return [read_expression(weights)] if weights else []


def sift_weights(sieve: Sieve, weights: Weights) -> Array:
    """For every row. Give NO_WEIGHT to `Sieve.counted`."""
    if not weights:
        return np.ones(len(sieve.kept))
    first, *factors = weight_expressions(weights)
    if isinstance(weights, str):
        own = sieve.numbers(first, "the weight")
    else:
        arm = sieve.values(first).places(weights.arms)
        x = weights.design.matrix({factor.text: sieve.values(factor) for factor in factors}, len(arm))
        own = np.where(np.isnan(arm), np.nan, propensity_weights(weights.estimand, x @ weights.estimates, arm == 1))
        sieve.forbid("some rows have a level that the propensity model never saw; fit it again", ~np.isfinite(own))

    sieve.forbid("some weights are negative; a weight is 0 or more", own < 0)
    sieve.leave_out(NO_WEIGHT, own == 0)
    return own
