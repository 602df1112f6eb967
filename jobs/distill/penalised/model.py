"""A penalised model as it predicts, by itself or in a blend."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.model_file import Details, Stored
from peerfuse.fusion.tasks import Numbers, Predictions, Probabilities
from peerfuse.jobs.distill.objective import Objective
from peerfuse.jobs.distill.penalised.vectoriser import Number, Vectoriser
from peerfuse.jobs.distill.verdict import Provenance
from peerfuse.tables.rows import Rows

REGRESSIONS = {"identity": "linear", "log": "Poisson", "logit": "logistic", "softmax": "logistic"}


class PenalisedForm(Frozen):
    """All but its coefficients."""

    vectoriser: Vectoriser
    objective: Objective
    lasso: bool  # or else a ridge
    penalty: float  # beside the mean loss: half the squared error of the standardised target, or the log loss
    spread: float | None = None  # the standard deviation of its errors, in the objective's `spread_unit`


class HasPenalised(Details):
    penalised: PenalisedForm


class PenalisedDetails(Provenance, HasPenalised):
    surrogate: str = "penalised"
    importances: dict[str, float]  # each column's share of the squared terms of the score


@dataclass(frozen=True)
class Penalised:
    form: PenalisedForm
    coefficients: Array  # a line for the intercept and for each column of the matrix; a column for each score

    @classmethod
    def of(cls, stored: Stored) -> Self:
        form, coefficients = stored.details(HasPenalised).penalised, stored.arrays["coefficients"]
        if coefficients.shape != (1 + form.vectoriser.width, len(form.objective.start)):
            raise ValueError("the coefficients don't match the columns")
        return cls(form, coefficients.astype(np.float64))

    def arrays(self) -> dict[str, Array]:
        """The sums of classes had no more digits than a float32 has."""
        return {"coefficients": self.coefficients.astype(np.float32 if self.form.objective.classifies else np.float64)}

    def outputs(self, rows: Rows) -> Array:
        """A logit for each class, or one column of predictions in the target's own unit."""
        return self.form.objective.outputs(self.form.vectoriser(rows) @ self.coefficients[1:] + self.coefficients[0])

    def __call__(self, rows: Rows) -> Predictions:
        out, objective = self.outputs(rows), self.form.objective
        out[self.form.vectoriser.mistakes(rows)] = np.nan
        if objective.classifies:
            return Probabilities(softmax(out, axis=1))
        mean, spread = out[:, 0], np.nan if self.form.spread is None else self.form.spread
        return Numbers(mean, np.where(np.isnan(mean), np.nan, spread * objective.spread_unit(mean)))


def summary(stored: Stored, coverage: float) -> pd.DataFrame:
    """With one score, also what a unit of each column of numbers adds to it: to the target, or to its log or logit."""
    model = Penalised.of(stored)
    table = pd.DataFrame({"importance": stored.details(PenalisedDetails).importances}).rename_axis("column")
    if model.coefficients.shape[1] == 1:
        unit = model.form.objective.unit if model.form.objective.link == "identity" else 1.0
        blocks = model.form.vectoriser.by_block(model.coefficients[1:, 0])
        slopes = {block.column: own[0] * unit / block.scale for block, own in blocks if isinstance(block, Number)}
        table["coefficient"] = pd.Series(slopes, dtype=float)
    return table.sort_values("importance", ascending=False, kind="stable")


def headline(stored: Stored) -> str:
    model = Penalised.of(stored)
    form, used = model.form, np.count_nonzero(model.coefficients[1:].any(axis=1))
    return (
        f"A {REGRESSIONS[form.objective.link]} regression on {used:,} of {form.vectoriser.width:,} features, with a "
        f"{'lasso' if form.lasso else 'ridge'} penalty of {form.penalty:.2g}. The columns that mattered most:"
    )
