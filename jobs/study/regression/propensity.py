"""The job that fits a propensity model, and measures the balance of its terms before and after weighting."""

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.regression.checks import Standardised
from peerfuse.jobs.study.regression.fit import Fitted, estimate, fitted, prepare
from peerfuse.jobs.study.regression.specification import GlmModel
from peerfuse.jobs.study.sites.cohort import enrol, study_job
from peerfuse.jobs.study.sites.support import supported_moments, too_few
from peerfuse.jobs.study.sites.weights import REMEDY, Estimand, propensity_weights


class PropensityOptions(Frozen):
    study: Definition
    formula: str
    positive: str | None = None
    estimand: Estimand = "ate"

    @property
    def model(self) -> GlmModel:
        return GlmModel(formula=self.formula, family="binomial", positive=self.positive)


class Arm(Frozen):
    """Each array has a figure for each term, or NaN if it is withheld."""

    rows: int
    effective_rows: float  # Kish's: unweighted rows that would give a mean as precise
    means: Array
    variances: Array
    weighted_means: Array


class Propensities(Fitted):
    arms: tuple[Arm, Arm]  # the untreated, and the treated


def propensity(me: Seat, facts: Facts, options: PropensityOptions) -> Method[Propensities]:
    model = options.model
    cohort = yield from enrol(me, facts, options.study, model.expressions, f"propensity {model.formula}")
    sampled, problem = yield from prepare(me, cohort, model)
    estimates = yield from estimate(problem)
    rows, treated = problem.rows, problem.rows.sample.y == 1
    scores = rows.sample.x @ np.linalg.solve(rows.back, estimates.values)
    weights = propensity_weights(options.estimand, scores, treated)
    arms = yield from together(me, *(_arm(me.gate, rows, inside, weights[inside]) for inside in (~treated, treated)))

    hidden = np.isnan(arms[0].means + arms[1].means)  # in both, since the whole cohort's mean would give one back
    for arm in arms:
        arm.means[hidden] = arm.variances[hidden] = arm.weighted_means[hidden] = np.nan
    provenance = sampled.provenance.withholding(*(f"the balance of {term}" for term in np.array(rows.terms)[hidden]))
    fit = fitted(cohort, sampled, problem, estimates)
    return Propensities(**dict(fit.model_copy(update={"provenance": provenance})), arms=(arms[0], arms[1]))


def _arm(gate: Gate, rows: Standardised, inside: Array, weights: Array) -> Method[Arm]:
    people = None if rows.sample.people is None else rows.sample.people[inside]
    columns = yield from compute(lambda: np.column_stack([rows.sample.x[inside], weights]))
    moments = yield from supported_moments(gate, people, columns)
    if not moments.supported[-1]:
        raise too_few(gate, "the spread of the weights", REMEDY)

    totals = yield from add_up(weights @ columns)
    total_weight, shown = moments.means[-1] * moments.rows[-1], np.where(moments.supported[:-1], 1, np.nan)
    return Arm(
        rows=moments.rows[-1],
        effective_rows=total_weight**2 / totals[-1],
        means=shown * (rows.centres + rows.spreads * moments.means[:-1]),
        variances=shown * rows.spreads**2 * moments.variances[:-1],
        weighted_means=shown * (rows.centres + rows.spreads * totals[:-1] / total_weight),
    )


PROPENSITY = study_job("study propensity", PropensityOptions, Propensities, propensity)
