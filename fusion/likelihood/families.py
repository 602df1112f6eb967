"""The linear, logistic and Poisson families, each with its canonical link."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, kl_div

from peerfuse._types import Array
from peerfuse.fusion.likelihood.newton import Shape

GlmFamily = Literal["gaussian", "binomial", "poisson"]
LARGEST_LOG = 300.0
CELLS_AT_ONCE = 1 << 20


class Matrix(Protocol):
    """A design's rows. An array will do; a wide design can make each slice when it is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class Misfit(NamedTuple):
    """Of each row."""

    deviances: Array
    residuals: Array
    variances: Array


def expected(family: GlmFamily, scores: Array) -> Array:
    if family == "gaussian":
        return scores
    return np.asarray(expit(scores) if family == "binomial" else np.exp(np.minimum(scores, LARGEST_LOG)))


def misfit(family: GlmFamily, scores: Array, y: Array, weights: Array | float = 1.0) -> Misfit:
    if family == "gaussian":
        deviances, residuals, variances = (y - scores) ** 2, y - scores, np.ones(len(y))
    elif family == "binomial":
        yes, no = expit(scores), expit(-scores)
        deviances, residuals, variances = 2 * (np.logaddexp(0, scores) - y * scores), y * no - (1 - y) * yes, yes * no
    else:
        mean = np.exp(np.clip(scores, -LARGEST_LOG, LARGEST_LOG))
        deviances, residuals, variances = 2 * kl_div(y, mean), y - mean, mean
    return Misfit(weights * deviances, weights * residuals, weights * variances)


def slices(x: Matrix) -> Iterator[slice]:
    """Of its rows, each small enough to copy."""
    rows, terms = x.shape
    step = CELLS_AT_ONCE // max(terms, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def gram(x: Matrix, weights: Array) -> Array:
    """X' diag(weights) X."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for some in slices(x):
        part = x[some]
        total += (part.T * weights[some]) @ part
    return total


def glm_shape(
    family: GlmFamily, x: Matrix, y: Array, estimates: Array, weights: Array | float = 1.0, offset: Array | float = 0.0
) -> Shape:
    """One site's part of the likelihood at those estimates. Its loss is half the deviance."""
    weights, offset = np.broadcast_to(weights, len(y)), np.broadcast_to(offset, len(y))
    loss, gradient, curvature = Shape.flat(len(estimates))
    for some in slices(x):
        part = x[some]
        deviances, residuals, variances = misfit(family, part @ estimates + offset[some], y[some], weights[some])
        loss += deviances.sum() / 2
        gradient += part.T @ residuals
        curvature += (part.T * variances) @ part
    return Shape(loss, gradient, curvature)
