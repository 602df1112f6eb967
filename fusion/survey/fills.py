"""Fill values: numbers such as 999999 or 1e20 that stand for "not measured", and would swamp any mean or spread."""

import numpy as np

from peerfuse._types import Array

JUMP = 10.0  # a fill value lies at least this many times as far out as every true value
JUMP_IF_UNUSUAL = 100.0  # the same, if it doesn't look like one: true values can have long tails
MOST_KINDS = 3  # of fill value in one column; more than that must be rare, or they are a second population
RARE = 0.01
LEAST_NINES = 999
HUGE = 1e30  # netCDF's fill value, and the largest float32, are beyond this


def suspects(values: Array) -> Array:
    """Which of one site's values in one column may be fill values. Only the other sites' values can confirm it."""
    return np.asarray(_beyond_a_jump(values) | typical_fills(values))


def within_limits(values: Array, centres: Array | float, limits: Array | float) -> Array:
    """With NaN in place of each fill value, by the limits that the survey found."""
    return np.where(np.abs(values - centres) > limits, np.nan, values)


def _beyond_a_jump(values: Array) -> Array:
    given = values[~np.isnan(values)]
    if not len(given):
        return np.zeros(len(values), bool)

    away = np.abs(values - np.median(given))
    outer_half = np.sort(away)[len(given) // 2 : len(given)]
    nearer, further = outer_half[:-1], outer_half[1:]
    for edge in nearer[(nearer > 0) & (further > JUMP * nearer)]:
        beyond = away > edge
        if beyond.sum() <= RARE * len(given) or len(np.unique(values[beyond])) <= MOST_KINDS:
            return np.asarray(beyond)
    return np.zeros(len(values), bool)


def typical_fills(values: Array) -> Array:
    """Powers of ten and rows of nines. There is no jump to find if a site has little else in the column."""
    size = np.abs(values)
    nearest_power = 10 ** np.rint(np.log10(np.maximum(size, LEAST_NINES)))
    is_round = np.abs(size - nearest_power) <= np.maximum(1, 1e-7 * size)  # as float32 holds it, too
    return np.asarray(is_round | (size > HUGE))
