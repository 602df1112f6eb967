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
LARGEST_LIFT = 50.0  # beside a cliff, a parabola would promise a peak that isn't there

Ask = Callable[[Array], Method[Array]]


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
        middles = (self.y[:, 1:] + self.y[:, :-1]) / 2
        mean = (self.mass * middles).sum(axis=1)

        within_cells = np.diff(self.y) ** 2 / 12  # the variance of mass spread evenly
        variance = (self.mass * ((middles - mean[:, None]) ** 2 + within_cells)).sum(axis=1)
        return mean, np.sqrt(variance)

    def quantile(self, level: float) -> Array:
        below = np.cumsum(self.mass, axis=1)
        line = np.arange(len(below))
        cell = np.argmax(below >= level, axis=1)

        past = (below[line, cell] - level) / self.mass[line, cell]  # the share of the cell beyond the quantile
        return np.asarray(self.y[line, cell + 1] - past * np.diff(self.y)[line, cell])


class _Seen:
    """Every point that has been looked at, and its log-density. Both have a line for each row."""

    def __init__(self, log_density: Ask, rows: int) -> None:
        self._log_density = log_density
        self.y = np.empty((rows, 0))
        self.values = np.empty((rows, 0))

    def look(self, y: Array) -> Method[Array]:
        flat = y.reshape(len(y), -1)
        values = yield from self._log_density(flat)
        self.y = np.hstack([self.y, flat])
        self.values = np.hstack([self.values, values])
        return values.reshape(y.shape)

    def span_within(self, depth: float) -> tuple[Array, Array]:
        """The first and last point whose log-density is within `depth` of the highest."""
        inside = self.values > self.values.max(axis=1, keepdims=True) - depth
        return np.where(inside, self.y, np.inf).min(axis=1), np.where(inside, self.y, -np.inf).max(axis=1)

    def shape(self) -> Shape:
        """By the trapezium rule."""
        order = np.argsort(self.y, axis=1)
        y = np.take_along_axis(self.y, order, axis=1)
        values = np.take_along_axis(self.values, order, axis=1)

        density = np.exp(values - values.max(axis=1, keepdims=True))
        mass = (density[:, 1:] + density[:, :-1]) * np.diff(y) + 1e-300
        mode = y[np.arange(len(y)), values.argmax(axis=1)]
        return Shape(mode, y, mass / mass.sum(axis=1, keepdims=True))


def find_peak(log_density: Ask, agree: Ask, low: Array, high: Array, effort: Effort) -> Method[Shape]:
    """`log_density` must give finite values. `agree` makes a choice of points the same for all who take part."""
    seen = _Seen(log_density, len(low))
    low, high = (yield from agree(np.stack([low, high], axis=1))).T
    yield from _zoom_in(seen, agree, np.linspace(low, high, effort.grid, axis=1), effort.peaks)

    # For the integral, even grids over the part that holds the mass, and over its core.
    for depth in (NEGLIGIBLE, NEGLIGIBLE / 3):
        first, last = seen.span_within(depth)
        margin = np.minimum((last - first) / 2, (high - low) / effort.grid)
        start, end = (yield from agree(np.stack([first - margin, last + margin], axis=1))).T
        yield from seen.look(np.linspace(start, end, effort.grid // 3, axis=1))
    return seen.shape()


def _zoom_in(seen: _Seen, agree: Ask, grid: Array, peaks: tuple[int, ...]) -> Method[None]:
    candidates = grid
    heights = _heights((yield from seen.look(grid)))
    step = (grid[:, -1] - grid[:, 0])[:, None, None] / (grid.shape[1] - 1)

    for count in peaks:
        highest = np.argsort(-heights, axis=1)[:, :count]
        centres = yield from agree(np.take_along_axis(candidates, highest, axis=1))
        windows = centres[:, :, None] + step * ZOOM
        values = yield from seen.look(windows)

        best = values.argmax(axis=2, keepdims=True)
        candidates = np.take_along_axis(windows, best, axis=2)[:, :, 0]
        heights = np.take_along_axis(_heights(values), best, axis=2)[:, :, 0]
        step = step / 4


def _heights(values: Array) -> Array:
    """For each local maximum along the last axis, the top of the parabola through it; elsewhere -inf."""
    mirrored = np.concatenate([values[..., 1:2], values, values[..., -2:-1]], axis=-1)
    left_drop = values - mirrored[..., :-2]
    right_drop = values - mirrored[..., 2:]
    is_peak = (left_drop >= 0) & (right_drop >= 0)

    bend = np.where(is_peak & (left_drop + right_drop > 0), left_drop + right_drop, np.inf)
    lift = (left_drop - right_drop) ** 2 / (8 * bend)
    lift = np.minimum(lift, np.minimum(left_drop, right_drop) + LARGEST_LIFT)
    return np.where(is_peak, values + lift, -np.inf)
