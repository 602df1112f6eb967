"""Eq. 1 by one sum, by the paper's iteration, and by the grid search."""

import numpy as np
import pytest
from helpers import Gaussian, InMemory, OnlyDensity, gaussians, product, some_rows
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from peerfuse import InputError
from peerfuse.experiments.hoang import sparse_gp


class StudentT:
    def __init__(self, number, unit=1.0):
        self.centre, self.scale = np.random.default_rng(number).uniform([-8, 0.1], [8, 0.6]) * unit

    def predict(self, rows):
        return self.centre * (1 + np.asarray(rows)[:, 0] / 3)

    def log_density(self, rows, y):
        return stats.t.logpdf(y, 3, self.predict(rows), self.scale)


class TwoPeaks:
    def __init__(self, number, unit=1.0):
        self.draw, self.unit, self.y_range = (
            np.random.default_rng(number).uniform(size=3),
            unit,
            (-20 * unit, 20 * unit),
        )

    def log_density(self, rows, y):
        x, y = np.asarray(rows)[:, 0], y / self.unit
        share = 1 / (1 + np.exp(-x - self.draw[0] + 0.5))
        left, right = stats.norm.logpdf(y, -6 + self.draw[1], 0.4), stats.norm.logpdf(y, 5 + self.draw[2], 0.4)
        return np.logaddexp(np.log(share) + left, np.log(1 - share) + right)


def test_gaussian_rules_equal_their_closed_forms():
    models, x = gaussians(7), some_rows()
    swarm, (mean, std) = InMemory(models), product(models.values(), x)
    means, stds = np.array([model.predict(x, True) for model in models.values()]).transpose(1, 0, 2)
    mixture = means.mean(axis=0), np.sqrt(np.mean(stds**2, axis=0) + means.var(axis=0))
    for rule, expected in {"poe": (mean, std), "gpoe": (mean, std * 7**0.5), "mean": mixture}.items():
        answer = swarm.predict(x, rule=rule, coverage=0.8)
        np.testing.assert_allclose([answer["mean"], answer["std"]], expected, 1e-12)
        np.testing.assert_allclose([answer["lower"], answer["upper"]], stats.norm.interval(0.8, *expected), 1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("solver", ["cigar", "auto"])
def test_log_density_alone_reaches_the_closed_form_in_any_unit(unit, solver):
    x = some_rows(60)
    mean, std = product(gaussians(8, unit=unit).values(), x)
    answer = InMemory(gaussians(8, OnlyDensity, unit=unit)).predict(x, rule="poe", solver=solver)
    np.testing.assert_allclose(answer["mean"], mean, rtol=0, atol=0.01 * mean.std())
    np.testing.assert_allclose(answer["std"], std, 0.02)
    if solver == "cigar":
        starts = np.array([model.predict(x) for model in gaussians(8, unit=unit).values()]).T
        np.testing.assert_allclose(answer["trace"][0], starts, rtol=0, atol=1e-3 * unit)
        assert np.abs(answer["trace"][40] - mean[:, None]).max() < 0.01 * mean.std()


@pytest.mark.parametrize("kind", [StudentT, TwoPeaks])
@pytest.mark.parametrize(("count", "unit"), [(2, 1), (5, 1e-6), (10, 1e6)])
def test_the_search_finds_what_a_dense_grid_finds(kind, count, unit):
    models, x = gaussians(count, kind, unit=unit), some_rows(12, count)
    answer = InMemory(models).predict(x, rule="poe")
    grid = np.linspace(-40, 40, 40_001) * unit
    for row, peak, lower, upper in zip(x, answer["mean"], answer["lower"], answer["upper"], strict=True):
        values = sum(model.log_density(np.tile(row, (len(grid), 1)), grid) for model in models.values())
        assert abs(peak - grid[values.argmax()]) < 0.003 * unit
        below = np.cumsum(np.exp(values - values.max()))
        np.testing.assert_allclose(np.interp([lower, upper], grid, below / below[-1]), [0.05, 0.95], atol=0.012)


def test_gaussian_and_other_experts_mix():
    x = some_rows()
    answer = InMemory({"a": Gaussian(0), "b": OnlyDensity(1), "c": Gaussian(2)}).predict(x, rule="gpoe")
    mean, std = product(gaussians(3).values(), x)
    np.testing.assert_allclose([answer["mean"], answer["std"]], [mean, std * 3**0.5], 0.01, 1e-4)


@pytest.mark.parametrize("solver", ["auto", "cigar"])
def test_an_expert_that_fails_part_way_leaves_no_trace(solver):
    class Tires(OnlyDensity):
        calls = 0

        def log_density(self, rows, y):
            self.calls += 1
            if self.calls > 17:
                raise RuntimeError("tired")
            return super().log_density(rows, y)

    x = some_rows()
    answer = InMemory(gaussians(3, OnlyDensity) | {"z": Tires(9)}).predict(x, rule="poe", solver=solver)
    assert "tired" in answer["abstentions"]["z"].why and set(answer["voters"]) == {3}
    np.testing.assert_allclose(answer["mean"], product(gaussians(3).values(), x)[0], atol=2e-3)


def test_cigar_refuses_a_rule_that_is_no_product():
    with pytest.raises(InputError, match="cigar"):
        InMemory(gaussians(2)).predict(some_rows(), rule="mean", solver="cigar")


def test_the_sparse_bound_is_tight_with_every_row_inducing_and_its_gradient_is_right():
    draws = np.random.default_rng(0)
    x, y = draws.normal(size=(25, 2)), draws.normal(size=25)
    theta = np.concatenate([np.log([1.3, 0.2, 0.7, 1.5]), x.ravel()])
    exact = GaussianProcessRegressor(ConstantKernel(1.3) * RBF([0.7, 1.5]) + WhiteKernel(0.2), optimizer=None).fit(x, y)
    assert sparse_gp.bound(theta, x, y)[0] == pytest.approx(exact.log_marginal_likelihood_value_, abs=1e-2)
    fewer = theta[:16]
    assert sparse_gp.bound(fewer, x, y)[0] < exact.log_marginal_likelihood_value_
    numeric = optimize.approx_fprime(fewer, lambda t: sparse_gp.bound(t, x, y)[0], 1e-7)
    np.testing.assert_allclose(sparse_gp.bound(fewer, x, y)[1], numeric, 1e-3, 1e-3)


def test_the_sparse_gp_learns_the_noise_and_the_relevant_input():
    draws = np.random.default_rng(0)
    x = draws.uniform(-3, 3, (400, 2))
    model = sparse_gp.SparseGP(15).fit(x, np.sin(2 * x[:, 0]) + 0.1 * draws.normal(size=400))
    mean, std = model.predict(x, return_std=True)
    assert np.abs(mean - np.sin(2 * x[:, 0])).max() < 0.12
    assert np.median(std) == pytest.approx(0.1, rel=0.15)
    assert model.length_scales_[1] > 10 * model.length_scales_[0]
