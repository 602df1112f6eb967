"""Growing a forest from noisy totals alone, after Maddock et al. (CCS 2022).

No split is chosen by looking at rows. Each is drawn at random, more often where the histograms show rows, and in the
columns whose splits have told most so far. A release then gives the leaves of a round's trees.
"""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.budget.ledger import SHARES
from peerfuse.jobs.distill.forest.bins import Gaps, Quantiles
from peerfuse.jobs.distill.forest.model import Blend, Form
from peerfuse.jobs.distill.forest.trees import TREES_A_ROUND, Trees
from peerfuse.jobs.distill.private.job import Release
from peerfuse.jobs.distill.private.requests import DEPTH, LEAVES, Public, Round
from peerfuse.jobs.distill.private.tallies import BINS_A_CELL, CELLS, SIZES_WEIGHT, WEIGHTS

HISTOGRAM_SHARES = 4
ROUNDS = SHARES - HISTOGRAM_SHARES
RIDGE = 5.0  # on a leaf's curvature, in standard deviations of the noise
EVEN_CHANCE = 0.5  # that a split's column is drawn with no regard to the gains
GAP_CHANCE = 1 / 16  # that a split on a number asks whether it is missing
ROUNDS_FOR_THE_SPREAD = 10


class Booster:
    """Made from the release of the histograms. Then `next_round` and `learn` take turns."""

    def __init__(self, public: Public, histograms: Release, seed: int) -> None:
        self._public, self._draws = public, np.random.default_rng(seed)
        self._splits = np.zeros((0, DEPTH, 2), np.uint16)
        self._leaves = np.zeros((0, LEAVES, public.outputs), np.float32)
        self._gains, self._tries = np.zeros((2, len(public.binner.columns)))
        self._variances: list[float] = []  # of the residuals, by round

        of_target, *of_numbers = each = [counts for total in histograms.totals for counts in total[..., 0]]
        self.rows = max(float(np.mean([counts.sum() for counts in each])), 1.0)
        self._start, self._clip = _beginning(public, of_target, histograms.noise)
        self._thresholds = _threshold_chances(public, of_numbers, histograms.noise)

        features = public.binner.features
        self._columns = np.array([feature.column for feature in features])
        weights = np.array([GAP_CHANCE if isinstance(feature, Gaps) else 1 - GAP_CHANCE for feature in features])
        self._within_column = weights / np.bincount(self._columns, weights)[self._columns]

    @property
    def rounds(self) -> int:
        return len(self._leaves) // TREES_A_ROUND

    @property
    def importances(self) -> Array:
        """Each column's share of the gain that its splits showed, beyond what noise would."""
        return _shares(np.maximum(self._gains, 0))

    def next_round(self) -> Round:
        promise = _shares(np.sqrt(np.maximum(self._gains / (self._tries + 2), 0)))
        by_column = EVEN_CHANCE / len(promise) + (1 - EVEN_CHANCE) * promise
        chances = _shares(by_column[self._columns] * self._within_column)

        features = self._draws.choice(len(chances), TREES_A_ROUND * DEPTH, p=chances)
        thresholds = [self._draws.choice(len(self._thresholds[each]), p=self._thresholds[each]) for each in features]
        new = np.column_stack([features, thresholds]).astype(np.uint16).reshape(TREES_A_ROUND, DEPTH, 2)
        splits = np.concatenate([self._splits, new])
        return Round(splits=splits, leaves=self._leaves, start=self._start, clip=self._clip)

    def learn(self, round_: Round, release: Release) -> None:
        """The round adds the mean of its trees' Newton steps."""
        in_leaves, noise = release.totals[0], release.noise
        on_residuals, on_curvature = WEIGHTS[self._public.objective.link]
        residuals = in_leaves[..., :-1] * round_.clip / on_residuals
        curvature = (np.maximum(in_leaves[..., -1:], 0) + RIDGE * noise) / on_curvature

        self._splits = round_.splits
        self._leaves = np.concatenate([self._leaves, residuals / curvature / TREES_A_ROUND], dtype=np.float32)
        for splits, totals in zip(round_.splits[-TREES_A_ROUND:], in_leaves, strict=True):
            np.add.at(self._gains, self._columns[splits[:, 0]], _gains(totals / noise))
            np.add.at(self._tries, self._columns[splits[:, 0]], 1)
        if not self._public.classes:
            mean_square, clipped = release.totals[1].ravel() / SIZES_WEIGHT / self.rows
            self._follow_residuals(mean_square, clipped, noise / SIZES_WEIGHT / self.rows)

    def model(self) -> Blend:
        objective = self._public.objective.model_copy(update={"start": self._start})
        form, trees = Form(binner=self._public.binner, objective=objective), _as_trees(self._splits, self._leaves)
        if objective.classifies:
            return Blend(form, trees)
        variance = np.clip(np.mean(self._variances[-ROUNDS_FOR_THE_SPREAD:]), (self._clip / 10) ** 2, 1)
        return Blend(form, trees, spread=np.array([np.log(variance), 0, 0]))

    def _follow_residuals(self, mean_square: float, clipped: float, noise: float) -> None:
        """Move the clip so that as few rows are clipped as the noise lets one count. All three are shares of rows."""
        wanted = np.clip(2 * noise, 0.01, 0.25)
        self._variances.append(mean_square * (self._clip / (1 - wanted)) ** 2)  # about what clipping took off
        step = 0.3 * np.clip((clipped - wanted) / (wanted + 3 * noise), -1, 1)
        self._clip = min(self._clip * float(np.exp(step)), 2.0)


