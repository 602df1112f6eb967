"""Some rounds of boosting: their trees are grown side by side, with one sum for each level.

Rounds that go abreast choose their splits on the same residuals. Their leaves are then fitted in turn, with a sum each.

Each row's residuals are rounded to whole numbers before anything is added. So the totals are exact, every member
picks the same splits with no further message, and it doesn't matter which site holds which row.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from peerfuse._types import Array
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.distill.forest.settings import COARSEST, Pool, Settings
from peerfuse.jobs.distill.forest.trees import TREES_A_ROUND, Trees
from peerfuse.jobs.distill.objective import Objective

PAIRS_AT_ONCE = 1 << 14  # of a tree and a row
PERSON = COARSEST  # units, which one person's rows share


class _Candidates(NamedTuple):
    """A line of features and of thresholds for each of the nodes that a level tries to split."""

    nodes: Array
    features: Array
    thresholds: Array


class Growth:
    def __init__(self, bins: Array, terms: Array, pool: Pool, settings: Settings) -> None:
        """`terms` has, for each tree and own row, a one, its residuals and, if people count, its share of one."""
        self._bins, self._terms = bins, terms.reshape(-1, terms.shape[2])
        self._pool, self._recipe = pool, settings
        self.splits = [np.zeros((0, 3), np.intp)]  # those of each level, as `Trees` has them
        self.gains = np.zeros(len(pool.last_bins))  # by feature: the squared error that its splits took away

        most_nodes = TREES_A_ROUND * (1 + 2 * settings.levels * settings.width)
        self._count = TREES_A_ROUND
        self._is_leaf = np.arange(most_nodes) < TREES_A_ROUND
        self._totals = np.zeros((terms.shape[2], most_nodes))
        self._totals[0, :TREES_A_ROUND] = pool.rows
        # A node's box: for each feature, only thresholds from `_low` and under `_high` can split it.
        self._low, self._high = np.zeros((2, most_nodes, len(pool.last_bins)), np.uint8)
        self._high[:TREES_A_ROUND] = pool.last_bins

        # For each pair of a tree and an own row:
        self._node_of = np.repeat(np.arange(TREES_A_ROUND), len(bins))
        self._row_start = np.tile(np.arange(len(bins)) * bins.shape[1], TREES_A_ROUND)

    def learn_roots(self, totals: Array) -> None:
        """Those of all sites' terms, for each tree. The first split needs them."""
        self._totals[:, :TREES_A_ROUND] = totals.T

    def draw_candidates(self, draws: np.random.Generator) -> _Candidates:
        """For the largest leaves. One that finds no split stays a leaf, and draws again at the next level."""
        rows = self._totals[0, : self._count]
        nodes = np.flatnonzero(self._is_leaf[: self._count] & (rows >= 2 * self._recipe.least_rows))
        if len(nodes) > (most := TREES_A_ROUND * self._recipe.width):
            nodes = nodes[np.argsort(-rows[nodes], kind="stable")[:most]]

        first, second, along = draws.random((3, len(nodes), self._recipe.candidates))
        ends = np.cumsum(self._pool.chances)
        features = ends.searchsorted(first * ends[-1])
        low, high = self._box(nodes, features)
        if (spent := low >= high).any():
            features[spent] = ends.searchsorted(second[spent] * ends[-1])
            low, high = self._box(nodes, features)
        return _Candidates(nodes, features, low + (along * (high - low)).astype(np.intp))

    def sums_to_the_left(self, candidates: _Candidates) -> Array:
        """The terms of this site's rows that each candidate would send left."""
        nodes, each = candidates.features.shape
        pairs, lines = self._pairs_in(candidates.nodes)
        slots = np.arange(nodes * each, dtype=np.int32).reshape(nodes, each)

        sums = np.zeros((nodes * each, self._terms.shape[1]))
        for at in range(0, len(pairs), PAIRS_AT_ONCE):
            some, line = pairs[at : at + PAIRS_AT_ONCE], lines[at : at + PAIRS_AT_ONCE]
            cells = candidates.features.take(line, axis=0) + self._row_start.take(some)[:, None]
            goes_left = self._bins.take(cells) <= candidates.thresholds.take(line, axis=0)
            sums += group_sums(slots.take(line, axis=0), goes_left, self._terms.take(some, axis=0), len(sums))
        return sums.T.reshape(-1, nodes, each)

    def split(self, candidates: _Candidates, left: Array) -> None:
        """Each node takes its best candidate. `left` is the total of all sites' `sums_to_the_left`."""
        whole = self._totals[:, candidates.nodes, None]
        right = whole - left
        few_left, few_right = left[0] < self._recipe.least_rows, right[0] < self._recipe.least_rows
        if least := self._pool.least_people * PERSON:
            few_left, few_right = few_left | (left[-1] < least), few_right | (right[-1] < least)
        self._narrow(candidates, few_left, few_right)

        fitted = slice(-1 if least else None)
        gains = _explained(left[fitted]) + _explained(right[fitted]) - _explained(whole[fitted])
        gains[few_left | few_right] = 0
        lines = np.flatnonzero(gains.max(axis=1) > 0)
        best = gains[lines].argmax(axis=1)
        parents = candidates.nodes[lines]
        features, thresholds = candidates.features[lines, best], candidates.thresholds[lines, best]
        self.splits.append(np.column_stack([parents, features, thresholds]))
        self.gains += np.bincount(features, gains[lines, best], len(self.gains))

        lefts = self._count + 2 * np.arange(len(parents))
        for children, totals in ((lefts, left), (lefts + 1, right)):
            self._is_leaf[children] = True
            self._totals[:, children] = totals[:, lines, best]
            self._low[children], self._high[children] = self._low[parents], self._high[parents]
        self._high[lefts, features], self._low[lefts + 1, features] = thresholds, thresholds + 1
        self._is_leaf[parents] = False
        self._count += 2 * len(parents)

        pairs, line = self._pairs_in(parents)
        goes_right = self._bins.take(self._row_start.take(pairs) + features.take(line)) > thresholds.take(line)
        self._node_of[pairs] = lefts.take(line) + goes_right

    def leaves(self) -> tuple[Array, int]:
        """The leaf of each tree and own row, and how many leaves there are."""
        leaves_so_far = np.cumsum(self._is_leaf)
        return (leaves_so_far[self._node_of] - 1).reshape(TREES_A_ROUND, -1), int(leaves_so_far[-1])

    def _box(self, nodes: Array, features: Array) -> tuple[Array, Array]:
        cells = nodes[:, None] * self._low.shape[1] + features
        return self._low.take(cells).astype(np.intp), self._high.take(cells).astype(np.intp)

    def _narrow(self, candidates: _Candidates, few_left: Array, few_right: Array) -> None:
        """A threshold with too few rows on one side rules out all beyond it, here and in every node below."""
        cells = candidates.nodes[:, None] * self._low.shape[1] + candidates.features
        above = np.minimum(candidates.thresholds + 1, self._high.take(cells))
        np.maximum.at(self._low.ravel(), cells[few_left], above[few_left].astype(np.uint8))
        np.minimum.at(self._high.ravel(), cells[few_right], candidates.thresholds[few_right].astype(np.uint8))

    def _pairs_in(self, nodes: Array) -> tuple[Array, Array]:
        """The pairs of a tree and an own row that are in these nodes, and in which of them."""
        lines = np.full(self._count, -1)
        lines[nodes] = np.arange(len(nodes))
        line_of_pair = lines.take(self._node_of)
        pairs = np.flatnonzero(line_of_pair >= 0)
        return pairs, line_of_pair.take(pairs)


