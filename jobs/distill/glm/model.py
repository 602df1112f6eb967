"""A generalised linear model: its terms, how it predicts, and its table of estimates."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri, stdtr, stdtrit

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.columns import InputColumn
from peerfuse.fusion.formats.model_file import Details, Stored
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.tables.rows import Rows

GlmFamily = Literal["gaussian", "binomial", "poisson"]
RATIOS = {"binomial": "odds_ratio", "poisson": "rate_ratio"}
LARGEST_LOG = 300.0


class Design(Frozen):
    """The intercept, each number, and each category but a column's first. Site effects follow these."""

    columns: tuple[InputColumn, ...]

    @property
    def terms(self) -> list[str]:
        terms = ["intercept"]
        for column in self.columns:
            terms += [f"{column.name}={level}" for level in column.levels[1:]] if column.is_category else [column.name]
        return terms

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


class GlmForm(Details):
    surrogate: Literal["glm"] = "glm"
    family: GlmFamily
    design: Design
    rows: int  # that it was fitted to
    site_rows: dict[str, int]  # with site effects: each site's. The first is the one that the others are compared to
    dispersion: float  # the variance of a Gaussian's residuals; 1 for the others

    @property
    def terms(self) -> list[str]:
        return self.design.terms + [f"site={name}" for name in list(self.site_rows)[1:]]


def expected(family: GlmFamily, scores: Array) -> Array:
    if family == "gaussian":
        return scores
    return np.asarray(expit(scores) if family == "binomial" else np.exp(np.minimum(scores, LARGEST_LOG)))


@dataclass(frozen=True)
class Glm:
    form: GlmForm
    estimates: Array
    std_errors: Array

    @classmethod
    def of(cls, stored: Stored) -> Self:
        model = cls(stored.details(GlmForm), stored.arrays["estimates"], stored.arrays["std_errors"])
        if not model.estimates.shape == model.std_errors.shape == (len(model.form.terms),):
            raise ValueError("the estimates don't match the terms")
        return model

    @property
    def weights(self) -> Array:
        """For the design's terms. A new row is from no site, so it gets the site effects' mean over all rows."""
        weights, site_effects = np.split(self.estimates.copy(), [len(self.form.design.terms)])
        weights[0] += site_effects @ list(self.form.site_rows.values())[1:] / self.form.rows
        return weights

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
        if ratio := RATIOS.get(self.form.family):
            with np.errstate(over="ignore"):
                table[[ratio, "ratio_lower", "ratio_upper"]] = np.exp(table[["estimate", "lower", "upper"]].to_numpy())
        return table
