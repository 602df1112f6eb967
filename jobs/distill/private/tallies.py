"""What a release adds up, and how far one row can move it.

A tally puts each row in one of its cells, where the row adds a short vector of whole numbers. `Tally.terms` cuts each
vector down to the tally's `length`, whatever the request says, and that alone is what bounds a row's effect.
It then weights the rows, so that all of one person's together have no more effect than that.
"""

import math
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.jobs.distill.forest.bins import Quantiles
from peerfuse.jobs.distill.forest.trees import LAST_BIN, TREES_A_ROUND
from peerfuse.jobs.distill.private.requests import LEAVES, Public, Round
from peerfuse.jobs.distill.private.rows import Examples

UNITS = 1 << 12  # that make 1
CELLS = 32  # of a histogram
BINS_A_CELL = (LAST_BIN + 1) // CELLS
# By link, the weights on a row's residuals and on its curvature, at which the two about fill a length of 1.
WEIGHTS = {"identity": (0.9, 0.45), "logit": (1.0, 2.5), "softmax": (1.0, 1.0)}
SIZES_WEIGHT = 0.5


class Tally(NamedTuple):
    cells: int
    places: Array  # each row's cell, in a line for each way of placing the rows
    vectors: Array  # a line for each row
    weights: Array  # of the rows; one person's add up to 1
    length: float = 1.0

    def terms(self) -> Array:
        """By way of placing, cell and entry of the vector; in `UNITS`."""
        vectors = np.clip(np.nan_to_num(self.vectors), -UNITS, UNITS)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True) * (1 + 1e-9)
        cut = vectors * UNITS / np.maximum(1, lengths / self.length)
        whole = np.trunc(cut * self.weights[:, None])  # towards zero, so never longer
        sums = [[np.bincount(places, entry, self.cells) for entry in whole.T] for places in self.places]
        return np.array(sums, np.int64).transpose(0, 2, 1)


def sensitivity(tallies: list[Tally]) -> float:
    """The furthest that adding or removing a person moves all their terms, in Euclidean length."""
    return UNITS * math.sqrt(sum(len(tally.places) * tally.length**2 for tally in tallies))


def histograms(public: Public, examples: Examples) -> list[Tally]:
    """Of the target, and then of each column of numbers."""
    ones = np.ones((len(examples.targets), 1))
    places = examples.targets if public.classes else np.clip((examples.targets + 1) * CELLS // 2, 0, CELLS - 1)
    tallies = [Tally(len(public.classes) or CELLS, places.astype(np.intp)[None], ones, examples.weights)]

    if numbers := [place for place, feature in enumerate(public.binner.features) if isinstance(feature, Quantiles)]:
        tallies.append(Tally(CELLS, examples.bins[numbers] // BINS_A_CELL, ones, examples.weights))
    return tallies


def slopes(public: Public, examples: Examples, round_: Round, scores: Array) -> list[Tally]:
    """The residuals and the curvature in each leaf of the new trees.

    For a number, also how large the residuals are: their clipped squares, and how many were clipped.
    """
    objective, targets = public.objective, examples.targets[:, None]
    if public.classes:
        targets = objective.targets(np.eye(len(public.classes))[examples.targets.astype(np.intp)])
    residuals, curvature = objective.slopes(scores + round_.start, targets)
    residuals = residuals / round_.clip

    on_residuals, on_curvature = WEIGHTS[objective.link]
    places = np.array([leaf_places(examples.bins, splits) for splits in round_.splits[-TREES_A_ROUND:]])
    vectors = np.hstack([residuals * on_residuals, curvature * on_curvature])
    in_leaves = Tally(LEAVES, places, vectors, examples.weights)
    if public.classes:
        return [in_leaves]

    sizes = np.hstack([np.minimum(np.abs(residuals), 1) ** 2, np.abs(residuals) > 1])
    together = np.zeros((1, len(sizes)), np.intp)
    return [in_leaves, Tally(1, together, sizes * SIZES_WEIGHT, examples.weights, math.sqrt(2) * SIZES_WEIGHT)]


def leaf_places(bins: Array, splits: Array) -> Array:
    """Each row's leaf in one tree. Its binary digits are the row's turns, from the root down."""
    places = np.zeros(bins.shape[1], np.uint8)
    for feature, threshold in splits:
        places = 2 * places + (bins[feature] > threshold)
    return places
