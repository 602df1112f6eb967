"""What a site's holdout says about its votes under `adaptive`: the factor f, the rebasing factors and the credit."""

from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.simulation.oracle.votes import Votes, normalised
from peerfuse.experts.site import LoadedSite


def variance_factor(site: LoadedSite, predictions: Array) -> Array:
    """f, at each of the site's own predictions."""
    if site.answers is None or site.error is None:
        return np.ones(len(predictions))

    said, stds = site.answers.said.T
    squares = (said - site.answers.y) ** 2
    if site.expert.kind == "point":
        variances = np.full(len(said), site.error)
    else:
        variances = (stds * np.nan_to_num(site.expert.spread, nan=1)) ** 2  # as widened

    def rank(value: float) -> float:
        return float(np.mean(said < value) + np.mean(said == value) / 2)

    ranks = np.array([rank(value) for value in said])
    knots = np.unique([np.sort(said)[j * (len(said) - 1) // 20] for j in range(21)])
    factors = []
    for knot in knots:
        window = np.exp(-0.5 * ((rank(knot) - ranks) / 0.12) ** 2)
        factors.append((window @ squares + site.error) / (window @ variances + variances.mean()))
    return np.asarray(np.interp(predictions, knots, factors))


def rebasing_factors(site: LoadedSite, classes: Sequence[str]) -> Array:
    factors = np.ones(len(classes))
    if site.answers is None:
        return factors

    known = np.isin(classes, site.expert.classes)
    proba, labels = _on_holdout(site, classes)
    judged = labels[:, known].any(axis=1)
    proba, labels, count = proba[judged], labels[judged], judged.sum()
    if not count:
        return factors

    surprise = labels - proba
    error = np.sqrt(np.maximum(surprise.var(axis=0), np.mean(proba * (1 - proba), axis=0)) / count) + 1 / count
    if (np.abs(surprise.mean(axis=0)) <= 4 * error).all():
        return factors

    rates = normalised(np.where(known, labels.sum(axis=0) + 0.5, 0))
    for _ in range(100):
        means = normalised(proba * factors).mean(axis=0)
        factors = np.clip(factors * rates / np.maximum(means, 1e-300), 1e-3, 1e3)
    return factors


def credit(site: LoadedSite, classes: Sequence[str], factors: Array) -> float:
    if site.answers is None:
        return 1.0

    proba, labels = _on_holdout(site, classes)
    judged = labels.any(axis=1)
    if not judged.any():
        return 1.0

    proba, labels = normalised(proba[judged] * factors), labels[judged]
    brier = np.sum((proba - labels) ** 2, axis=1).mean()
    of_a_constant = np.sum((labels.mean(axis=0) - labels) ** 2, axis=1).mean()
    return float(np.clip(np.exp(-15 * (brier - of_a_constant - 0.3)), 0.001, 1))


def _on_holdout(site: LoadedSite, classes: Sequence[str]) -> tuple[Array, Array]:
    """The model's probabilities, and the labels as 0 or 1, each with a column for each class."""
    assert site.answers is not None
    proba = Votes(site.answers.said, site.expert.classes).widened(classes)
    return proba, (site.answers.y[:, None] == np.array(classes)).astype(float)
