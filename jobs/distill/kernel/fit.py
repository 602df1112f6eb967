"""Fitting a surrogate to examples that stay at their sites, by sums of their statistics."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import log_softmax

from peerfuse._types import Array
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, add_up, compute, decide
from peerfuse.fusion.runtime.sums import bounded, counts
from peerfuse.jobs.distill.kernel.model import CHUNK, Features, limited

RIDGES = 10.0 ** np.arange(-4, 2.5, 0.5)
TEMPERATURES = 2.0 ** np.arange(0, 6, 0.25)
SHARES = np.linspace(0, 1, 11)
SQUARES, LOSSES = counts(2**56), bounded(2**28, 24)
LARGE = 1 << 16  # numbers in a sum whose total is worth keeping from those who don't need it
NEURAL_STEPS, SPREAD_STEPS = 400, 5
TUNING_STEPS, TUNING_RATE, TUNING_RIDGE = 14, 0.12, 0.3
SPREAD_PRIOR = 30.0  # in rows' worth, towards one variance for all rows


@dataclass(frozen=True)
class Examples:
    """One site's encoded inputs and what the surrogate should say for them. A site may have none."""

    z: Array
    y: Array  # a column for each class, or one of standardised means
    variance: Array  # of the truth about y: zero for real labels

    def take(self, index: Array) -> "Examples":
        return Examples(self.z[index], self.y[index], self.variance[index])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


class Fit(NamedTuple):
    features: Features
    weights: Array
    ridge: float
    length: float
    loss: float


def penalty(ridge: float, size: int) -> Array:
    return np.diag(np.where(np.arange(size) == 0, 1e-9, ridge))


def solve(gram: Array, moments: Array, ridge: float) -> Array:
    return np.asarray(cho_solve(cho_factor(gram + penalty(ridge + 1e-13 * gram.trace(), len(gram))), moments))


def normal_equations(me: Seat, features: Features, training: Examples) -> Method[tuple[Array, Array] | None]:
    """ΦᵀΦ and Φᵀy over all sites, at the opener. Only half of the symmetric matrix travels.

    Each entry is divided by the lengths of its two columns, which leaves it within ±1. A kernel's many entries then
    take four bytes each, and the others' eight.
    """
    size, members = features.size, len(me.members)
    width = size + training.y.shape[1]

    def own_products() -> tuple[Array, Array]:
        products = np.zeros((size, width))
        for at in range(0, len(training.z), CHUNK):
            phi = features(training.z[at : at + CHUNK])
            products[:, :size] += phi.T @ phi
            products[:, size:] += phi.T @ training.y[at : at + CHUNK]
        return products, np.concatenate([products.diagonal(), np.square(training.y).sum(axis=0)])

    products, squares = yield from compute(own_products)
    lengths = np.sqrt((yield from add_up(np.ceil(squares), SQUARES)) + 1.0)
    units = np.outer(lengths[:size], lengths)

    word_bits = 32 if features.kind == "kernel" else 64
    holds = bounded(1, word_bits - 1 - members.bit_length())
    upper = np.triu(np.ones((size, width), bool))
    total = yield Sum((products / units)[upper], holds, to=me.opener if upper.sum() > LARGE else None)
    if not me.opens:
        return None

    products[upper] = total.values
    gram = np.where(upper[:, :size], products[:, :size], products[:, :size].T)
    rounding = 2.0**-holds.fraction_bits * (members * size) ** 0.5  # more than it can take from any eigenvalue
    return (gram + rounding * np.eye(size)) * units[:, :size], products[:, size:] * units[:, size:]


def solved_by_opener(me: Seat, features: Features, training: Examples, ridges: Array) -> Method[Array]:
    """The weights for each ridge."""
    equations = yield from normal_equations(me, features, training)
    solutions = yield from compute(lambda: np.array([solve(*equations, r) for r in ridges] if equations else []))
    if features.kind == "kernel":  # its sums had no more digits than this
        solutions = solutions.astype(np.float32)
    return (yield from decide(me, Array, solutions)).astype(np.float64)


def fit_ridge(me: Seat, features: Features, length: float, training: Examples, validation: Examples) -> Method[Fit]:
    """The ridge with the least summed error on the validation rows. Scores become logits by the best temperature."""
    solutions = yield from solved_by_opener(me, features, training, RIDGES)

    def own_losses() -> Array:
        out = features.times(validation.z, np.hstack(list(solutions))).reshape(
            len(validation.z), len(RIDGES), validation.y.shape[1]
        )
        if validation.y.shape[1] == 1:
            return np.asarray(((out - validation.y[:, None]) ** 2).sum(axis=0))
        return np.array(
            [-(log_softmax(out * t, axis=2) * validation.y[:, None]).sum(axis=(0, 2)) for t in TEMPERATURES]
        ).T

    losses = yield from add_up(np.minimum((yield from compute(own_losses)), LOSSES.largest), LOSSES)
    which, temperature = divmod(int(losses.argmin()), losses.shape[1])
    return Fit(
        features, solutions[which] * TEMPERATURES[temperature], float(RIDGES[which]), length, float(losses.min())
    )


