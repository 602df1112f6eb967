"""Imitation (Hoang et al. Eq. 7 and 8): fitting a surrogate q to one black box p by minimising KL(q‖p) at probes.

For regression q is N(φw, exp(ψv)), with transport h = μ + σε. For classes it is softmax(φw).
"""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method
from peerfuse.jobs.distill.kernel.fit import penalty, solve
from peerfuse.jobs.distill.theory import log_probabilities
from peerfuse.jobs.predict.solvers.cigar import PROBE, random_gradient

STEPS, PAIRS = 40, 3  # of ε and −ε, for each probe and step


def imitate_gaussian(phi: Array, psi: Array, mean: Array, std: Array, ridge: float) -> tuple[Array, Array]:
    """KL = log(σp/σq) + (σq² + (μq − μp)²) / 2σp² − ½. The mean is weighted least squares; the spread is convex."""
    weighted = phi.T / std**2
    w = solve(weighted @ phi, weighted @ mean, ridge / np.mean(std**2))
    v = np.linalg.lstsq(psi, 2 * np.log(std))[0]
    for _ in range(STEPS):
        v = v + _spread_step(psi, np.exp(psi @ v) / std**2)
    return w, v


def _spread_step(psi: Array, ratio: Array) -> Array:
    """Newton's step on the log-variance, where `ratio` is σq² times the curvature of −log p."""
    step = solve(psi.T * np.maximum(ratio, 0.3) @ psi, psi.T @ (1 - ratio), 1e-9)
    return np.asarray(step / max(1, np.abs(psi @ step).max()))


def imitate_density(
    phi: Array,
    psi: Array,
    log_density: Callable[[Array], Method[Array]],
    start: tuple[Array, Array],
    ridge: float,
    seed: int,
) -> Method[tuple[Array, Array]]:
    """From queries alone: the slope of log p at h comes from Eq. 6, and the chain rule gives Eq. 7 and 8."""
    (w, v), draws = start, np.random.default_rng(seed)
    for step in range(STEPS):
        mean, std = phi @ w, np.exp(psi @ v / 2)[:, None]
        epsilon = draws.standard_normal((len(phi), PAIRS))
        epsilon = np.hstack([epsilon, -epsilon]) / np.sqrt(np.mean(epsilon**2, axis=1, keepdims=True))
        h = mean[:, None] + std * epsilon
        # z = ±1 and mirrored draws of unit variance take out all the noise when p is Gaussian.
        at, above, below = np.hsplit((yield from log_density(np.hstack([h, h + PROBE * std, h - PROBE * std]))), 3)
        up = np.ones(1)
        slope = (random_gradient(at, above, up, PROBE * std) + random_gradient(at, below, -up, PROBE * std)) / 2
        ratio = -(slope * epsilon * std).mean(axis=1)
        curvature, rate = np.maximum(ratio, 1) / std[:, 0] ** 2, min(1, 4 * (1 - step / STEPS))
        scaled = ridge / np.mean(std**2)
        w = w + rate * solve(phi.T * curvature @ phi, phi.T @ slope.mean(axis=1) - penalty(scaled, len(w)) @ w, scaled)
        v = v + rate * _spread_step(psi, ratio)
    return w, v


def imitate_classifier(phi: Array, proba: Array, ridge: float) -> Array:
    """KL is a sum over the classes, so it needs no sampling. Least squares on the log-odds is the start."""
    from scipy.optimize import minimize

    log_p = log_probabilities(proba)
    start = solve(phi.T @ phi, phi.T @ (log_p - log_p.mean(axis=1, keepdims=True)), ridge)

    def loss(flat: Array) -> tuple[float, Array]:
        w = flat.reshape(start.shape)
        log_q = log_softmax(phi @ w, axis=1)
        each = np.exp(log_q) * (log_q - log_p)
        slope = phi.T @ (each - np.exp(log_q) * each.sum(axis=1, keepdims=True)) + ridge * w
        return each.sum() + ridge * flat @ flat / 2, slope.ravel()

    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    return np.asarray(found.reshape(start.shape))
