"""A round's trees while they grow. All of this is the same at every member, but for where its own rows are."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from peerfuse._types import Array
from peerfuse.fusion.forest.recipe import Pool, Recipe
from peerfuse.fusion.forest.trees import TREES_A_ROUND

PAIRS_AT_ONCE = 1 << 14  # of a tree and a row


class _Candidates(NamedTuple):
    """A line of features and of thresholds for each of the nodes that a level tries to split."""

    nodes: Array
    features: Array
    thresholds: Array


class Growth:
    def __init__(self, bins: Array, terms: Array, totals: Array, pool: Pool, recipe: Recipe) -> None:
        """`terms` has, for each tree and own row, a one and then its residuals. `totals` are those of all sites."""
        self._bins, self._terms = bins, terms.reshape(-1, terms.shape[2])
        self._pool, self._recipe = pool, recipe
        self.splits = [np.zeros((0, 3), np.intp)]  # those of each level, as `Trees` has them
        self.gains = np.zeros(len(pool.last_bins))  # by feature: the squared error that its splits took away

        most_nodes = TREES_A_ROUND * (1 + 2 * recipe.levels * recipe.width)
        self._count = TREES_A_ROUND
        self._is_leaf = np.arange(most_nodes) < TREES_A_ROUND
        self._totals = np.zeros((terms.shape[2], most_nodes))
        self._totals[:, :TREES_A_ROUND] = totals.T
        # A node's box: for each feature, only thresholds from `_low` and under `_high` can split it.
        self._low, self._high = np.zeros((2, most_nodes, len(pool.last_bins)), np.uint8)
        self._high[:TREES_A_ROUND] = pool.last_bins

        # For each pair of a tree and an own row:
        self._node_of = np.repeat(np.arange(TREES_A_ROUND), len(bins))
        self._row_start = np.tile(np.arange(len(bins)) * bins.shape[1], TREES_A_ROUND)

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
        self._narrow(candidates, few_left, few_right)

        gains = _explained(left) + _explained(right) - _explained(whole)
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