def group_sums(groups: Array, counted: Array, terms: Array, count: int) -> Array:
    """For each of `count` groups, its sum of terms. A line of `terms` is in its line of `groups`, where `counted`."""
    starts = np.arange(len(groups) + 1, dtype=groups.dtype) * groups.shape[1]
    members = csc_array((counted.ravel().astype(np.float64), groups.ravel(), starts), (count, len(groups)))
    return np.asarray(members @ terms)


def _explained(totals: Array) -> Array:
    """The squared error that a node's mean residuals take away."""
    return np.asarray(np.square(totals[1:], dtype=np.float64).sum(axis=0) / np.maximum(totals[0], 1))


SKETCH = 3  # with more classes, each tree is split on this many random mixtures of their residuals
EXPONENTS = np.arange(-40, 24)  # the powers of two that residuals and curvatures lie between
LONGEST_STEP = 4.0  # of a leaf, where scores are logarithms


class Binned(NamedTuple):
    """Some of one site's rows, and what the trees so far say about them."""

    bins: Array
    targets: Array
    scores: Array
    shares: Array  # of a PERSON


class Grown(NamedTuple):
    trees: Trees
    gains: Array  # for each feature, the squared error that its splits took away
    scores: Array  # what the trees add for each of this site's rows


def grow(
    me: Seat,
    own: Binned,
    objective: Objective,
    settings: Settings,
    last_bins: Array,
    chances: Array,
    draws: Sequence[np.random.Generator],
    counts_people: bool,
) -> Method[list[Grown]]:
    """A round for each of the `draws`, which must be in the same state at every member."""
    slopes = yield from compute(lambda: objective.slopes(own.scores, own.targets))
    rows, largest = yield from _largest(*slopes)
    pool = Pool(rows, last_bins, chances, me.gate.min_count if counts_people else 0)
    units = largest / pool.largest_term

    residuals = np.rint(slopes[0] / units[0])
    growths = yield from together(me, *(_split(me, own, residuals, pool, settings, each) for each in draws))

    grown: list[Grown] = []
    for growth in growths:
        if grown:
            own = own._replace(scores=own.scores + grown[-1].scores)
            slopes = yield from compute(partial(objective.slopes, own.scores, own.targets))
        grown.append((yield from _fit_leaves(growth, slopes, units, objective, pool, settings)))
    return grown


