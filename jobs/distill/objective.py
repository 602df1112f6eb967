"""What a forest's scores mean, and the loss that boosting lowers."""

from typing import Literal

import numpy as np
from scipy.special import expit, kl_div, log_softmax, softmax

from peerfuse._types import Array, Frozen

Link = Literal["identity", "log", "logit", "softmax"]
LARGEST_LOG = 15.0  # of a count, over the mean count


class Objective(Frozen):
    """Squared error, Poisson deviance, or the log loss of two classes or of more."""

    link: Link
    start: tuple[float, ...]  # every row's scores before the first tree
    centre: float = 0.0
    unit: float = 1.0

    @property
    def classifies(self) -> bool:
        return self.link in ("logit", "softmax")

    def targets(self, y: Array) -> Array:
        """From numbers in the target's own unit, or from a probability for each class."""
        return y[:, 1:] if self.link == "logit" else (y - self.centre) / self.unit

    def expected(self, scores: Array) -> Array:
        """The targets that these scores predict."""
        if self.link == "log":
            return np.asarray(np.exp(np.minimum(scores, LARGEST_LOG)))
        if self.link == "identity":
            return scores
        return np.asarray(expit(scores) if self.link == "logit" else softmax(scores, axis=1))

    def slopes(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """The residuals, which are minus the loss's gradient, and a column of its curvature."""
        expected = self.expected(scores)
        if self.link == "softmax":  # one curvature for all classes halves a leaf's bytes, and does as well
            return targets - expected, (expected * (1 - expected)).sum(axis=1, keepdims=True) / 2
        if self.link == "logit":
            return targets - expected, expected * (1 - expected)
        return targets - expected, expected if self.link == "log" else np.ones_like(scores)

    def losses(self, scores: Array, targets: Array) -> Array:
        """For each row. None is below zero."""
        if self.link == "identity":
            each = (scores - targets) ** 2
        elif self.link == "log":
            each = kl_div(targets, np.maximum(self.expected(scores), 1e-12))
        elif self.link == "logit":
            each = np.logaddexp(0, scores) - targets * scores
        else:
            each = -targets * log_softmax(scores, axis=1)
        return np.asarray(each.sum(axis=1))

    def outputs(self, scores: Array) -> Array:
        """What is blended: a logit for each class, or one column of predictions in the target's own unit."""
        if self.link == "logit":
            return np.column_stack([np.zeros(len(scores)), scores])
        return scores if self.classifies else self.expected(scores) * self.unit + self.centre
