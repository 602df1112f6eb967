"""One round of boosting: several trees are grown side by side, with one sum for each level and one for the leaves.

Each row's residuals are rounded to whole numbers before anything is added. So the totals are exact, every member
picks the same splits with no further message, and it doesn't matter which site holds which row.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.forest.objective import Objective
from peerfuse.fusion.forest.recipe import Pool, Recipe
from peerfuse.fusion.forest.splitting import Growth, group_sums
from peerfuse.fusion.forest.trees import TREES_A_ROUND, Trees
from peerfuse.fusion.runtime.steps import Method, add_up, compute

SKETCH = 3  # with more classes, each tree is split on this many random mixtures of their residuals
EXPONENTS = np.arange(-40, 24)  # the powers of two that residuals and curvatures lie between
LONGEST_STEP = 4.0  # of a leaf, where scores are logarithms


class Binned(NamedTuple):
    """Some of one site's rows, and what the trees so far say about them."""

    bins: Array
    targets: Array
    scores: Array


class Grown(NamedTuple):
    trees: Trees
    gains: Array  # for each feature, the squared error that its splits took away
    scores: Array  # what the trees add for each of this site's rows


def grow(own: Binned, objective: Objective, pool: Pool, recipe: Recipe, draws: np.random.Generator) -> Method[Grown]:
    """`draws` must be in the same state at every member."""
    residuals, curvatures = yield from compute(lambda: objective.slopes(own.scores, own.targets))
    residual_unit, curvature_unit = yield from _units(pool, residuals, curvatures)
    residuals, curvatures = np.rint(residuals / residual_unit), np.rint(curvatures / curvature_unit)

    terms = yield from compute(lambda: _split_terms(residuals, pool, draws))
    growth = Growth(own.bins, terms, (yield from add_up(terms.sum(axis=1), pool.holds)), pool, recipe)
    for _ in range(recipe.levels):
        candidates = growth.draw_candidates(draws)
        if not len(candidates.nodes):
            break
        left = yield from add_up((yield from compute(partial(growth.sums_to_the_left, candidates))), pool.holds)
        yield from compute(partial(growth.split, candidates, left))

    leaf_of, leaves = growth.leaves()
    slopes = np.hstack([residuals, curvatures])
    in_leaves = yield from compute(lambda: group_sums(leaf_of.T, np.ones(leaf_of.size), slopes, leaves))
    summed_residuals, summed_curvatures = np.hsplit((yield from add_up(in_leaves, pool.holds)), [-1])

    steps = summed_residuals * residual_unit / (summed_curvatures * curvature_unit + recipe.ridge)  # Newton's
    if objective.link != "identity":
        steps = np.clip(steps, -LONGEST_STEP, LONGEST_STEP)
    values = (steps * recipe.rate / TREES_A_ROUND).astype(np.float16)

    splits = np.concatenate(growth.splits).astype(np.uint16)
    trees = Trees(splits=splits, sizes=np.array([len(splits)], np.int32), leaves=values)
    scores = yield from compute(lambda: values.astype(np.float64).take(leaf_of, axis=0).sum(axis=0))
    return Grown(trees, growth.gains * residual_unit * residual_unit, scores)


def _units(pool: Pool, *arrays: Array) -> Method[list[float]]:
    """For each array, the finest unit in which all sites' values fit one sum. Rows are counted by their largest."""
    own = []
    for array in arrays:
        _, exponents = np.frexp(np.maximum(np.abs(array).max(axis=1), 2.0 ** EXPONENTS[0]))
        own.append(np.bincount(exponents - EXPONENTS[0], minlength=len(EXPONENTS)))
    totals = yield from add_up(np.array(own), pool.holds)
    return [2.0 ** int(EXPONENTS[np.flatnonzero(total)[-1]]) / pool.largest_term for total in totals]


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
