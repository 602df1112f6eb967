"""What the scores of a forest or a penalised model mean, and the loss that fitting lowers."""

import math
from typing import Literal

import numpy as np
from scipy.special import expit, kl_div, log_softmax, softmax

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.export.graph import Graph, Tensor
from peerfuse.fusion.pooled.scales import LARGEST_VALUE, pooled_moments
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, decide
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.runtime.together import together
from peerfuse.fusion.tasks import Task
from peerfuse.jobs.distill.samples import Family

Link = Literal["identity", "log", "logit", "softmax"]
LARGEST_LOG = 15.0  # of a count, over the mean count
SMALLEST_COUNT = 1e-3  # that a spread allows for, as a share of the mean count


class Objective(Frozen):
    """Squared error, Poisson deviance, or the log loss of two classes or of more."""

    link: Link
    start: tuple[float, ...]  # every row's scores before any fitting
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

    def spread_unit(self, mean: Array) -> Array:
        """What a standard deviation is a multiple of. The variance of a count goes with its mean."""
        if self.link == "log":
            return np.asarray(self.unit * np.sqrt(mean / self.unit + SMALLEST_COUNT))
        return np.full(len(mean), self.unit)

    def graph_outputs(self, graph: Graph, scores: Tensor) -> Tensor:
        """As `outputs`."""
        if self.classifies:
            return graph.op("Mul", scores, [0.0, 1.0]) if self.link == "logit" else scores
        if self.link == "log":
            scores = graph.op("Exp", graph.clip(scores, -np.inf, LARGEST_LOG))
        return graph.rescaled(scores, self.centre, self.unit)

    def graph_spread_unit(self, graph: Graph, mean: Tensor) -> Tensor:
        """As `spread_unit`."""
        if self.link == "log":
            return graph.op("Mul", graph.op("Sqrt", graph.rescaled(mean, SMALLEST_COUNT, 1 / self.unit)), self.unit)
        return graph.rescaled(mean, self.unit, 0)


def pooled_objective(me: Seat, task: Task, family: Family, y: Array, rows: int) -> Method[Objective]:
    """`y` are this site's targets, and `rows` how many all sites have."""
    if task.classes:
        if family not in ("auto", "binomial"):
            raise InputError(f"the family {family} is for numbers, but the swarm predicts classes; leave it out")
        hundredths = yield from add_up(np.rint(100 * y).sum(axis=0), COUNTS)
        logs = [_rounded(math.log((count / 100 + 1) / rows)) for count in hundredths]
        if task.outputs == 2:
            return Objective(link="logit", start=(logs[1] - logs[0],))
        return Objective(link="softmax", start=tuple(logs))

    if family == "binomial":
        raise InputError("the target is read as a number; for a model of classes, list `classes` in the swarm file")
    y = np.clip(y, -LARGEST_VALUE, LARGEST_VALUE)
    unlike_counts = add_up(np.array([np.sum(y < 0), np.sum(y % 1 != 0)]), COUNTS)
    (negative, fractional), scales = yield from together(me, unlike_counts, pooled_moments(y))
    mean, spread = yield from decide(me, tuple[float, float], (float(scales.centres[0]), float(scales.spreads[0])))

    if family == "poisson" and (negative or not mean):
        raise InputError("the family poisson is for counts, but the target is negative in some rows, or zero in all")
    look_like_counts = not negative and not fractional and spread > mean / 2
    if family == "poisson" or (family == "auto" and look_like_counts):
        return Objective(link="log", start=(0.0,), unit=_rounded(mean))
    unit = _rounded(spread if spread > 1e-12 * abs(mean) else abs(mean) * 1e-6 or 1.0)
    return Objective(link="identity", start=(0.0,), centre=round(mean / unit * 256) * unit / 256, unit=unit)


def _rounded(number: float) -> float:
    """To eight binary digits. The last ones depend on the order of adding, and so on which site has which row."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 256), exponent - 8)