def _largest(residuals: Array, curvatures: Array) -> Method[tuple[int, Array]]:
    """How many rows all sites have; and for each array, the power of two that all their values lie under."""
    own = []
    for array in (residuals, curvatures):
        _, exponents = np.frexp(np.maximum(np.abs(array).max(axis=1), 2.0 ** EXPONENTS[0]))
        own.append(np.bincount(exponents - EXPONENTS[0], minlength=len(EXPONENTS)))
    totals = yield from add_up(np.array(own), COUNTS)
    return int(totals[0].sum()), np.array([2.0 ** int(EXPONENTS[np.flatnonzero(total)[-1]]) for total in totals])


def _split(
    me: Seat, own: Binned, residuals: Array, pool: Pool, settings: Settings, draws: np.random.Generator
) -> Method[Growth]:
    terms = yield from compute(lambda: _split_terms(residuals, pool, draws))
    if pool.least_people:
        terms = np.dstack([terms, np.tile(own.shares, (TREES_A_ROUND, 1))])
    growth = Growth(own.bins, terms, pool, settings)
    for level in range(settings.levels):
        candidates = growth.draw_candidates(draws)
        if not len(candidates.nodes):
            break
        to_the_left = add_up((yield from compute(partial(growth.sums_to_the_left, candidates))), pool.holds)
        if level:
            left = yield from to_the_left
        else:
            roots, left = yield from together(me, add_up(terms.sum(axis=1), pool.holds), to_the_left)
            growth.learn_roots(roots)
        yield from compute(partial(growth.split, candidates, left))
    return growth


def _fit_leaves(
    growth: Growth, slopes: tuple[Array, Array], units: Array, objective: Objective, pool: Pool, settings: Settings
) -> Method[Grown]:
    """A row whose slopes have outgrown the units since they were chosen counts for so much less."""
    leaf_of, leaves = growth.leaves()

    def own_sums() -> Array:
        terms = np.hstack([slopes[0] / units[0], slopes[1] / units[1]])
        terms /= np.maximum(np.abs(terms).max(axis=1, keepdims=True) / pool.largest_term, 1)
        return group_sums(leaf_of.T, np.ones(leaf_of.size), np.rint(terms), leaves)

    residuals, curvatures = np.hsplit((yield from add_up((yield from compute(own_sums)), pool.holds)), [-1])
    steps = residuals * units[0] / (curvatures * units[1] + settings.ridge)  # Newton's
    if objective.link != "identity":
        steps = np.clip(steps, -LONGEST_STEP, LONGEST_STEP)
    values = (steps * settings.rate / TREES_A_ROUND).astype(np.float16)

    splits = np.concatenate(growth.splits).astype(np.uint16)
    trees = Trees(splits=splits, sizes=np.array([len(splits)], np.int32), leaves=values)
    scores = yield from compute(lambda: values.astype(np.float64).take(leaf_of, axis=0).sum(axis=0))
    return Grown(trees, growth.gains * units[0] * units[0], scores)


def _split_terms(residuals: Array, pool: Pool, draws: np.random.Generator) -> Array:
    """For each tree and row: a one, and the residuals that the tree's splits are chosen on."""
    rows, outputs = residuals.shape
    terms = np.ones((TREES_A_ROUND, rows, 1 + min(outputs, SKETCH)))
    if outputs <= SKETCH:
        terms[:, :, 1:] = residuals
    else:
        halves = np.where(draws.random((TREES_A_ROUND, outputs, SKETCH)) < 0.5, -0.5, 0.5)
        terms[:, :, 1:] = np.clip(np.rint(residuals @ halves), -pool.largest_term, pool.largest_term)
    return terms