def blend(first: Fit, second: Fit, validation: Examples) -> Method[Fit]:
    """Two kernels of one output as one, each with the share that leaves the least error on the validation rows."""

    def own_losses() -> Array:
        one, other = (fit.features.times(validation.z, fit.weights) for fit in (first, second))
        return np.asarray(((SHARES * one + (1 - SHARES) * other - validation.y) ** 2).sum(axis=0))

    losses = yield from add_up(np.minimum((yield from compute(own_losses)), LOSSES.largest), LOSSES)
    share = SHARES[losses.argmin()]
    features = replace(
        first.features,
        projection=np.hstack([first.features.projection, second.features.projection]),
        offset=np.concatenate([first.features.offset, second.features.offset]),
    )
    linear, hidden = [], []
    for fit, own_share in ((first, share), (second, 1 - share)):
        own_linear, own_hidden = np.split(own_share * fit.weights, [1 + len(features.projection)])
        linear.append(own_linear)
        hidden.append(own_hidden * (len(features.offset) / len(own_hidden)) ** 0.5)  # features shrink with their number
    weights = np.vstack([np.sum(linear, axis=0), *hidden])
    return first._replace(features=features, weights=weights, loss=float(losses.min()))


def train_hidden_layer(me: Seat, features: Features, training: Examples) -> Method[Features]:
    """Adam on the pooled squared error. All sites hold one network, and each step sums their gradients."""
    (inputs, hidden), outputs = features.projection.shape, training.y.shape[1]
    theta = np.concatenate([features.projection.ravel(), features.offset, np.zeros(features.size * outputs)])

    def unpack(theta: Array) -> tuple[Features, Array]:
        projection, offset, weights = np.split(theta, [inputs * hidden, (inputs + 1) * hidden])
        return replace(features, projection=projection.reshape(inputs, hidden), offset=offset), weights.reshape(
            -1, outputs
        )

    def gradient(theta: Array) -> Array:
        now, weights = unpack(theta)
        phi = now(training.z)
        miss = phi @ weights - training.y
        back = miss @ weights[-hidden:].T * (phi[:, -hidden:] > 0) * (2 / hidden) ** 0.5
        return np.concatenate([(training.z.T @ back).ravel(), back.sum(axis=0), (phi.T @ miss).ravel()])

    adam = _Adam(0.9, 0.99)
    for step in range(1, NEURAL_STEPS + 1):
        slope = (yield from add_up((yield from compute(partial(gradient, theta))))) + 0.05 * theta
        rate = 0.05 * min(step / 10, 1, 3 * (1 - step / NEURAL_STEPS))
        theta = theta - rate * adam.direction(slope)
    return unpack((yield from decide(me, Array, theta)))[0]


def tune_frequencies(me: Seat, features: Features, training: Examples) -> Method[Features]:
    """Adam on the pooled squared error of a kernel of one output, with its weights solved anew at each step."""
    theta, adam = np.vstack([features.projection, features.offset]), _Adam(0.7, 0.95)
    z_and_one = np.column_stack([training.z, np.ones(len(training.z))])

    def gradient(now: Features, weights: Array) -> Array:
        misses = training.y - now.times(training.z, weights)
        return np.asarray(z_and_one.T @ (np.sin(z_and_one @ theta) * misses) * weights[-len(now.offset) :, 0])

    for _ in range(TUNING_STEPS):
        now = replace(features, projection=theta[:-1], offset=theta[-1])
        (weights,) = yield from solved_by_opener(me, now, training, np.array([TUNING_RIDGE]))
        slope = yield from add_up((yield from compute(partial(gradient, now, weights))))
        theta = theta - TUNING_RATE * adam.direction(slope)
    theta = yield from decide(me, Array, theta)
    return replace(features, projection=theta[:-1], offset=theta[-1])


class _Adam:
    """Kingma and Ba's step, from running means of the slopes and of their squares."""

    def __init__(self, *memories: float) -> None:
        self._memories, self._means, self._steps = memories, [np.zeros(1)] * 2, 0

    def direction(self, slope: Array) -> Array:
        self._steps += 1
        latest = zip(self._memories, self._means, (slope, slope**2), strict=True)
        self._means = [memory * mean + (1 - memory) * new for memory, mean, new in latest]
        first, second = (
            mean / (1 - memory**self._steps) for memory, mean in zip(self._memories, self._means, strict=True)
        )
        return np.asarray(first / (np.sqrt(second) + 1e-9))


def fit_spread(psi: Array, squares: Array) -> Method[Array]:
    """A log-variance for each row, by Fisher scoring on squared errors. With few rows it is one number for all."""
    count, total = yield from add_up(np.array([len(psi), squares.sum()]))
    psi[:, 1:] *= count >= 3 * psi.shape[1]
    gram = (yield from add_up(psi.T @ psi)) + penalty(SPREAD_PRIOR, psi.shape[1])
    spread = np.zeros(psi.shape[1])
    spread[0] = np.log(total / max(count, 1) + 1e-18)
    for _ in range(SPREAD_STEPS):
        slope = yield from add_up(psi.T @ (squares / np.exp(limited(psi @ spread, spread)) - 1))
        spread = spread + 0.7 * np.linalg.solve(gram, slope - penalty(SPREAD_PRIOR, len(spread)) @ spread)
    return spread
