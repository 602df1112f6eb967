"""What a site's holdout says about its votes, for the rule `adaptive`. It is worked out once, and stays at the site."""

from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.holdout import Answers
from peerfuse.experts.site import LoadedSite

BIASED = 4.0  # standard errors between a class's mean probability and its rate
REBASING_ROUNDS = 100
LARGEST_FACTOR = 1000.0

TOLERATED_EXCESS = 0.3  # of a Brier score over a constant's: a model that is only too sure of itself stays within it
CREDIT_LOST, LEAST_CREDIT = 15.0, 0.001

KNOTS = 21
WINDOW = 0.12  # the standard deviation of the smoothing window, in ranks from 0 to 1


class ErrorCurve(NamedTuple):
    """The factor from claimed to measured variance, at some of the model's own predictions."""

    predictions: Array
    factors: Array


def rebasing_factors(proba: Array, truth: Array, known: Array) -> Array | None:
    """For each class, the factor that brings its mean probability to its rate; None if they agree within chance.

    Class weights and resampling multiply a model's odds by a constant, and this divides it out.
    """
    judged = (truth >= 0) & known[truth]
    proba, truth, rows = proba[judged], truth[judged], judged.sum()
    if not rows:
        return None

    surprise = -proba
    surprise[np.arange(rows), truth] += 1
    variance = np.maximum(surprise.var(axis=0), (proba * (1 - proba)).mean(axis=0))
    standard_error = np.sqrt(variance / rows) + 1 / rows
    if (np.abs(surprise.mean(axis=0)) <= BIASED * standard_error).all():
        return None

    counts = np.bincount(truth, minlength=len(known)) + known / 2
    rates = counts / counts.sum()
    factors = np.ones(len(known))
    for _ in range(REBASING_ROUNDS):
        means_over_factors = (1 / (proba @ factors)) @ proba / rows
        factors = np.clip(rates / np.maximum(means_over_factors, 1e-300), 1 / LARGEST_FACTOR, LARGEST_FACTOR)
    return factors


def credit(odds: Array, truth: Array) -> float:
    """1, unless the Brier score is far over that of always giving the holdout's own rates."""
    odds, truth = odds[truth >= 0], truth[truth >= 0]
    if not len(truth):
        return 1.0

    proba = odds / odds.sum(axis=1, keepdims=True)
    brier = np.mean((proba**2).sum(axis=1) - 2 * proba[np.arange(len(truth)), truth] + 1)
    rates = np.bincount(truth) / len(truth)
    excess = brier - (1 - rates @ rates)
    return float(np.clip(np.exp(-CREDIT_LOST * (excess - TOLERATED_EXCESS)), LEAST_CREDIT, 1))


def error_curve(site: LoadedSite, answers: Answers) -> ErrorCurve:
    """Squared errors over claimed variances, each smoothed over the rank of the prediction."""
    assert site.error is not None
    predicted, std = answers.said.T
    squares = (predicted - answers.y) ** 2
    if site.expert.kind == "gaussian":
        claimed = (std * np.nan_to_num(site.expert.spread, nan=1.0)) ** 2
    else:
        claimed = np.full(len(squares), site.error)

    in_order = np.sort(predicted)
    knots = np.unique(in_order[np.arange(KNOTS) * (len(in_order) - 1) // (KNOTS - 1)])
    apart = _ranks(knots, in_order)[:, None] - _ranks(predicted, in_order)
    window = np.exp(-((apart / WINDOW) ** 2) / 2)

    # One imaginary row of average error keeps a few lucky rows from narrowing the interval.
    return ErrorCurve(knots, (window @ squares + site.error) / (window @ claimed + claimed.mean()))


def _ranks(values: Array, in_order: Array) -> Array:
    """From 0 to 1. Equal values share the middle of their ranks."""
    below, up_to = np.searchsorted(in_order, values, "left"), np.searchsorted(in_order, values, "right")
    return np.asarray((below + up_to) / 2 / len(in_order))
