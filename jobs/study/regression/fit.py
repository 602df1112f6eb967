"""The job that fits one model to all sites' rows."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.likelihood.newton import Point, maximise, redundant
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import REALS
from peerfuse.jobs.study.language.design import Design
from peerfuse.jobs.study.language.values import Kind
from peerfuse.jobs.study.likelihoods.cox import PartialLikelihood
from peerfuse.jobs.study.likelihoods.glm import GlmLikelihood, OwnIntercept, score_products
from peerfuse.jobs.study.likelihoods.mixed import marginal_shape
from peerfuse.jobs.study.regression.checks import REMEDY, Standardised, standardise
from peerfuse.jobs.study.regression.sample import Sampled, draw_sample
from peerfuse.jobs.study.regression.specification import CoxModel, FitOptions, GlmModel
from peerfuse.jobs.study.sites.cohort import Cohort, enrol, study_job
from peerfuse.jobs.study.sites.sieve import Analysed
from peerfuse.jobs.study.sites.support import add_up_each, few_carry, heavy_people, too_few

NO_SPREAD = 1e-6  # of the sites' standardised intercepts


class Estimates(Frozen):
    """In the terms' own units."""

    values: Array
    covariance: Array
    log_likelihood: float
    constant: float = 0.0  # to add to a new row's score, where the terms have no intercept
    dispersion: float | None = None  # a linear model's residual variance; for a Poisson, Pearson's
    residual_freedom: int | None = None  # if tests go by Student's t
    site_variance: float | None = None
    hazard_tests: Array | None = None  # a chi-squared for each term, and last for all together


class Fitted(Analysed):
    design: Design
    kinds: dict[str, Kind]  # of the sites' own columns
    classes: tuple[str, ...]
    events: int
    estimates: Estimates


class Problem(NamedTuple):
    """A model that is ready to fit."""

    gate: Gate
    model: GlmModel | CoxModel
    rows: Standardised
    all_rows: int
    sites: int  # that have any


def prepare(me: Seat, cohort: Cohort, model: GlmModel | CoxModel) -> Method[tuple[Sampled, Problem]]:
    sampled = yield from draw_sample(me, cohort, model)
    rows = yield from standardise(me.gate, sampled, model)
    return sampled, Problem(me.gate, model, rows, sampled.provenance.count.used, sampled.provenance.sites_with_rows)


def fit(me: Seat, facts: Facts, options: FitOptions) -> Method[Fitted]:
    cohort = yield from enrol(me, facts, options.study, options.model.expressions, str(options.model))
    sampled, problem = yield from prepare(me, cohort, options.model)
    return fitted(cohort, sampled, problem, (yield from estimate(problem)))


def fitted(cohort: Cohort, sampled: Sampled, problem: Problem, estimates: Estimates) -> Fitted:
    provenance = sampled.provenance
    if isinstance(problem.model, CoxModel) and estimates.hazard_tests is None:
        provenance = provenance.withholding("the test of proportional hazards, which a few late events would decide")
    return Fitted(
        provenance=provenance,
        design=sampled.design,
        kinds=cohort.kinds,
        classes=sampled.classes,
        events=problem.rows.events,
        estimates=estimates,
    )


def estimate(problem: Problem) -> Method[Estimates]:
    """It takes a sum for each of Newton's steps, and one more."""
    model, rows = problem.model, problem.rows
    likelihood = yield from compute(partial(rows.sample.likelihood, model))
    optimum = yield from maximise(likelihood.shape, rows.start, rows.terms, REMEDY, model.penalty)
    if isinstance(likelihood, PartialLikelihood):
        return (yield from _of_cox(problem, likelihood, optimum))
    if isinstance(model, GlmModel) and model.sites == "random":
        return (yield from _with_random_intercept(problem, likelihood, optimum))
    return (yield from _of_glm(problem, likelihood, optimum))


def _own_products(problem: Problem, likelihood: GlmLikelihood | PartialLikelihood, estimates: Array) -> Array:
    if problem.model.cov != "robust":
        return np.empty(0)
    return score_products(likelihood.scores(estimates), problem.rows.sample.people)


def _unstandardised(rows: Standardised, estimates: Array, covariance: Array) -> dict[str, Any]:
    values = rows.back @ estimates
    if rows.has_intercept:
        values[0] += rows.outcome.centre
    covariance = rows.back @ covariance @ rows.back.T
    return {"values": values, "covariance": (covariance + covariance.T) / 2}


def _saturated(glm: GlmLikelihood) -> float:
    """What the log-likelihood has besides the deviance and the dispersion."""
    if glm.family == "gaussian":
        return float(np.log(glm.weights / (2 * np.pi)).sum() / 2)
    return float(glm.weights @ (xlogy(glm.y, glm.y) - glm.y - gammaln(glm.y + 1))) if glm.family == "poisson" else 0.0


def _check_residuals(problem: Problem, heavy: Array) -> None:
    if few_carry(problem.gate, heavy).any():
        raise too_few(problem.gate, "what the terms leave of the outcome", "look for absurd values")


def _own_heavy_residuals(problem: Problem, glm: GlmLikelihood, optimum: Point) -> Array:
    """Of a linear model, whose terms could take away all of an outcome but one person's."""
    deviance = 2 * optimum.shape.loss if glm.family == "gaussian" else 0
    squares = [glm.misfit(optimum.estimates).deviances]
    return heavy_people(problem.gate, problem.rows.sample.people, squares, np.array([deviance]))