def _beginning(public: Public, counts: Array, noise: float) -> tuple[tuple[float, ...], float]:
    """The first scores and the first clip, from the target's histogram."""
    if public.classes:
        logits = np.log(np.maximum(counts, noise))
        return tuple(logits - logits.mean() if public.outputs > 1 else np.diff(logits)), 1.0

    middles = (2 * np.arange(CELLS) + 1) / CELLS - 1
    weights = np.where(counts > 2 * noise, counts, 0) + noise / CELLS
    mean = np.average(middles, weights=weights)
    spread = np.sqrt(np.average((middles - mean) ** 2, weights=weights) + (1 / CELLS) ** 2)
    return (float(mean),), min(2 * float(spread), 2.0)


def _threshold_chances(public: Public, histograms: list[Array], noise: float) -> list[Array]:
    """For each feature. A number's go by the root of the rows nearby, so that thin tails are split too."""
    chances, unused = [], iter(histograms)
    for feature in public.binner.features:
        if isinstance(feature, Quantiles):
            by_cell = np.sqrt(np.maximum(next(unused) - 2 * noise, 0)) + np.sqrt(noise) / 4
            chances.append(_shares(np.repeat(by_cell, BINS_A_CELL)[: feature.last_bin]))
        else:  # the middle of a random order parts the categories most evenly
            thresholds = np.arange(feature.last_bin)
            chances.append(_shares(np.minimum(thresholds + 1, feature.last_bin - thresholds) ** 2))
    return chances


def _gains(totals: Array) -> Array:
    """For each level of a tree: how much the residuals of its two sides differ, less what noise alone would give.

    The totals are in standard deviations of the noise.
    """
    by_turns = totals.reshape((2,) * DEPTH + (-1,))
    gains = []
    for level in range(DEPTH):
        left, right = np.moveaxis(by_turns, level, 0).reshape(2, LEAVES // 2, -1).sum(axis=1)
        sizes = np.maximum([left[-1], right[-1]], 0) + 1
        contrast = left[:-1] * sizes[1] - right[:-1] * sizes[0]
        gains.append((contrast**2 / (LEAVES // 2 * sizes @ sizes) - 1).sum())
    return np.array(gains)


def _as_trees(splits: Array, leaves: Array) -> Trees:
    """In a round's numbering, the nodes of one level are next to each other, a tree at a time."""
    rounds, inner_nodes = len(leaves) // TREES_A_ROUND, TREES_A_ROUND * (LEAVES - 1)
    by_round = splits.reshape(rounds, TREES_A_ROUND, DEPTH, 2)
    of_nodes = np.concatenate([np.repeat(by_round[:, :, level], 2**level, axis=1) for level in range(DEPTH)], axis=1)
    return Trees(
        splits=np.column_stack([np.tile(np.arange(inner_nodes), rounds), of_nodes.reshape(-1, 2)]).astype(np.uint16),
        sizes=np.full(rounds, inner_nodes, np.int32),
        leaves=leaves.reshape(-1, leaves.shape[-1]),
    )


def _shares(weights: Array) -> Array:
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
