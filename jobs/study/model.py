"""A study's fit as a model file. It takes the sites' own columns, and derives the rest as the study did."""

from typing import Literal

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.fusion.likelihood.families import GlmFamily, expected
from peerfuse.fusion.likelihood.wald import wald_table
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Details, Stored
from peerfuse.fusion.tasks import Numbers, Predictions, Probabilities
from peerfuse.jobs.study.language.design import Design
from peerfuse.jobs.study.language.expressions import Derived, Scope, read_expression
from peerfuse.jobs.study.language.functions import numbers
from peerfuse.jobs.study.language.syntax import Expression
from peerfuse.jobs.study.language.values import Kind, Values
from peerfuse.tables.convert import convert
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import BOOLEAN, DATETIME, NUMBER, ColumnType

TYPES = {"numbers": NUMBER, "truths": BOOLEAN, "times": DATETIME, "durations": ColumnType("duration")}


class FitDetails(Details):
    title: str
    family: GlmFamily | Literal["cox"]
    design: Design
    offset: str | None
    derive: dict[str, str]
    kinds: dict[str, Kind]  # of the columns that it takes
    constant: float  # added to each row's score
    residual_variance: float | None  # of a linear model, at a new site
    residual_freedom: int | None


def inputs_of(design: Design, offset: str | None) -> list[Expression]:
    return [*design.expressions, *([read_expression(offset)] if offset else [])]


class FitModel:
    """It gives a glm's mean. For a Cox model, it gives the hazard over that of a row with the pooled mean terms."""

    def __init__(self, stored: Stored) -> None:
        self._details = details = stored.details(FitDetails)
        self._estimates, self._derived = stored.arrays["estimates"], Derived(details.derive)
        self._inputs = inputs_of(details.design, details.offset)
        if not self._estimates.shape == stored.arrays["std_errors"].shape == (len(details.design.terms),):
            raise ValueError("the estimates don't match the terms")
        if not set(self._derived.behind(self._inputs)[0]) == set(details.kinds) == set(stored.info.columns):
            raise ValueError("the terms don't match the columns")

    def __call__(self, rows: Rows) -> Predictions:
        family = self._details.family
        mean = expected("poisson" if family == "cox" else family, self._scores(rows))
        if family == "binomial":
            return Probabilities(np.column_stack([1 - mean, mean]))
        variance = mean if family == "poisson" else 0 * mean + (self._details.residual_variance or np.nan)
        return Numbers(mean, np.sqrt(variance))

    def _scores(self, rows: Rows) -> Array:
        details, columns = self._details, {}
        for name, kind in details.kinds.items():
            column = rows.column(name)
            columns[name] = Values.of_column(convert(column, TYPES[kind]).column if kind in TYPES else column, kind)
        scope = Scope(columns, len(rows), self._derived)
        values = {each.text: scope.evaluate(each) for each in self._inputs}
        offset = numbers(values[self._inputs[-1].text]) if details.offset else 0
        return np.asarray(details.design.matrix(values, len(rows)) @ self._estimates + details.constant + offset)


def _summary(stored: Stored, coverage: float) -> pd.DataFrame:
    details, arrays = stored.details(FitDetails), stored.arrays
    figures = arrays["estimates"], arrays["std_errors"]
    return wald_table(details.design.terms, *figures, details.family, coverage, details.residual_freedom)


def _texts(stored: Stored) -> list[str]:
    return [name for name, kind in stored.details(FitDetails).kinds.items() if kind not in ("numbers", "truths")]


STUDY = ModelKind(FitModel, summary=_summary, headline=lambda stored: stored.details(FitDetails).title, texts=_texts)
