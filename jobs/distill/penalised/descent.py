"""L-BFGS on a summed loss, for several penalties at once, with one sum for each step.

For a lasso it is OWL-QN (Andrew and Gao, 2007): no step crosses zero, and a weight leaves zero only if the loss's slope
is steeper than the penalty's. Every member takes the same steps from the same exact totals. For that, nothing here goes
through BLAS, whose last bits differ between processors.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method, compute

# From a line of weights for each penalty, to all sites' mean loss and gradient. A loss too large to tell is inf.
Slopes = Callable[[Array], Method[tuple[Array, Array]]]
ENOUGH = 1e-4  # the share of the decrease that the slope promised, which a step must bring
SHORTEST = 1e-6  # share of a full step
REMEMBERED_NUMBERS, SHORTEST_MEMORY = 1 << 22, 8


class Problem(NamedTuple):
    """To minimise the mean loss + ½ Σ ridge · w² + Σ lasso · |w|. Those two have a line for each penalty."""

    slopes: Slopes
    ridge: Array
    lasso: Array
    curvature: Array  # about that of the loss, along each weight
    is_quadratic: bool  # the loss
    tolerance: float  # a step that promises less than this share of the objective is not taken


def descend(problem: Problem, start: Array, most_steps: int) -> Method[tuple[Array, bool]]:
    """A line of weights for each penalty, and whether all have settled."""
    descent = _Descent(problem, start, *(yield from problem.slopes(start)), most_steps)
    for _ in range(most_steps):
        trial = yield from compute(descent.propose)
        if not descent.going.any():
            break
        yield from compute(partial(descent.learn, trial, *(yield from problem.slopes(trial[descent.going]))))
    return descent.weights, not descent.going.any()


class _Descent:
    def __init__(self, problem: Problem, weights: Array, losses: Array, gradients: Array, most_steps: int) -> None:
        self._problem, self.weights = problem, weights
        self._objective, self._gradient = self._with_penalties(weights, losses, gradients)
        self.going = np.ones(len(weights), bool)

        self._scaling = 1 / (problem.curvature + problem.ridge)
        self._factor = np.full((len(weights), 1), 1 / weights.shape[1])  # safe however the columns are correlated
        self._length = np.ones((len(weights), 1))
        memory = min(most_steps, max(SHORTEST_MEMORY, REMEMBERED_NUMBERS // weights.size))
        self._history: deque[tuple[Array, Array, Array]] = deque(maxlen=memory)  # s, y and 1 / s·y

    def propose(self) -> Array:
        """The weights to try next. Those that have settled stop `going`."""
        slope = self._steepest()
        direction = -self._times_inverse_hessian(slope)
        is_lasso = self._problem.lasso > 0
        direction[is_lasso & (self.weights == 0) & (direction * slope >= 0)] = 0

        promised = -_dots(slope, direction)
        is_worth_it = (promised > self._problem.tolerance * self._objective) | (not self._history and promised > 0)
        self.going &= (is_worth_it & (self._length > SHORTEST))[:, 0]

        trial = self.weights + self._length * self.going[:, None] * direction
        return np.where(is_lasso & (trial * self.weights < 0), 0, trial)

    def learn(self, trial: Array, losses: Array, gradients: Array) -> None:
        """From the totals at the trials that are `going`."""
        all_losses, all_gradients = np.full(len(trial), np.inf), np.zeros(trial.shape)
        all_losses[self.going], all_gradients[self.going] = losses, gradients
        objective, gradient = self._with_penalties(trial, all_losses, all_gradients)

        step = trial - self.weights
        change = np.where(np.isfinite(objective) & (step != 0), gradient - self._gradient, 0)
        bend, expected = _dots(step, change), _dots(step, self._steepest())
        inverse_bend = np.divide(1, bend, out=np.zeros_like(bend), where=bend > 0)
        self._history.append((step, change, inverse_bend))
        np.divide(bend, _dots(change, self._scaling * change), out=self._factor, where=bend > 0)

        is_better = (objective <= self._objective + ENOUGH * expected) & (expected < 0)
        if self._problem.is_quadratic and not self._problem.lasso.any():  # the best point on the line is then known
            best, is_better = -expected * inverse_bend, bend > 0
            trial, gradient = self.weights + best * step, self._gradient + best * (gradient - self._gradient)
            objective = self._objective + best * expected / 2

        self.weights = np.where(is_better, trial, self.weights)
        self._objective = np.where(is_better, objective, self._objective)
        self._gradient = np.where(is_better, gradient, self._gradient)
        self._length = np.where(is_better, np.minimum(4 * self._length, 1), self._length / 4)

    def _with_penalties(self, weights: Array, losses: Array, gradients: Array) -> tuple[Array, Array]:
        """The objective, and the gradient of its smooth part."""
        pull = self._problem.ridge * weights
        penalties = _dots(pull, weights) / 2 + _dots(self._problem.lasso, np.abs(weights))
        return losses[:, None] + penalties, gradients + pull

    def _steepest(self) -> Array:
        """The objective's gradient; or at a lasso's kink, its slope on the side that goes down, if either does."""
        gradient, lasso = np.asarray(self._gradient), self._problem.lasso
        if not lasso.any():
            return gradient
        at_zero = gradient - np.clip(gradient, -lasso, lasso)
        return np.asarray(np.where(self.weights == 0, at_zero, gradient + lasso * np.sign(self.weights)))

    def _times_inverse_hessian(self, slope: Array) -> Array:
        """The two-loop recursion (Nocedal and Wright, Algorithm 7.4)."""
        result, shares = slope.copy(), []
        for step, change, inverse_bend in reversed(self._history):
            shares.append(inverse_bend * _dots(step, result))
            result -= shares[-1] * change
        result *= self._factor * self._scaling
        for (step, change, inverse_bend), share in zip(self._history, reversed(shares), strict=True):
            result += (share - inverse_bend * _dots(change, result)) * step
        return result


def _dots(first: Array, second: Array) -> Array:
    """Of each line with its fellow, as a column."""
    return np.asarray((first * second).sum(axis=1, keepdims=True))
