"""A forest as it predicts, by itself or blended with a kernel and a penalised model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.fusion.runtime.model_file import Details, Stored
from peerfuse.fusion.tasks import Numbers, Predictions, Probabilities
from peerfuse.jobs.distill.forest.bins import Binner
from peerfuse.jobs.distill.forest.settings import Settings
from peerfuse.jobs.distill.forest.trees import Scorer, Trees
from peerfuse.jobs.distill.kernel.model import KernelModel, Standardiser, limited
from peerfuse.jobs.distill.objective import Objective
from peerfuse.jobs.distill.penalised.model import Penalised, PenalisedForm
from peerfuse.jobs.distill.verdict import Provenance
from peerfuse.tables.column import Column
from peerfuse.tables.rows import Rows


class Form(Frozen):
    """All of a blend but its arrays."""

    binner: Binner
    objective: Objective
    kernel_share: float = 0.0
    penalised_share: float = 0.0
    sharpness: float = 1.0  # the factor on the blended logits of classes
    spread_features: tuple[int, ...] = ()  # those that the spread follows


class BlendForm(Details):
    surrogate: Literal["forest", "auto"]
    form: Form


class Parts(NamedTuple):
    """What each part says about some rows: logits, or one column in the target's unit."""

    bins: Array
    forest: Array
    kernel: Array
    penalised: Array


@dataclass(frozen=True)
class Blend:
    form: Form
    trees: Trees
    kernel: KernelModel | None = None
    spread: Array | None = None  # for regression: the weights of the log-variance
    penalised: Penalised | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        texts = self.penalised.form.vectoriser.columns if self.penalised and self.form.penalised_share else ()
        return tuple(dict.fromkeys([*(column.name for column in self.form.binner.columns), *texts]))

    def __call__(self, rows: Rows) -> Predictions:
        parts = self.parts(rows)
        out = self.mixed(parts)
        out[self.form.binner.mistakes(rows)] = np.nan
        if self.form.objective.classifies:
            return Probabilities(softmax(out, axis=1))

        mean = out[:, 0]
        if self.spread is None:  # it is still being fitted
            return Numbers(mean, np.full(len(mean), np.nan))
        log_variance = limited(self.spread_terms(parts.bins, mean) @ self.spread, self.spread)
        return Numbers(mean, np.exp(log_variance / 2) * self.form.objective.spread_unit(mean))

    def parts(self, rows: Rows) -> Parts:
        objective, bins = self.form.objective, self.form.binner(rows)
        forest = objective.outputs(self._scorer(bins) + objective.start)
        kernel = self.kernel.outputs(_only_levels(rows, self.form.binner.columns)) if self.kernel else forest
        return Parts(bins, forest, kernel, self.penalised.outputs(rows) if self.penalised else forest)

    def mixed(self, parts: Parts) -> Array:
        kernel, penalised = self.form.kernel_share, self.form.penalised_share
        out = (1 - kernel - penalised) * parts.forest + kernel * parts.kernel + penalised * parts.penalised
        out *= self.form.sharpness
        return np.maximum(out, 0) if self.form.objective.link == "log" else out

    def spread_terms(self, bins: Array, mean: Array) -> Array:
        """What the log-variance is linear in: the prediction, where the row lies in some features, and the squares."""
        objective, features = self.form.objective, list(self.form.spread_features)
        predicted = np.clip((mean - objective.centre) / objective.unit, -3, 3)
        places = 4 * (bins[:, features] / self.form.binner.last_bins[features]) - 2
        terms = np.column_stack([predicted, places])
        return np.column_stack([np.ones(len(mean)), terms, terms**2 - 1])

    def arrays(self) -> dict[str, Array]:
        arrays = dict(self.trees) | (self.kernel.mean_arrays() if self.kernel else {})
        arrays |= self.penalised.arrays() if self.penalised else {}
        return arrays if self.spread is None else arrays | {"spread": self.spread}

    @classmethod
    def of(cls, stored: Stored) -> Self:
        form, arrays = stored.details(BlendForm).form, stored.arrays
        trees = Trees(**{name: arrays[name] for name in Trees.model_fields})
        if (trees.splits[:, 1] >= len(form.binner.features)).any():
            raise ValueError("a split is on a feature that the forest doesn't have")
        kernel = KernelModel.of_blend(stored) if form.kernel_share else None
        penalised = Penalised.of(stored) if form.penalised_share else None
        return cls(form, trees, kernel, None if form.objective.classifies else arrays["spread"], penalised)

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


class Growing(Frozen):
    """An entry in a forest's history: some rounds that the same sites grew."""

    last_round: int
    took_part: list[str]
    missing: dict[str, str]


class ForestDetails(Provenance, BlendForm):
    encoder: Standardiser | None  # of the kernel, if there is one
    y: tuple[float, float]
    trees: int
    link: str
    kernel_share: float
    penalised: PenalisedForm | None = None  # if it has a share
    recipe: Settings | None  # a private forest has none
    importances: dict[str, float]  # each column's share of the squared error that the splits took away
    history: list[Growing]


def summary(stored: Stored, coverage: float) -> pd.DataFrame:
    table = pd.DataFrame({"importance": stored.details(ForestDetails).importances}).rename_axis("column")
    return table.sort_values("importance", ascending=False, kind="stable")


def headline(stored: Stored) -> str:
    details = stored.details(ForestDetails)
    shares = {"a kernel": details.form.kernel_share, "a penalised model": details.form.penalised_share}
    others = " and ".join(f"{share:.0%} of {name}" for name, share in shares.items() if share)
    blended = f", blended with {others}" if others else ""
    return f"A forest of {details.trees:,} trees{blended}. The columns that mattered most:"