def _of_glm(problem: Problem, glm: GlmLikelihood, optimum: Point) -> Method[Estimates]:
    """The weights are precisions, as in R's glm and statsmodels' `var_weights`. Robust errors are HC0."""
    rows, all_rows, (estimates, shape) = problem.rows, problem.all_rows, optimum

    def own() -> list[Array]:
        _, residuals, variances = glm.misfit(estimates)
        pearson = np.sum(residuals**2 / np.where(variances > 0, variances, 1))
        counted, intercept = 0, 0.0
        if isinstance(glm, OwnIntercept) and glm.is_informative:
            counted, intercept = len(glm.y), glm.intercept(estimates) - rows.own_means @ estimates
        figures = np.array([_saturated(glm), pearson, counted, counted * intercept])
        return [figures, _own_products(problem, glm, estimates), _own_heavy_residuals(problem, glm, optimum)]

    figures, products, heavy = yield from add_up_each(REALS, *(yield from compute(own)))
    _check_residuals(problem, heavy)
    saturated, pearson, counted, intercepts = figures
    freedom = all_rows - len(estimates) - problem.sites * problem.model.own_intercepts
    if freedom < 1:
        raise InputError(f"too few rows: {all_rows} leave nothing over, after the terms and the sites' intercepts")

    covariance = inverse = np.linalg.inv(shape.curvature)
    log_likelihood, dispersion = saturated - shape.loss, pearson / freedom * rows.outcome.spread**2
    if glm.family == "gaussian":
        covariance = inverse * pearson / freedom
        mean_square = max(pearson / all_rows, 1e-300) * rows.outcome.spread**2
        log_likelihood = saturated - all_rows * (math.log(mean_square) + 1) / 2
    if products.size:
        covariance = inverse @ products @ inverse

    found = _unstandardised(rows, estimates, covariance)
    mean_intercept = rows.outcome.centre + rows.outcome.spread * intercepts / max(counted, 1)
    return Estimates(
        **found,
        log_likelihood=log_likelihood,
        constant=mean_intercept - rows.centres @ found["values"] if problem.model.own_intercepts else 0,
        dispersion=None if glm.family == "binomial" else dispersion,
        residual_freedom=freedom if glm.family == "gaussian" and not products.size else None,
    )


def _with_random_intercept(problem: Problem, glm: GlmLikelihood, pooled: Point) -> Method[Estimates]:
    """It starts from the fit with no site effects, which has also ruled out separation."""
    rows, size, is_linear = problem.rows, len(pooled.estimates), glm.family == "gaussian"
    _check_residuals(
        problem, (yield from add_up((yield from compute(partial(_own_heavy_residuals, problem, glm, pooled)))))
    )
    spread = math.sqrt(max(2 * pooled.shape.loss / problem.all_rows, 1e-30)) if is_linear else 1.0
    start = np.append(pooled.estimates, [spread / 2, math.log(spread)][: 1 + is_linear])
    names = [*rows.terms, "the sites' spread", "the residuals' spread"][: len(start)]
    remedy = "choose sites='fixed'"
    parameters, shape = yield from maximise(partial(marginal_shape, glm), start, names, remedy, concave=False)

    saturated = yield from add_up(np.array((yield from compute(partial(_saturated, glm)))))
    unit, site_spread = rows.outcome.spread, abs(parameters[size])
    return Estimates(
        **_unstandardised(rows, parameters[:size], np.linalg.inv(shape.curvature)[:size, :size]),
        log_likelihood=float(saturated) - shape.loss - problem.all_rows * math.log(unit),
        dispersion=(unit * math.exp(parameters[-1])) ** 2 if is_linear else None,
        site_variance=(unit * site_spread) ** 2 if site_spread > NO_SPREAD else 0.0,
    )


def _of_cox(problem: Problem, cox: PartialLikelihood, optimum: Point) -> Method[Estimates]:
    rows, gate, (estimates, shape) = problem.rows, problem.gate, optimum

    def own() -> list[Array]:
        products, risks = _own_products(problem, cox, estimates), cox.at(estimates)
        late = (cox.event_times - rows.event_times.centre) / rows.event_times.spread
        people = None if rows.sample.people is None else rows.sample.people[cox.events]
        heavy = heavy_people(gate, people, [late**2], np.array([rows.events - 1]))
        return [products, heavy, risks.gradient(late), risks.information(late), risks.information(late**2)]

    products, heavy, *over_time = yield from add_up_each(REALS, *(yield from compute(own)))
    inverse = np.linalg.inv(shape.curvature)
    found = _unstandardised(rows, estimates, inverse @ products @ inverse if products.size else inverse)
    return Estimates(
        **found,
        log_likelihood=problem.model.penalty * float(estimates @ estimates) / 2 - shape.loss,
        constant=-rows.centres @ found["values"],
        hazard_tests=None if few_carry(gate, heavy).any() else _hazard_tests(inverse, *over_time),
    )


def _hazard_tests(inverse: Array, gradient: Array, across: Array, information: Array) -> Array:
    """Grambsch and Therneau's score tests of adding each term times the time, and of adding all. NaN if undefined."""
    variance = information - across @ inverse @ across
    defined = variance.diagonal() > 1e-9 * np.abs(information.diagonal()) + 1e-12
    each = np.where(defined, gradient**2 / np.where(defined, variance.diagonal(), 1), np.nan)
    jointly_defined = defined.all() and not redundant(variance).any()
    return np.append(each, gradient @ np.linalg.solve(variance, gradient) if jointly_defined else np.nan)


FIT = study_job("study fit", FitOptions, Fitted, fit)
