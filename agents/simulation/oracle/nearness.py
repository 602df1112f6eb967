"""How near a row is to a site, by brute force from docs/reference/rules.md. It shares no code with `fusion/`."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from peerfuse._types import Array

NEIGHBOURS = 3
NEAREST, FARTHEST = 0.01, 100.0
UNEQUAL_TEXTS = 2.0  # the mean squared difference of two standardised random numbers
FLOOR_ROWS = 500  # a site with twice as many takes its floor from about so many, at even steps


class Points(NamedTuple):
    """Some rows, in the columns that all the models share."""

    numbers: Array  # standardised on all sites' rows together, with NaN for a gap
    texts: Array  # equal texts have equal codes

    def take(self, index: Array | slice) -> "Points":
        return Points(self.numbers[index], self.texts[index])


def distances(asked: Points, train: Points) -> Array:
    """A line for each asked row: the root mean square over its columns, to each training row.

    A gap in the asked row is left out. One in a training row stands at the site's mean, and adds a variance of 1.
    """
    gaps = np.isnan(train.numbers)
    own_means = np.nansum(train.numbers, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    filled = np.where(gaps, own_means, train.numbers)

    squares = np.zeros((len(asked.numbers), len(filled)))
    seen = ~np.isnan(asked.numbers)
    for columns in np.unique(seen, axis=0) if seen.size else ():
        alike = (seen == columns).all(axis=1)
        squares[alike] = cdist(asked.numbers[alike][:, columns], filled[:, columns], "sqeuclidean")
        squares[alike] += gaps[:, columns].sum(axis=1)

    if texts := asked.texts.shape[1]:
        squares += UNEQUAL_TEXTS * texts * cdist(asked.texts, train.texts, "hamming")
    return np.asarray(np.sqrt(squares / np.maximum(seen.sum(axis=1, keepdims=True) + texts, 1)))


def nearest(apart: Array, count: int) -> Array:
    """The least so many of each line, or all that there are. The greatest of them comes last."""
    count = min(count, apart.shape[1])
    return np.partition(apart, count - 1)[:, :count]


def floor_of(train: Points) -> float:
    """The first decile of the distances from the site's rows to their nearest."""
    step = max(1, len(train.numbers) // FLOOR_ROWS)
    nearest_two = nearest(distances(train.take(slice(0, None, step)), train), 2)  # one is the row itself
    return max(NEAREST, float(np.quantile(nearest_two[:, -1], 0.1)))


def mean_distance(asked: Points, train: Points, floor: float) -> Array:
    """The d of `support`."""
    neighbours = nearest(distances(asked, train), NEIGHBOURS)
    return np.asarray(np.clip(neighbours, floor, FARTHEST).mean(axis=1))
