"""How strange each label is, given the prediction. Quantiles of these scores set intervals and label sets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.steps import Method, compute, gather
from peerfuse.fusion.tasks import Numbers, Probabilities
from peerfuse.fusion.tasks.metrics import at_true_class
from peerfuse.jobs.calibrate.minimise import add_up_losses
from peerfuse.jobs.predict.calibration.file import ScoresBySize

MOST_RANGES, ROWS_IN_A_RANGE = 4, 80

# Scores that are pooled over sites are rounded up to one of these.
NUMBER_GRID = np.geomspace(1e-3, 1e6, 2000)  # in steps of 1%
CLASS_GRID = np.append(1 / (1 + np.exp(-np.linspace(-14, 14, 561))), 1.0)  # in steps of 5% of the odds


class ConformalScores(NamedTuple):
    """Each is sorted."""

    of_all: tuple[float, ...]
    by_class: dict[str, tuple[float, ...]] | None = None
    by_size: ScoresBySize | None = None


class _Sizes(Frozen):
    predictions: Array


def _exact_for_classes(said: Probabilities, y: Array, classes: tuple[str, ...]) -> ConformalScores:
    scores = 1 - at_true_class(said.proba, y)
    by_class = {name: _in_order(scores[y == place]) for place, name in enumerate(classes)}
    return ConformalScores(_in_order(scores), by_class)


def _pooled_for_classes(said: Probabilities, y: Array, classes: tuple[str, ...], gate: Gate) -> Method[ConformalScores]:
    own = yield from compute(
        lambda: [_class_histogram(1 - proba, y == place, gate.min_count) for place, proba in enumerate(said.proba.T)]
    )
    counts = yield from add_up_losses(np.array(own))
    counts = np.where(gate.few(np.rint(counts.sum(axis=1, keepdims=True))), 0, counts)  # a rare class gets no scores
    by_class = {name: _in_order(_spread_out(line, CLASS_GRID)) for name, line in zip(classes, counts, strict=True)}
    return ConformalScores(_in_order(np.concatenate(list(by_class.values()))), by_class)


def _exact_for_numbers(said: Numbers, y: Array, _: tuple[str, ...]) -> ConformalScores:
    predictions, scores = _in_stds(said, y)
    edges = _edges(predictions)
    return _of_ranges(edges, _parted(scores, predictions, edges))


def _pooled_for_numbers(said: Numbers, y: Array, _: tuple[str, ...], gate: Gate) -> Method[ConformalScores]:
    """The predictions are no secret: every member hears the totals that they come from."""
    predictions, scores = _in_stds(said, y)
    everyone = yield from gather(_Sizes, _Sizes(predictions=np.sort(predictions)))
    edges = _edges(np.concatenate([own.predictions for own in everyone.values()]))

    parts = [part[:0] if gate.few(len(part)) else part for part in _parted(scores, predictions, edges)]
    counts = yield from add_up_losses(np.array([_histogram(part, NUMBER_GRID) for part in parts]))
    return _of_ranges(edges, [_spread_out(line, NUMBER_GRID) for line in counts])


class Conformal(NamedTuple):
    """Each takes the predictions, the truth and the classes."""

    exact: Callable[..., ConformalScores]  # of one party's rows
    pooled: Callable[..., Method[ConformalScores]]  # of all members' rows, from one sum; it takes the gate too


CONFORMAL = {
    "regression": Conformal(_exact_for_numbers, _pooled_for_numbers),
    "classification": Conformal(_exact_for_classes, _pooled_for_classes),
}


def _in_stds(said: Numbers, y: Array) -> tuple[Array, Array]:
    """The predictions that have a spread, and their errors in units of it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.abs(said.mean - y) / said.std
    known = np.isfinite(scores)
    return said.mean[known], scores[known]


def _edges(predictions: Array) -> Array:
    ranges = min(MOST_RANGES, len(predictions) // ROWS_IN_A_RANGE)
    if ranges < 2:
        return np.empty(0)
    return np.unique(np.quantile(predictions, np.arange(1, ranges) / ranges))


def _parted(scores: Array, predictions: Array, edges: Array) -> list[Array]:
    place = np.searchsorted(edges, predictions, side="right")
    return [scores[place == each] for each in range(len(edges) + 1)]


def _of_ranges(edges: Array, parts: list[Array]) -> ConformalScores:
    by_size = ScoresBySize(edges=tuple(edges.tolist()), scores=tuple(map(_in_order, parts)))
    return ConformalScores(_in_order(np.concatenate(parts)), by_size=by_size if len(edges) else None)


def _class_histogram(scores: Array, is_of_class: Array, group_size: int) -> Array:
    """Every member can know each row's probabilities, so one row's score would give its label away.

    So rows with neighbouring scores form groups, and a group's count of the class is spread evenly over its rows.
    """
    groups = len(scores) // group_size
    if not groups:
        return np.zeros(len(CLASS_GRID))
    group = np.arange(len(scores)) * groups // len(scores)
    order = np.argsort(scores, kind="stable")
    rates = np.bincount(group, is_of_class[order]) / np.bincount(group)
    return _histogram(scores[order], CLASS_GRID, rates[group])


def _histogram(scores: Array, grid: Array, weights: Array | None = None) -> Array:
    cells = np.minimum(np.searchsorted(grid, scores), len(grid) - 1)
    return np.bincount(cells, weights, minlength=len(grid)).astype(float)


def _spread_out(counts: Array, grid: Array) -> Array:
    """A score for each row that the histogram counts. The k-th stands where the count passes k − ½."""
    running = np.cumsum(counts)
    ranks = np.arange(round(running[-1])) + 0.5
    return np.asarray(grid[np.minimum(np.searchsorted(running, ranks), len(grid) - 1)])


def _in_order(scores: Array) -> tuple[float, ...]:
    return tuple(np.sort(scores).tolist())
