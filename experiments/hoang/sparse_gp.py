"""The paper's sparse Gaussian process: inducing points, and Titsias's variational bound."""

from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from peerfuse._types import Array

JITTER = 1e-6


class SparseGP(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A squared-exponential kernel with a length scale for each input.

    The inducing inputs, length scales, signal variance and noise are learned together by L-BFGS. A weak prior
    ties the length scales to one another, which thirty rows can't do by themselves.
    """

    def __init__(self, n_inducing: int = 20, max_iter: int = 100, random_state: int = 0) -> None:
        self.n_inducing = n_inducing
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, rows: Any, y: Any) -> Self:
        x, y = validate_data(self, rows, y, y_numeric=True, dtype=np.float64)
        self.x_mean_, self.x_scale_ = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1.0)
        self.y_mean_, self.y_scale_ = y.mean(), y.std() or 1.0
        x, y = (x - self.x_mean_) / self.x_scale_, (y - self.y_mean_) / self.y_scale_
        dims = x.shape[1]
        chosen = np.random.default_rng(self.random_state).permutation(len(x))[: self.n_inducing]
        start = np.concatenate([[0.0, np.log(0.3)], np.full(dims, np.log(dims) / 2 + 0.5), x[chosen].ravel()])

        def loss(theta: Array) -> tuple[float, Array]:
            value, gradient = bound(theta, x, y)
            away = (theta - start)[: dims + 2]
            gradient[: dims + 2] -= away
            return away @ away / 2 - value, -gradient

        limits = [(-6.0, 6.0)] * (dims + 2) + [(None, None)] * (len(start) - dims - 2)
        theta = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": self.max_iter}).x
        self.signal_, self.noise_, self.length_scales_, self.inducing_ = _unpack(theta, dims)
        across, own = self._kernel(x), self._kernel(self.inducing_) + JITTER * np.eye(len(chosen))
        posterior = np.linalg.inv(own + across @ across.T / self.noise_)
        self.weights_ = posterior @ across @ y / self.noise_
        self.explained_ = np.linalg.inv(own) - posterior
        return self

    def _kernel(self, x: Array) -> Array:
        return kernel(self.inducing_, x, self.signal_, self.length_scales_)

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        """The spread is that of a new observation: it includes the noise."""
        check_is_fitted(self)
        across = self._kernel((validate_data(self, rows, reset=False) - self.x_mean_) / self.x_scale_)
        mean = self.weights_ @ across * self.y_scale_ + self.y_mean_
        if not return_std:
            return mean
        latent = np.maximum(self.signal_ - np.sum(across * (self.explained_ @ across), axis=0), 0)
        return mean, np.sqrt(latent + self.noise_) * self.y_scale_


def kernel(a: Array, b: Array, signal: float, length_scales: Array) -> Array:
    return np.asarray(signal * np.exp(-cdist(a / length_scales, b / length_scales, "sqeuclidean") / 2))


def _unpack(theta: Array, dims: int) -> tuple[float, float, Array, Array]:
    return np.exp(theta[0]), np.exp(theta[1]), np.exp(theta[2 : dims + 2]), theta[dims + 2 :].reshape(-1, dims)


def bound(theta: Array, x: Array, y: Array) -> tuple[float, Array]:
    """log N(y | 0, Q + σ²I) − tr(K − Q) / 2σ² with Q = Kxz Kzz⁻¹ Kzx (Titsias 2009), and its gradient."""
    n, dims = x.shape
    signal, noise, scales, z = _unpack(theta, dims)
    eye = np.eye(len(z))
    kzz, kzx = kernel(z, z, signal, scales), kernel(z, x, signal, scales)
    root = np.linalg.cholesky(kzz + JITTER * eye)
    v = solve_triangular(root, kzx, lower=True)
    inner = np.linalg.cholesky(eye + v @ v.T / noise)
    v_solved = cho_solve((inner, True), v) / noise  # V (Q + σ²I)⁻¹
    alpha = (y - v.T @ (v_solved @ y)) / noise  # (Q + σ²I)⁻¹ y
    lost = n * signal - np.sum(v * v)
    value = -(n * np.log(2 * np.pi * noise) + 2 * np.log(np.diag(inner)).sum() + y @ alpha + lost / noise) / 2

    # With G = 2 ∂bound/∂Q = ααᵀ − (Q + σ²I)⁻¹ + I/σ² and P = Kzz⁻¹ Kzx: ∂Kzx gets PG, and ∂Kzz gets −PGPᵀ/2.
    pg = solve_triangular(root.T, np.outer(v @ alpha, alpha) - v_solved + v / noise)
    by_zx, by_zz = pg * kzx, -pg @ solve_triangular(root.T, v).T / 2 * kzz
    d_signal = by_zx.sum() + by_zz.sum() - n * signal / noise / 2
    d_noise = (noise * alpha @ alpha - n + np.sum(v * v_solved) + lost / noise) / 2
    d_scales, d_z = np.zeros(dims), np.zeros_like(z)
    for weight, other, times in ((by_zx, x, 1), (by_zz, z, 2)):
        pulled, mass = weight @ other, weight.sum(axis=1)[:, None]
        d_scales += (mass * z * z - 2 * z * pulled).sum(axis=0) + weight.sum(axis=0) @ (other * other)
        d_z += times * (pulled - mass * z)
    return float(value), np.concatenate([[d_signal, d_noise], d_scales / scales**2, (d_z / scales**2).ravel()])
