"""A forest as it predicts, by itself or blended with a kernel surrogate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.distill.surrogate import Surrogate, limited
from peerfuse.fusion.forest.bins import Binner
from peerfuse.fusion.forest.objective import Objective
from peerfuse.fusion.forest.trees import Scorer, Trees
from peerfuse.fusion.formats.model_file import Details, Stored
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.tables.column import Column
from peerfuse.tables.rows import Rows

SMALLEST_COUNT = 1e-3  # that a spread allows for, as a share of the mean count


class Form(Frozen):
    """All of a blend but its arrays."""

    binner: Binner
    objective: Objective
    kernel_share: float = 0.0
    sharpness: float = 1.0  # the factor on the blended logits of classes
    spread_features: tuple[int, ...] = ()  # those that the spread follows


class BlendForm(Details):
    surrogate: Literal["forest", "auto"]
    form: Form


class Parts(NamedTuple):
    """What the forest and the kernel say about some rows: logits, or one column in the target's unit."""

    bins: Array
    forest: Array
    kernel: Array


@dataclass(frozen=True)
class Blend:
    form: Form
    trees: Trees
    kernel: Surrogate | None = None
    spread: Array | None = None  # for regression: the weights of the log-variance

    def __call__(self, rows: Rows) -> Predictions:
        parts = self.parts(rows)
        out = self.mixed(parts)
        out[self.form.binner.mistakes(rows)] = np.nan
        if self.spread is None:
            return Probabilities(softmax(out, axis=1))

        mean = out[:, 0]
        log_variance = limited(self.spread_terms(parts.bins, mean) @ self.spread, self.spread)
        return Numbers(mean, np.exp(log_variance / 2) * self.spread_unit(mean))

    def parts(self, rows: Rows) -> Parts:
        objective, bins = self.form.objective, self.form.binner(rows)
        forest = objective.outputs(self._scorer(bins) + objective.start)
        if self.kernel is None:
            return Parts(bins, forest, forest)
        return Parts(bins, forest, self.kernel.outputs(_only_levels(rows, self.form.binner.columns)))

    def mixed(self, parts: Parts) -> Array:
        share = self.form.kernel_share
        out = self.form.sharpness * ((1 - share) * parts.forest + share * parts.kernel)
        return np.maximum(out, 0) if self.form.objective.link == "log" else out

    def spread_unit(self, mean: Array) -> Array:
        """The variance of a count goes with its mean."""
        unit = self.form.objective.unit
        if self.form.objective.link == "log":
            return np.asarray(unit * np.sqrt(mean / unit + SMALLEST_COUNT))
        return np.full(len(mean), unit)

    def spread_terms(self, bins: Array, mean: Array) -> Array:
        """What the log-variance is linear in: the prediction, where the row lies in some features, and the squares."""
        objective, features = self.form.objective, list(self.form.spread_features)
        predicted = np.clip((mean - objective.centre) / objective.unit, -3, 3)
        places = 4 * (bins[:, features] / self.form.binner.last_bins[features]) - 2
        terms = np.column_stack([predicted, places])
        return np.column_stack([np.ones(len(mean)), terms, terms**2 - 1])

    def arrays(self) -> dict[str, Array]:
        arrays = dict(self.trees) | (self.kernel.mean_arrays() if self.kernel else {})
        return arrays if self.spread is None else arrays | {"spread": self.spread}

    @classmethod
    def of(cls, stored: Stored) -> Self:
        form, arrays = stored.details(BlendForm).form, stored.arrays
        trees = Trees(**{name: arrays[name] for name in Trees.model_fields})
        if (trees.splits[:, 1] >= len(form.binner.features)).any():
            raise ValueError("a split is on a feature that the forest doesn't have")
        kernel = Surrogate.of_blend(stored) if form.kernel_share else None
        return cls(form, trees, kernel, None if form.objective.classifies else arrays["spread"])

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.trees)


def _only_levels(rows: Rows, columns: tuple[InputColumn, ...]) -> Rows:
    """With a gap for any word that is no level, so that the kernel and the forest agree on what is unknown."""
    if all(column.kind != "words" for column in columns):
        return rows
    read = {}
    for column in columns:
        if column.kind == "words":
            places = column.places(rows)
            read[column.name] = Column(np.where(places < 0, np.nan, places), list(column.levels))
        else:
            read[column.name] = rows.column(column.name)
    return Rows.of_columns(read)
