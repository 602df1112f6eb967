"""What a site learns about its own model from rows that the model never saw."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.remark import Remark
from peerfuse.experts.site_data import Labelled

HOLDOUT_ROWS = 5000  # enough to know the error to 1%
TOO_SURE = 2.0  # a Gaussian whose holdout errors are this many times its std is widened
ABSURD = 100.0  # an error this many times all the others, and the target's spread, comes of a fill value
WORSE_BY = 2.0  # standard errors, before a model is said to do worse than a constant


class Answers(NamedTuple):
    """What the model said on the holdout rows that it could take, and their targets."""

    said: Array  # as in a Vote, before any widening
    y: Array


class Measured(NamedTuple):
    expert: Expert  # with its spread
    error: float | None = None  # the mean squared error, or a classifier's Brier score
    misfit: float = 1.0  # the squared errors, over the variances that the expert claims
    answers: Answers | None = None


def measure(expert: Expert, holdout: Labelled, warnings: list[str]) -> Measured:
    holdout = holdout.thinned(HOLDOUT_ROWS)
    if holdout.y is None or (expert.kind == "density" and not hasattr(expert.model, "predict")):
        return Measured(expert)
    vote = expert.vote(holdout.rows)
    said, y = vote.values[vote.ok], holdout.y[vote.ok]
    if not len(y):
        raise ModelFailure(vote.why)

    if expert.kind != "classifier" and (absurd := _absurd(np.abs(said[:, 0] - y), y)).any():
        errors = f"its holdout errors are over {ABSURD:g} times the others'"
        remedy = ", which are left out; look there for a fill value such as 999999"
        count = int(absurd.sum())
        warnings.append(Remark.of(f"{errors} in {count:,} rows{remedy}", errors, count, remedy))
        said, y = said[~absurd], y[~absurd]

    each, answers = losses(expert, said, y), Answers(said, y)
    warnings += _worse_than_a_constant(expert, said, y)
    if expert.kind == "classifier":
        # One imaginary miss keeps a lucky small holdout from claiming perfection.
        return Measured(expert, float((each.sum() + 1) / (len(y) + 1)), answers=answers)

    rounding = 4 * np.finfo(float).eps * float(np.abs(y).max())
    error = max(float(each.mean()), float(rounding) ** 2, 1e-180)
    if expert.kind != "gaussian":
        return Measured(replace(expert, spread=error**0.5), error, answers=answers)

    misfit = error / float(np.mean(said[:, 1] ** 2))
    if misfit < TOO_SURE**2:
        return Measured(expert, error, misfit, answers)
    warnings.append(f"its holdout errors are {misfit**0.5:.3g} times the std that it claims, so the std is widened")
    return Measured(replace(expert, spread=misfit**0.5), error, answers=answers)


def _absurd(errors: Array, y: Array) -> Array:
    """The errors beyond the first great jump in their upper half."""
    upper = np.sort(errors)[max(len(errors) // 2, 5) :]
    for below in upper[:-1][upper[1:] > ABSURD * upper[:-1]]:
        beyond = errors > below
        if errors[beyond].min() > ABSURD * y[~beyond].std() > 0:
            return np.asarray(beyond)
    return np.zeros(len(errors), bool)


def losses(expert: Expert, said: Array, y: Array) -> Array:
    """For each row: the squared error, or a classifier's Brier score."""
    if expert.kind != "classifier":
        return np.asarray((said[:, 0] - y) ** 2)
    proba, truth = by_label(expert, said, y)
    on_truth = np.where(truth >= 0, proba[np.arange(len(y)), truth], 0)
    return np.asarray(np.maximum((proba**2).sum(axis=1) - 2 * on_truth + 1, 0))


def by_label(expert: Expert, said: Array, y: Array) -> tuple[Array, Array]:
    """A probability for each distinct label, and the column of each row's true one, or -1."""
    places, names = pd.factorize(np.array(expert.classes, dtype=object))
    proba = np.zeros((len(names), len(said)))
    np.add.at(proba, places, said.T)
    return proba.T, pd.Index(names).get_indexer(y.astype(object))


def _worse_than_a_constant(expert: Expert, said: Array, y: Array) -> list[str]:
    """Only where that is clear beyond chance. It most often means that the columns, units or labels are mixed up."""
    if expert.kind == "classifier":
        proba, truth = by_label(expert, said, y)
        labels, places, counts = np.unique(y, return_inverse=True, return_counts=True)
        own, constant = (proba.argmax(axis=1) != truth) * 1.0, (y != labels[counts.argmax()]) * 1.0
        if np.mean(np.bincount(places, own) / counts) < 1 - 1 / len(labels):
            return []  # a model that weights the rare classes is often wrong, and still better than chance
        figures = f"{own.mean():.0%} wrong, against {constant.mean():.0%} for the commonest class"
    else:
        own, constant = (said[:, 0] - y) ** 2, (y - y.mean()) ** 2
        figures = f"an RMSE of {own.mean() ** 0.5:.3g}, against {constant.mean() ** 0.5:.3g} for the mean"

    excess = own - constant
    if len(y) < 5 or not constant.any() or excess.mean() <= WORSE_BY * excess.std() / len(y) ** 0.5:
        return []
    return [f"its model does worse than a constant on its holdout ({figures}); check its columns, units and labels"]
