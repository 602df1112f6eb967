"""A generalised linear model: its terms, how it predicts, and its table of estimates."""

import itertools
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from peerfuse._types import Array, Frozen
from peerfuse.fusion.likelihood.families import GlmFamily, expected, slices
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.fusion.runtime.model_file import Details, Stored
from peerfuse.fusion.tasks import Numbers, Predictions, Probabilities
from peerfuse.jobs.distill.verdict import Provenance
from peerfuse.tables.counts import RowCount
from peerfuse.tables.rows import Rows

RATIOS = {"binomial": "odds_ratio", "poisson": "rate_ratio"}


class Design(Frozen):
    """The intercept, each number, and each category but a column's first. Site effects follow these."""

    columns: tuple[InputColumn, ...]

    @property
    def terms(self) -> list[str]:
        terms = ["intercept"]
        for column in self.columns:
            terms += [f"{column.name}={level}" for level in column.levels[1:]] if column.is_category else [column.name]
        return terms

    @property
    def references(self) -> dict[str, str]:
        """For each column of categories, the level that the others are compared with."""
        return {column.name: column.levels[0] for column in self.columns if column.levels}

    def __call__(self, rows: Rows) -> Array:
        """A row with a gap, or with a category that is no level, holds NaN."""
        parts = [np.ones((len(rows), 1))]
        for column in self.columns:
            if column.is_category:
                places = column.places(rows)
                parts[0][places < 0] = np.nan
                parts.append(places[:, None] == np.arange(1, len(column.levels)))
            else:
                numbers = rows.numbers(column.name)
                parts.append(np.where(np.isfinite(numbers), numbers, np.nan)[:, None])
        return np.hstack(parts)


@dataclass(frozen=True)
class Terms:
    """One site's rows as a matrix that is made a slice at a time, since many categories would fill its memory."""

    design: Design
    rows: Rows | None
    site_flags: tuple[bool, ...]
    centres: Array | float = 0.0
    factors: Array | float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows or ()), len(self.design.terms) + len(self.site_flags)

    @property
    def are_numbers(self) -> Array:
        """The other terms are flags."""
        each = [[False] * len(column.levels[1:]) if column.is_category else [True] for column in self.design.columns]
        return np.array([False, *itertools.chain(*each), *[False] * len(self.site_flags)])

    def __getitem__(self, some: slice, /) -> Array:
        """Standardised, but for the intercept."""
        assert self.rows is not None
        x = self.design(self.rows.take(some))
        z = (np.hstack([x, np.tile(self.site_flags, (len(x), 1))]) - self.centres) * self.factors
        z[:, 0] = 1
        return np.asarray(z)

    def times(self, weights: Array) -> Array:
        return np.concatenate([np.empty(0), *(self[some] @ weights for some in slices(self))])


class GlmForm(Details):
    surrogate: Literal["glm"] = "glm"
    family: GlmFamily
    design: Design
    rows: int  # that it was fitted to
    site_rows: dict[str, int]  # with site effects: each site's. The first is the one that the others are compared to
    dispersion: float  # the variance of a Gaussian's residuals; 1 for the others
    event: str | None = None  # the class whose odds, or rate, the estimates are of
    event_is_first: bool = False  # among the two classes, so that a score is the log-odds against the second

    @property
    def terms(self) -> list[str]:
        return self.design.terms + [f"site={name}" for name in list(self.site_rows)[1:]]

    @property
    def references(self) -> dict[str, str]:
        return self.design.references | ({"site": next(iter(self.site_rows))} if self.site_rows else {})


@dataclass(frozen=True)
class Glm:
    form: GlmForm
    estimates: Array
    std_errors: Array

    @classmethod
    def of(cls, stored: Stored) -> Self:
        form = stored.details(GlmForm)
        if form.family == "binomial" and form.event is None:  # before 0.3, it was always the second class
            form = form.model_copy(update={"event": stored.info.classes[1]})
        model = cls(form, stored.arrays["estimates"], stored.arrays["std_errors"])
        if not model.estimates.shape == model.std_errors.shape == (len(model.form.terms),):
            raise ValueError("the estimates don't match the terms")
        return model

    @property
    def weights(self) -> Array:
        """For the design's terms. A new row is from no site, so it gets the site effects' mean over all rows."""
        weights, site_effects = np.split(self.estimates.copy(), [len(self.form.design.terms)])
        weights[0] += site_effects @ list(self.form.site_rows.values())[1:] / self.form.rows
        return -weights if self.form.event_is_first else weights

    def __call__(self, rows: Rows) -> Predictions:
        mean = expected(self.form.family, self.form.design(rows) @ self.weights)
        if self.form.family == "binomial":
            return Probabilities(np.column_stack([1 - mean, mean]))
        variance = mean if self.form.family == "poisson" else np.where(np.isnan(mean), np.nan, self.form.dispersion)
        return Numbers(mean, np.sqrt(variance))

    def summary(self, coverage: float) -> pd.DataFrame:
        """Wald's intervals and p-values; by Student's t for a Gaussian."""
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = np.abs(self.estimates / self.std_errors)
        if self.form.family == "gaussian":
            freedom = self.form.rows - len(self.estimates)
            reach, p_values = stdtrit(freedom, (1 + coverage) / 2), 2 * stdtr(freedom, -distance)
        else:
            reach, p_values = ndtri((1 + coverage) / 2), 2 * ndtr(-distance)

        table = pd.DataFrame(
            {
                "estimate": self.estimates,
                "std_error": self.std_errors,
                "lower": self.estimates - reach * self.std_errors,
                "upper": self.estimates + reach * self.std_errors,
                "p_value": p_values,
            },
            pd.Index(self.form.terms, name="term"),
        )
        table.attrs = {"event": self.form.event, "references": self.form.references, "rows": self.form.rows}
        if self.form.event is not None:
            table.columns.name = f"event: {self.form.event}"
        if ratio := RATIOS.get(self.form.family):
            with np.errstate(over="ignore"):
                table[[ratio, "ratio_lower", "ratio_upper"]] = np.exp(table[["estimate", "lower", "upper"]].to_numpy())
        return table


def headline(stored: Stored) -> str:
    form, target = Glm.of(stored).form, stored.info.target or "the target"
    outcome = target if form.event is None else f"{target} = {form.event}"
    count = stored.details(Provenance).row_count or RowCount(had=form.rows)
    references = ", ".join(f"{name}={level}" for name, level in form.references.items())
    compared = f"\nCompared with {references}:" if references else ""
    return f"A {form.family} glm of {outcome}, on {count.of_all} rows, with 95% intervals.{compared}"
