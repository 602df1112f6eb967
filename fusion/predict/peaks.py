"""The highest peak and the quantiles of a density that can only be queried, for many rows at once.

A coarse grid finds every peak. The most promising are zoomed in on, and all points seen make up the integral.
Only comparisons of log-densities are used, so the unit of y doesn't matter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.steps import Method

ZOOM = np.linspace(-1, 1, 9)  # each zoom is four times as fine as the last
NEGLIGIBLE = 12.0  # a log-density this far under the peak holds no mass that matters


class Effort(NamedTuple):
    grid: int
    peaks: tuple[int, ...]  # how many are followed in each zoom


THOROUGH = Effort(401, (8, 8, 3, 3, 2, 1, 1, 1))
ROUGH = Effort(129, (3, 3, 2, 2, 1, 1, 1, 1))


class Shape(NamedTuple):
    """A density on sorted points, a row for each row asked."""

    mode: Array
    y: Array
    mass: Array  # between neighbouring points; each row adds up to one

    def moments(self) -> tuple[Array, Array]:
        middles, widths = (self.y[:, 1:] + self.y[:, :-1]) / 2, np.diff(self.y)
        mean = (self.mass * middles).sum(axis=1)
        return mean, np.sqrt((self.mass * ((middles - mean[:, None]) ** 2 + widths**2 / 12)).sum(axis=1))

    def quantile(self, level: float) -> Array:
        below = np.cumsum(self.mass, axis=1)
        line, cell = np.arange(len(below)), np.argmax(below >= level, axis=1)
        past = (below[line, cell] - level) / self.mass[line, cell]
        return np.asarray(self.y[line, cell + 1] - past * np.diff(self.y)[line, cell])


def find_peak(
    log_density: Callable[[Array], Method[Array]],
    agree: Callable[[Array], Method[Array]],
    low: Array,
    high: Array,
    effort: Effort,
) -> Method[Shape]:
    """`log_density` must give finite values. `agree` makes a choice of points the same for all who take part."""
    seen: list[tuple[Array, Array]] = []

    def look(y: Array) -> Method[Array]:
        values = yield from log_density(y.reshape(len(y), -1))
        seen.append((y.reshape(len(y), -1), values))
        return values.reshape(y.shape)

    ends = yield from agree(np.stack([low, high], axis=1))
    y = np.linspace(ends[:, 0], ends[:, 1], effort.grid, axis=1)
    step = (y[:, 1] - y[:, 0])[:, None, None]
    values = yield from look(y)
    tops = _heights(values)
    for count in effort.peaks:
        centres = yield from agree(np.take_along_axis(y, np.argsort(-tops, axis=1)[:, :count], axis=1))
        windows = centres[:, :, None] + step * ZOOM
        values = yield from look(windows)
        best = values.argmax(axis=2)[:, :, None]
        y, step = np.take_along_axis(windows, best, axis=2)[:, :, 0], step / 4
        tops = np.take_along_axis(_heights(values), best, axis=2)[:, :, 0]

    every, values = (np.hstack(parts) for parts in zip(*seen, strict=True))
    for depth in (NEGLIGIBLE, NEGLIGIBLE / 3):  # even grids over the part that holds the mass, and over its core
        inside = values > values.max(axis=1, keepdims=True) - depth
        first, last = np.where(inside, every, np.inf).min(axis=1), np.where(inside, every, -np.inf).max(axis=1)
        margin = np.minimum((last - first) / 2, (ends[:, 1] - ends[:, 0]) / effort.grid)
        span = yield from agree(np.stack([first - margin, last + margin], axis=1))
        yield from look(np.linspace(span[:, 0], span[:, 1], effort.grid // 3, axis=1))
    every, values = (np.hstack(parts) for parts in zip(*seen, strict=True))
    order = np.argsort(every, axis=1)
    every, values = np.take_along_axis(every, order, axis=1), np.take_along_axis(values, order, axis=1)
    density = np.exp(values - values.max(axis=1, keepdims=True))
    mass = (density[:, 1:] + density[:, :-1]) * np.diff(every) + 1e-300
    return Shape(every[np.arange(len(every)), values.argmax(axis=1)], every, mass / mass.sum(axis=1, keepdims=True))


def _heights(values: Array) -> Array:
    """For each local maximum along the last axis, the top of the parabola through it; elsewhere -inf."""
    padded = np.concatenate([values[..., 1:2], values, values[..., -2:-1]], axis=-1)
    left, right = values - padded[..., :-2], values - padded[..., 2:]
    peak = (left >= 0) & (right >= 0)
    lift = (left - right) ** 2 / (8 * np.where(peak & (left + right > 0), left + right, np.inf))
    return np.where(peak, values + np.minimum(lift, np.minimum(left, right) + 50), -np.inf)
