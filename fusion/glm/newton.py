"""Maximum likelihood by Newton's method, where each step is one sum of the sites' gradients and curvatures."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, kl_div

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.glm.model import GlmFamily
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, T, add_up, compute, decide

MOST_STEPS = 60
SETTLED = 1e-7  # a step of a standardised weight so short that the next would be lost in rounding
COLLINEAR = 1e-11  # the least share of a term's variance that the terms before it must leave
FLAT = 1e-9  # the least share of its first curvature that any direction must keep
LARGEST_SCORE = 40.0  # a Poisson's, so that a step that goes too far still gives a sum
NAMES_SHOWN = 6
REMEDY = "leave a column out, by the sites' `features`"


class Point(NamedTuple):
    """Some weights, and the sums over all rows there."""

    weights: Array
    deviance: float
    gradient: Array
    curvature: Array


def maximise(me: Seat, family: GlmFamily, x: Array, y: Array, terms: list[str]) -> Method[Point]:
    """`x` and `y` are this site's, standardised. Raises InputError if there is no single optimum.

    It runs under masks, where every member has exactly the same totals. The opener does the algebra for all.
    """
    first = best = yield from _at(family, x, y, np.zeros(len(terms)))
    if problem := (yield from _by_opener(me, str, partial(_collinearity, first.curvature, terms))):
        raise InputError(problem)

    step = None
    for _ in range(MOST_STEPS):
        if step is None:
            step, flat = yield from _by_opener(me, tuple[Array, Array], partial(_newton_step, best, first))
            if flat.any():
                raise InputError(_separation(flat, terms))

        tried = yield from _at(family, x, y, best.weights + step)
        if np.abs(step).max() < SETTLED:
            return tried
        if tried.deviance <= best.deviance * (1 + 1e-12):
            best, step = tried, None
        else:
            step = step / 2
    raise InputError(f"the glm did not settle in {MOST_STEPS} steps; look for absurd values in the sites' rows")


def _by_opener(me: Seat, kind: type[T], call: Callable[[], T]) -> Method[T]:
    return (yield from decide(me, kind, (yield from compute(call)) if me.opens else None))


def _at(family: GlmFamily, x: Array, y: Array, weights: Array) -> Method[Point]:
    size, upper = len(weights), np.triu_indices(len(weights))

    def own() -> Array:
        deviances, residuals, variances = _of_rows(family, x @ weights, y)
        return np.concatenate([[deviances.sum()], x.T @ residuals, ((x.T * variances) @ x)[upper]])

    total = yield from add_up((yield from compute(own)))
    curvature = np.zeros((size, size))
    curvature[upper] = curvature.T[upper] = total[1 + size :]
    return Point(weights, float(total[0]), total[1 : 1 + size], curvature)


def _of_rows(family: GlmFamily, scores: Array, y: Array) -> tuple[Array, Array, Array]:
    """Each row's deviance, residual and variance."""
    if family == "gaussian":
        return (y - scores) ** 2, y - scores, np.ones(len(y))
    if family == "binomial":
        return 2 * (np.logaddexp(0, scores) - y * scores), y - expit(scores), expit(scores) * expit(-scores)
    mean = np.exp(np.clip(scores, -700, LARGEST_SCORE))
    return 2 * kl_div(y, mean), y - mean, mean


def _newton_step(point: Point, first: Point) -> tuple[Array, Array]:
    """The step; and the part of the weights along which the likelihood has gone flat, because it rises for ever."""
    shares, directions = eigh(point.curvature, first.curvature)
    if shares[0] < FLAT:
        flat = directions[:, shares < 1000 * FLAT]
        return np.zeros_like(point.weights), flat @ flat.T @ first.curvature @ point.weights
    return directions @ (directions.T @ point.gradient / shares), np.zeros_like(point.weights)


def _collinearity(curvature: Array, terms: list[str]) -> str:
    """Names the first term that those before it determine. Empty if there is none."""
    lengths = np.sqrt(curvature.diagonal())
    if not lengths.all():
        return f"the term {terms[int(lengths.argmin())]} is the same in every complete row; {REMEDY}"

    correlations = curvature / np.outer(lengths, lengths)
    left = correlations.copy()
    for place, term in enumerate(terms):
        if left[place, place] < COLLINEAR:
            weights = np.linalg.solve(correlations[:place, :place], correlations[:place, place])
            return f"the columns are collinear: {term} follows from {_largest(weights, terms, 1e-3)}; {REMEDY}"
        left -= np.outer(left[place], left[place]) / left[place, place]
    return ""


def _separation(direction: Array, terms: list[str]) -> str:
    culprits = _largest(direction[1:], terms[1:], 0.25) if direction[1:].any() else "the intercept"
    return (
        f"separation: {culprits} can tell the outcome of some rows for certain, so no finite estimate exists; "
        f"merge rare categories, or {REMEDY}"
    )


def _largest(weights: Array, terms: list[str], share: float) -> str:
    """The terms whose weights are at least that share of the largest."""
    sizes = np.abs(weights)
    places = np.argsort(-sizes, kind="stable")[:NAMES_SHOWN]
    return ", ".join(terms[place] for place in sorted(places) if sizes[place] >= share * sizes.max())
