"""Maximum likelihood by Newton's method, where each step is one sum of the sites' gradients and curvatures.

It runs under masks, where every member has exactly the same totals. Each does the algebra itself, and may differ from
the others in the last bits. So whatever it concludes from that goes into the next sum as a vote, and all act on the
total.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.steps import Method, add_up, compute

MOST_STEPS = 60
SETTLED = 1e-5  # a step of a standardised estimate so short that the next would be lost in rounding
NEAR, LEVEL = 1e-3, 3e-8  # or a step this short, to where each gradient is this small beside its curvature
COLLINEAR = 1e-11  # the least share of a term's variance that the terms before it must leave
CONSTANT = 1e-16  # the least share of the largest term's variance that any must have
FLAT = 1e-9  # the least share of its first curvature that any direction must keep
LARGEST = 1e30  # of a site's terms. Beyond it, a step has gone too far
NAMES_SHOWN = 6


class NoEstimate(InputError):
    """The likelihood has no single optimum. Every member raises it after the same sum."""


class Shape(NamedTuple):
    """Of a log-likelihood at some estimates. `loss` and `curvature` are its value and its Hessian, negated."""

    loss: float
    gradient: Array
    curvature: Array

    @classmethod
    def flat(cls, size: int) -> "Shape":
        """That of no rows."""
        return cls(0.0, np.zeros(size), np.zeros((size, size)))


class Point(NamedTuple):
    """Some estimates, and the shape over all sites' rows there."""

    estimates: Array
    shape: Shape


class _Step(NamedTuple):
    move: Array
    length: float = np.inf  # of a whole step of Newton's, towards an optimum
    problem: str = ""


def maximise(
    own: Callable[[Array], Shape],
    start: Array,
    terms: Sequence[str],
    remedy: str,
    ridge: Array | float = 0.0,
    concave: bool = True,
) -> Method[Point]:
    """The optimum. Its shape includes the penalty.

    Args:
        own: This site's part of the likelihood, at some estimates of standardised terms.
        start: The first estimates.
        terms: Their names, for errors.
        remedy: The end of an error's sentence, on how to be rid of a term.
        ridge: Half of this times each estimate's square is added to the loss.
        concave: If it is not, it is climbed all the same, but collinearity and separation are not looked for.

    Raises:
        NoEstimate: Terms are collinear, or the likelihood rises for ever.
    """
    at = partial(_at, own, np.broadcast_to(ridge, len(start)))
    first, _ = yield from at(start, _Step(start))
    if first.shape.loss == np.inf:
        raise NoEstimate("the likelihood can't be worked out; look for absurd values in the sites' rows")

    best, step = first, None
    for _ in range(MOST_STEPS):
        if step is None:
            plan = partial(_newton_step, best, first, terms, remedy) if concave else partial(_climbing_step, best.shape)
            step = yield from compute(plan)
        tried, settled = yield from at(best.estimates + step.move, step)
        if settled:
            return (yield from compute(partial(_polished, tried)))
        if tried.shape.loss <= best.shape.loss + 1e-12 * abs(best.shape.loss):
            best, step = tried, None
        else:
            step = _Step(step.move / 2)
    raise NoEstimate(
        f"the fit did not settle in {MOST_STEPS} steps, and the estimates of {_largest(best.estimates, terms, 0.25)} "
        f"are the largest; look for separation or absurd values there, or {remedy}"
    )


