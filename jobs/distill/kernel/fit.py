"""Fitting a surrogate to examples that stay at their sites, by sums of their statistics."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import log_softmax

from peerfuse._types import Array
from peerfuse.fusion.distill.surrogate import CHUNK, Encoder, Features, Kind, limited
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide
from peerfuse.fusion.runtime.sums import bounded, counts

RIDGES = 10.0 ** np.arange(-4, 2.5, 0.5)
TEMPERATURES = 2.0 ** np.arange(0, 6, 0.25)
FIRST_LENGTH, MOST_LENGTHS = 1.0, 6  # for each column, in standard deviations; each step doubles or halves it
SEARCH_FEATURES = 192  # the length is searched with so few, as the bytes go with their square
SQUARES = counts(2**56)
NEURAL_STEPS, SPREAD_STEPS = 400, 8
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


def normal_equations(features: Features, taught: Examples, members: int) -> Method[tuple[Array, Array]]:
    """ΦᵀΦ and Φᵀy over all sites. Only half of the symmetric matrix travels.

    Each entry is divided by the lengths of its two columns, which leaves it within ±1. A kernel's many entries then
    take four bytes each, and the others' eight.
    """
    size = features.size
    width = size + taught.y.shape[1]

    def own_products() -> tuple[Array, Array]:
        products = np.zeros((size, width))
        for at in range(0, len(taught.z), CHUNK):
            phi = features(taught.z[at : at + CHUNK])
            products[:, :size] += phi.T @ phi
            products[:, size:] += phi.T @ taught.y[at : at + CHUNK]
        return products, np.concatenate([products.diagonal(), np.square(taught.y).sum(axis=0)])

    products, squares = yield from compute(own_products)
    lengths = np.sqrt((yield from add_up(np.ceil(squares), SQUARES)) + 1.0)
    units = np.outer(lengths[:size], lengths)

    word_bits = 32 if features.kind == "kernel" else 64
    holds = bounded(1, word_bits - 1 - members.bit_length())
    upper = np.triu(np.ones((size, width), bool))
    products[upper] = yield from add_up((products / units)[upper], holds)

    gram = np.where(upper[:, :size], products[:, :size], products[:, :size].T)
    rounding = 2.0**-holds.fraction_bits * (members * size) ** 0.5  # more than it can take from any eigenvalue
    return (gram + rounding * np.eye(size)) * units[:, :size], products[:, size:] * units[:, size:]


def solved_by_opener(me: Seat, features: Features, taught: Examples, ridges: Array) -> Method[Array]:
    """The weights for each ridge."""
    gram, moments = yield from normal_equations(features, taught, len(me.members))
    solutions = yield from compute(lambda: np.array([solve(gram, moments, r) for r in ridges] if me.opens else []))
    if features.kind == "kernel":  # its sums had no more digits than this
        solutions = solutions.astype(np.float32)
    return (yield from decide(me, Array, solutions)).astype(np.float64)


def fit_ridge(me: Seat, features: Features, length: float, taught: Examples, checks: Examples) -> Method[Fit]:
    """The ridge with the least summed error on the checks. Scores become logits by the best temperature."""
    solutions = yield from solved_by_opener(me, features, taught, RIDGES)

    def own_losses() -> Array:
        out = features.times(checks.z, np.hstack(list(solutions))).reshape(
            len(checks.z), len(RIDGES), checks.y.shape[1]
        )
        if checks.y.shape[1] == 1:
            return np.asarray(((out - checks.y[:, None]) ** 2).sum(axis=0))
        return np.array([-(log_softmax(out * t, axis=2) * checks.y[:, None]).sum(axis=(0, 2)) for t in TEMPERATURES]).T

    losses = yield from add_up((yield from compute(own_losses)))
    best, loss = yield from decide(me, tuple[int, float], (int(losses.argmin()), float(losses.min())))
    which, temperature = divmod(best, losses.shape[1])
    return Fit(features, solutions[which] * TEMPERATURES[temperature], float(RIDGES[which]), length, loss)


def fit(
    me: Seat, kind: Kind, encoder: Encoder, count: int, seed: int, taught: Examples, checks: Examples
) -> Method[Fit]:
    def tried(length: float, count: int) -> Method[Fit]:
        return fit_ridge(me, Features.drawn(kind, encoder, count, length, seed), length, taught, checks)

    if kind == "neural":
        features = yield from train_hidden_layer(me, Features.drawn(kind, encoder, count, 1, seed), taught)
        return (yield from fit_ridge(me, features, 1, taught, checks))

    few = min(count, SEARCH_FEATURES)
    best, step = (yield from tried(FIRST_LENGTH, few)), 0.5
    for attempt in range(MOST_LENGTHS - 1 if count else 0):  # walk downhill: shorter first, or else longer
        if (other := (yield from tried(best.length * step, few))).loss < best.loss:
            best = other
        elif attempt == 0:
            step = 2.0
        else:
            break
    if few == count:
        return best

    # More features can follow finer detail, so the best length for them is often shorter.
    fits = (yield from tried(best.length, count)), (yield from tried(best.length / 2, count))
    return min(fits, key=lambda each: each.loss)


def train_hidden_layer(me: Seat, features: Features, taught: Examples) -> Method[Features]:
    """Adam on the pooled squared error. All sites hold one network, and each step sums their gradients."""
    (inputs, hidden), outputs = features.projection.shape, taught.y.shape[1]
    theta = np.concatenate([features.projection.ravel(), features.offset, np.zeros(features.size * outputs)])

    def unpack(theta: Array) -> tuple[Features, Array]:
        projection, offset, weights = np.split(theta, [inputs * hidden, (inputs + 1) * hidden])
        return replace(features, projection=projection.reshape(inputs, hidden), offset=offset), weights.reshape(
            -1, outputs
        )

    def gradient(theta: Array) -> Array:
        now, weights = unpack(theta)
        phi = now(taught.z)
        miss = phi @ weights - taught.y
        back = miss @ weights[-hidden:].T * (phi[:, -hidden:] > 0) * (2 / hidden) ** 0.5
        return np.concatenate([(taught.z.T @ back).ravel(), back.sum(axis=0), (phi.T @ miss).ravel()])

    first, second = np.zeros_like(theta), np.zeros_like(theta)
    for step in range(1, NEURAL_STEPS + 1):
        slope = (yield from add_up((yield from compute(partial(gradient, theta))))) + 0.05 * theta
        first, second = 0.9 * first + 0.1 * slope, 0.99 * second + 0.01 * slope**2
        rate = 0.05 * min(step / 10, 1, 3 * (1 - step / NEURAL_STEPS))
        theta = theta - rate * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.99**step)) + 1e-9)
    return unpack((yield from decide(me, Array, theta)))[0]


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
