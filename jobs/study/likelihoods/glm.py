"""A generalised linear model at one site, with the intercept that all share or with one of its own."""

from dataclasses import dataclass

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.people import People
from peerfuse.fusion.likelihood.families import GlmFamily, Misfit, glm_shape, gram, misfit
from peerfuse.fusion.likelihood.newton import Shape

MOST_SHIFTS = 200


@dataclass(frozen=True)
class GlmLikelihood:
    family: GlmFamily
    x: Array
    y: Array
    weights: Array
    offset: Array

    def shape(self, estimates: Array) -> Shape:
        return glm_shape(self.family, self.x, self.y, estimates, self.weights, self.offset)

    def misfit(self, estimates: Array) -> Misfit:
        return misfit(self.family, self.x @ estimates + self.offset, self.y, self.weights)

    def scores(self, estimates: Array) -> Array:
        """Each row's part in the gradient."""
        return np.asarray(self.x * self.misfit(estimates).residuals[:, None])

    def best_shift(self, scores: Array, scale: float = 1.0, prior: float = 0.0) -> tuple[float, float]:
        """The u that minimises deviance(scores + scale u) + prior u², and half the second derivative there."""
        shift = 0.0
        for _ in range(MOST_SHIFTS):
            _, residuals, variances = misfit(self.family, scores + scale * shift, self.y, self.weights)
            curvature = scale**2 * variances.sum() + prior
            step = (scale * residuals.sum() - prior * shift) / curvature
            reach = abs(scale * step)
            shift += step * np.log1p(reach) / reach if reach else step  # so damped, it never overshoots
            if not reach > 1e-9:
                break
        return float(shift), float(curvature)


@dataclass(frozen=True)
class OwnIntercept(GlmLikelihood):
    """The profile likelihood: at any estimates, the site takes the intercept that suits it best, and keeps it.

    The other estimates and their covariance are exactly those of a model with a term for each site.
    """

    @property
    def is_informative(self) -> bool:
        """If nobody here had the outcome, or all did, the intercept is infinite, and the rows say nothing more."""
        if self.family == "gaussian":
            return len(self.y) > 0
        return bool(self.y.any() and (self.family == "poisson" or not self.y.all()))

    def intercept(self, estimates: Array) -> float:
        return self.best_shift(self.x @ estimates + self.offset)[0]

    def misfit(self, estimates: Array) -> Misfit:
        if not self.is_informative:
            return Misfit(*np.zeros((3, len(self.y))))
        return misfit(self.family, self.x @ estimates + self.offset + self.intercept(estimates), self.y, self.weights)

    def shape(self, estimates: Array) -> Shape:
        if not self.is_informative:
            return Shape.flat(len(estimates))
        deviances, residuals, variances = self.misfit(estimates)
        across = self.x.T @ variances
        curvature = gram(self.x, variances) - np.outer(across, across) / variances.sum()
        return Shape(deviances.sum() / 2, self.x.T @ residuals, curvature)

    def scores(self, estimates: Array) -> Array:
        _, residuals, variances = self.misfit(estimates)
        scores = self.x - self.x.T @ variances / (variances.sum() or 1)
        scores *= residuals[:, None]
        return np.asarray(scores)


def score_products(scores: Array, people: People) -> Array:
    """The middle of a sandwich covariance. A person's rows count as one."""
    if people is not None and len(people):
        scores = np.column_stack([np.bincount(people, column) for column in scores.T])
    return np.asarray(scores.T @ scores)