def _at(own: Callable[[Array], Shape], ridge: Array, estimates: Array, step: _Step) -> Method[tuple[Point, bool]]:
    """Also whether that is the optimum."""
    size, upper = len(estimates), np.triu_indices(len(estimates))

    def own_terms() -> Array:
        with np.errstate(all="ignore"):
            loss, gradient, curvature = own(estimates)
        terms = np.concatenate([[loss], gradient, curvature[upper]])
        too_far = not np.abs(terms).max() < LARGEST
        votes = [too_far, step.length < SETTLED, step.length < NEAR, bool(step.problem)]
        return np.append(votes, np.zeros_like(terms) if too_far else terms)

    total = yield from add_up((yield from compute(own_terms)))
    (too_far, is_last, is_near, problems, loss), gradient, triangle = np.split(total, [5, 5 + size])
    if problems:
        raise NoEstimate(step.problem or "the terms are collinear, or some separate the outcomes")

    curvature = np.zeros((size, size))
    curvature[upper] = curvature.T[upper] = triangle
    loss = np.inf if too_far else loss + ridge @ estimates**2 / 2
    shape = Shape(float(loss), gradient - ridge * estimates, curvature + np.diag(ridge))
    is_level = (np.abs(shape.gradient) < LEVEL * shape.curvature.diagonal()).all()
    return Point(estimates, shape), bool((is_last or (is_near and is_level)) and not too_far)


def _polished(point: Point) -> Point:
    """One more step, which needs no sum: it is too short to change the shape."""
    return Point(point.estimates + np.linalg.solve(point.shape.curvature, point.shape.gradient), point.shape)


def _newton_step(point: Point, first: Point, terms: Sequence[str], remedy: str) -> _Step:
    nowhere = np.zeros(len(terms))
    if point is first and (problem := collinearity(first.shape.curvature, terms)):
        return _Step(nowhere, problem=f"{problem}; {remedy}")

    shares, directions = eigh(point.shape.curvature, first.shape.curvature)
    if shares[0] < FLAT:  # the likelihood has gone flat along some directions, because it rises for ever
        flat = directions[:, shares < 1000 * FLAT]
        runaway = flat @ flat.T @ first.shape.curvature @ (point.estimates - first.estimates)
        return _Step(nowhere, problem=f"{_separation(runaway, terms)}; merge rare categories, or {remedy}")
    move = directions @ (directions.T @ point.shape.gradient / shares)
    return _Step(move, np.abs(move).max())


def _climbing_step(shape: Shape) -> _Step:
    """Newton's step, but uphill even along a direction in which the likelihood curves upwards."""
    curvatures, directions = eigh(shape.curvature)
    move = directions @ (directions.T @ shape.gradient / np.maximum(np.abs(curvatures), 1e-12))
    longest = np.abs(move).max()
    return _Step(move / max(longest / 2, 1), longest if curvatures[0] > 0 else np.inf)


def redundant(curvature: Array) -> Array:
    """Which terms are constant, or follow from those before them."""
    variances, left = curvature.diagonal(), curvature.copy()
    found = variances <= CONSTANT * max(variances.max(initial=0), 0)
    for place in np.flatnonzero(~found):
        found[place] = left[place, place] < COLLINEAR * variances[place]
        if not found[place]:
            left -= np.outer(left[place], left[place]) / left[place, place]
    return np.asarray(found)


def collinearity(curvature: Array, terms: Sequence[str]) -> str:
    """Names the first term that is redundant, and why. Empty if there is none."""
    if not (found := redundant(curvature)).any():
        return ""
    place, variances = int(found.argmax()), curvature.diagonal()
    if variances[place] <= CONSTANT * max(variances.max(), 0):
        return f"the term {terms[place]} is the same in every complete row"
    shares = np.linalg.solve(curvature[:place, :place], curvature[:place, place]) * np.sqrt(variances[:place])
    return f"the columns are collinear: {terms[place]} follows from {_largest(shares, terms, 1e-3)}"


def _separation(runaway: Array, terms: Sequence[str]) -> str:
    slopes = np.where([term.lower() == "intercept" for term in terms], 0, runaway)
    culprits = _largest(slopes, terms, 0.25) if slopes.any() else "the intercept"
    return f"separation: {culprits} can tell the outcome of some rows for certain, so no finite estimate exists"


def _largest(sizes: Array, terms: Sequence[str], share: float) -> str:
    """The terms whose sizes are at least that share of the largest."""
    sizes = np.abs(sizes)
    places = np.argsort(-sizes, kind="stable")[:NAMES_SHOWN]
    return ", ".join(terms[place] for place in sorted(places) if sizes[place] >= share * sizes.max())
