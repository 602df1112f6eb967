"""The mean and standard deviation of each column, and of the target, over all sites' training rows together."""

from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS_IN_ANY_UNIT

LARGEST_VALUE = 1e140  # so that its square can be summed
CONSTANT = 1e-12  # a column whose spread is under this share of its mean has only rounding errors


class Scales(NamedTuple):
    centres: tuple[float, ...]
    scales: tuple[float, ...]  # 0 marks text
    target_centre: float
    target_scale: float | None


def pooled_scales(train: Labelled | None, columns: tuple[str, ...], texts: set[str]) -> Method[Scales]:
    """In two passes, because a sum of squares about zero loses the spread of a column such as a timestamp."""
    data = yield from compute(lambda: _numbers(train, columns, texts))
    present = ~np.isnan(data)
    count, total = yield from add_up(np.stack([present.sum(axis=0), np.nansum(data, axis=0)]), REALS_IN_ANY_UNIT)
    centres = total / np.maximum(count, 1)

    squares = yield from add_up(np.nansum((data - centres) ** 2, axis=0), REALS_IN_ANY_UNIT)
    scales = np.sqrt(squares / np.maximum(count, 1))
    scales = np.where(scales > CONSTANT * np.abs(centres), scales, np.maximum(np.abs(centres), 1))
    scales[:-1][[name in texts for name in columns]] = 0
    return Scales(tuple(centres[:-1]), tuple(scales[:-1]), centres[-1], scales[-1] if count[-1] > 1 else None)


def _numbers(train: Labelled | None, columns: tuple[str, ...], texts: set[str]) -> Array:
    """The rows in those columns and then the target, with NaN for all that is not a number."""
    if train is None:
        return np.empty((0, len(columns) + 1))
    data = np.full((len(train.rows), len(columns) + 1), np.nan)
    for index, name in enumerate(columns):
        if name not in texts:
            data[:, index] = train.rows.numbers(name)
    if train.y is not None and train.y.dtype.kind == "f":
        data[:, -1] = train.y
    return np.where(np.abs(data) < LARGEST_VALUE, data, np.nan)
