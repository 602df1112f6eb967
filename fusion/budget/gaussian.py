"""The discrete Gaussian mechanism. OpenDP does the accounting and draws the noise.

Privacy is counted in the ρ of zero-concentrated differential privacy, which adds up over releases. Noise of standard
deviation σ, on whole numbers that one row moves by at most Δ in Euclidean length, costs ρ = Δ² / 2σ².
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from peerfuse._types import Array

LEAST_RHO, MOST_RHO = 1e-12, 1e4
MARGIN = 1e-6  # of ρ, against rounding: three runs at an epsilon of 0.1 must fit a budget of 0.3
# A sum of m discrete Gaussians is not quite one. Kairouz, Liu and Steinke (2021) bound the extra loss, for each number
# released, by 10 m exp(−π²σ²). From this σ up, that is under 1e-60, and far inside the margin.
LEAST_SHARE = 4.0


@lru_cache(maxsize=4096)
def epsilon_of(rho: float, delta: float) -> float:
    from opendp.combinators import make_zCDP_to_approxDP

    converted: Any = make_zCDP_to_approxDP(_mechanism(1 / math.sqrt(2 * rho)))
    return float(converted.map(1.0).epsilon(delta))


@lru_cache(maxsize=64)
def rho_of(epsilon: float, delta: float) -> float:
    """The most that (epsilon, delta) pays for."""
    ends = math.log(LEAST_RHO), math.log(epsilon + 1)
    log_rho = brentq(lambda x: epsilon_of(math.exp(x), delta) - epsilon, *ends, xtol=MARGIN / 100)
    return math.exp(log_rho) * (1 - MARGIN)


def noise_share(rho: float, sensitivity: float, sites: int) -> float:
    """The σ that each site adds. Any one of them may take its own noise off the total, and the rest is enough."""
    return max(sensitivity / math.sqrt(2 * rho * (sites - 1)), LEAST_SHARE)


def with_noise(numbers: Array, sigma: float) -> Array:
    """Whole numbers in and out. The sampler is exact, and its randomness can't be seeded."""
    return np.array(_mechanism(sigma)(numbers.ravel().tolist()), np.int64).reshape(numbers.shape)


def _mechanism(sigma: float) -> Any:
    from opendp import domains, measurements, metrics, mod  # not its prelude, which imports scikit-learn

    mod.enable_features("contrib")
    whole_numbers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(whole_numbers, metrics.l2_distance(T=float), scale=sigma)
