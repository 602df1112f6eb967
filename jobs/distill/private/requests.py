"""What an asker may ask a site to release.

A site checks all of it on arrival, so that nothing in it can fail on some rows and not on others.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from peerfuse._types import Array, Frozen
from peerfuse.experts.privacy import LEAST_DELTA, MOST_DELTA
from peerfuse.fusion.budget.ledger import SHARES
from peerfuse.jobs.distill.forest.bins import Binner, Binning, Quantiles, Ranks
from peerfuse.jobs.distill.forest.trees import LAST_BIN, TREES_A_ROUND
from peerfuse.jobs.distill.objective import Objective

LEAST_EPSILON, MOST_EPSILON = 0.001, 1000.0
MOST_FEATURES, MOST_CLASSES = 3000, 100
LARGEST = 1e100  # number in a request
DEPTH = 4
LEAVES: int = 2**DEPTH

Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]


class Public(Frozen):
    """What is known of the table without looking at it: how to bin its columns, and its classes or target range."""

    binner: Binner
    classes: tuple[str, ...] = Field((), max_length=MOST_CLASSES)
    target_range: tuple[Number, Number] = (-1.0, 1.0)  # unless there are classes

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        features = self.binner.features
        if not 0 < len(features) <= MOST_FEATURES or not all(map(self._suits_its_column, features)):
            raise ValueError("the features don't suit the columns")
        if len(self.classes) == 1 or not self.objective.unit > 0:
            raise ValueError("the target has only one value")
        return self

    def _suits_its_column(self, feature: Binning) -> bool:
        if not 0 <= feature.column < len(self.binner.columns):
            return False
        column = self.binner.columns[feature.column]
        if isinstance(feature, Ranks):
            in_range = all(0 <= rank <= LAST_BIN for rank in feature.ranks)
            return column.is_category and len(feature.ranks) == len(column.levels) + 1 and in_range
        if isinstance(feature, Quantiles):
            rising = bool((np.diff([-math.inf, *feature.cuts]) > 0).all())
            in_range = 0 <= feature.middle <= feature.last_bin <= LAST_BIN
            return not column.is_category and feature.period is None and rising and in_range
        return not column.is_category

    @property
    def outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def objective(self) -> Objective:
        """A number is scaled so that its range is ±1."""
        start = (0.0,) * self.outputs
        if self.classes:
            return Objective(link="softmax" if self.outputs > 1 else "logit", start=start)
        low, high = self.target_range
        return Objective(link="identity", start=start, centre=(low + high) / 2, unit=(high - low) / 2)


class Round(Frozen):
    """The trees so far, and the splits of the next few. All nodes on one level of a tree have the same split."""

    splits: Array  # by tree and level: the feature and the threshold. The last `TREES_A_ROUND` trees are new
    leaves: Array  # by old tree and leaf: what it adds to each output
    start: tuple[Number, ...]  # the scores before the first tree
    clip: float = Field(ge=1 / LARGEST, le=LARGEST)  # a larger residual counts as one of this size

    def check(self, public: Public) -> None:
        trees = len(self.leaves) if self.leaves.ndim else 0
        shapes = self.splits.shape, self.leaves.shape, len(self.start)
        wanted = (trees + TREES_A_ROUND, DEPTH, 2), (trees, LEAVES, public.outputs), public.outputs
        if shapes != wanted or trees > SHARES * TREES_A_ROUND or self.splits.dtype != np.uint16:
            raise ValueError("the trees have the wrong shape")
        if self.splits[..., 0].max() >= len(public.binner.features) or not np.isfinite(self.leaves).all():
            raise ValueError("the trees don't suit the features")


class ReleaseOptions(Frozen):
    """One release of a run, which costs `shares` of the `SHARES` that its epsilon and delta pay for."""

    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    epsilon: float = Field(ge=LEAST_EPSILON, le=MOST_EPSILON)
    delta: float = Field(ge=LEAST_DELTA, le=MOST_DELTA)
    shares: int = Field(ge=1, le=SHARES)
    public: Public
    round: Round | None = None  # None asks for the histograms

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.round:
            self.round.check(self.public)
        return self
