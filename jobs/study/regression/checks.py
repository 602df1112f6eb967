"""Standardising a design, and making sure that no estimate will rest on a few people, before anything is fitted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import count_people, people_by_cell
from peerfuse.fusion.likelihood.families import gram, slices
from peerfuse.fusion.likelihood.newton import NoEstimate, collinearity
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.sums import REALS, REALS_IN_ANY_UNIT
from peerfuse.jobs.study.language.design import Category
from peerfuse.jobs.study.regression.sample import Sample, Sampled
from peerfuse.jobs.study.regression.specification import CoxModel, GlmModel
from peerfuse.jobs.study.sites import weights as weighing
from peerfuse.jobs.study.sites.support import NEARLY_ALL, add_up_each, few_carry, heavy_people, too_few

PEOPLE_A_TERM = 3  # with fewer, the covariance says much about single rows
REMEDY = "leave a term out of the formula"
FEW_REMEDY = "merge rare levels, lower a spline's df, or tame extreme values with log() or minimum()"


class Scale(NamedTuple):
    centre: float
    spread: float


@dataclass(frozen=True)
class Standardised:
    """A sample whose terms, and whose outcome if it is linear, are in pooled standard deviations.

    Where each site or stratum has its own intercept, its terms are centred on its own means.
    """

    sample: Sample
    terms: list[str]
    centres: Array
    spreads: Array
    own_means: Array  # that were taken from this site's terms besides, if it is one stratum
    outcome: Scale
    event_times: Scale  # of a Cox model
    events: int  # the rows whose outcome is not 0
    start: Array

    @property
    def has_intercept(self) -> bool:
        return self.terms[0] == "Intercept"

    @property
    def back(self) -> Array:
        """From standardised estimates to the terms' own. Only the outcome's centre is then lacking."""
        back = np.diag(1 / self.spreads)
        if self.has_intercept:
            back[0] -= self.centres / self.spreads
        return back * self.outcome.spread


def standardise(gate: Gate, sampled: Sampled, model: GlmModel | CoxModel) -> Method[Standardised]:
    """It takes three sums, and works on the sample's `x` in place.

    Raises:
        InputError: Terms are collinear, or one of them, the outcome, the offset or the weights rest on few people.
    """
    sample, terms, rows = sampled.sample, sampled.design.terms, sampled.provenance.count.used
    if sampled.provenance.people < PEOPLE_A_TERM * len(terms):
        raise InputError(
            f"too few people: {len(terms)} terms need {PEOPLE_A_TERM * len(terms)}, and {sampled.provenance.count}"
        )
    is_linear = model.family == "gaussian"
    if is_linear:
        sample = replace(sample, y=sample.y - sample.offset, offset=np.zeros(len(sample.y)))
    others = {"the outcome": sample.y, "the offset": sample.offset, "the spread of the weights": sample.weights}
    event_times = np.empty(0) if sample.time is None else sample.time[sample.y == 1]
    crossed = _interactions(sampled)

    def own_moments() -> list[Array]:
        columns = [*sample.x.T, *others.values(), event_times]
        holders = [count_people(sample.people, column != 0) for column in sample.x.T]
        moments = [(len(column), column.sum(), column @ column) for column in columns]
        cells = [people_by_cell(sample.people, *each) for each in crossed.values()]
        return [np.array(moments), np.array(holders), np.array(np.count_nonzero(sample.y)), *cells]

    moments, holders, events, *cells = yield from add_up_each(REALS_IN_ANY_UNIT, *(yield from compute(own_moments)))
    for name, people in (*zip(terms, holders, strict=True), *zip(crossed, cells, strict=True)):
        if gate.few(people).any():
            raise too_few(gate, f"the term {name}", FEW_REMEDY)
    if not events and not is_linear:
        raise InputError("no complete row has an event, so there is nothing to estimate")

    is_centred = sampled.design.intercept or model.own_intercepts
    *of_terms, of_y, of_offset, of_weights, of_times = (_scale(*each) for each in moments)
    centres, spreads = np.array([each if is_centred else (0, math.hypot(*each)) for each in of_terms]).T
    if sampled.design.intercept:
        centres[0], spreads[0] = 0, 1
    own_means = yield from compute(lambda: _rescale(sample, centres, spreads, model.own_intercepts))

    outcome, start = Scale(0, 1), np.zeros(len(terms))
    if is_linear:
        outcome = of_y if is_centred else Scale(0, math.hypot(*of_y))
        sample = replace(sample, y=(sample.y - outcome.centre) / outcome.spread)
    elif sampled.design.intercept:
        mean = of_y.centre
        start[0] = math.log(mean / (1 - mean) if model.family == "binomial" else mean) - of_offset.centre

    found = Standardised(sample, terms, centres, spreads, own_means, outcome, of_times, int(events), start)
    scales = (of_y, of_offset, of_weights)
    squares = {name: ((own - at) / by) ** 2 for (name, own), (at, by) in zip(others.items(), scales, strict=True)}
    ridge = model.penalty * rows / max(int(events), 1) / of_weights.centre  # a Cox model's information goes by events
    yield from _check_influence(gate, found, sample.weights / of_weights.centre, squares, ridge, model)
    return found


def _interactions(sampled: Sampled) -> dict[str, tuple[Array, int]]:
    """For each set of categories that are crossed: each row's cell, and how many cells there are."""
    crossed = {}
    for block in sampled.design.blocks:
        codings = {text: own for text in block if isinstance(own := sampled.design.codings[text], Category)}
        shape = [len(own.levels) for own in codings.values()]
        if len(codings) > 1 and (name := ":".join(codings)) not in crossed:
            places = [sampled.categories[text].places(own.levels).astype(int) for text, own in codings.items()]
            crossed[name] = np.asarray(np.ravel_multi_index(places, shape)), math.prod(shape)
    return crossed


def _scale(rows: float, total: float, squares: float) -> Scale:
    """From one pass, so a spread under a millionth of the mean is lost in rounding. It is then put at that."""
    mean = total / max(rows, 1)
    variance = max(squares - total * mean, 0) / max(rows - 1, 1)
    return Scale(mean, max(math.sqrt(variance), 1e-6 * abs(mean)) or 1.0)


def _rescale(sample: Sample, centres: Array, spreads: Array, by_stratum: bool) -> Array:
    """Returns the first stratum's means."""
    x, first_means = sample.x, np.zeros(len(centres))
    x -= centres
    x /= spreads
    if by_stratum and len(x):
        strata = np.zeros(len(x), int) if sample.strata is None else sample.strata
        sizes = np.bincount(strata)
        for place, column in enumerate(x.T):
            means = np.bincount(strata, column) / sizes
            column -= means[strata]
            first_means[place] = means[0]
    return first_means


def _check_influence(
    gate: Gate, found: Standardised, weights: Array, squares: dict[str, Array], ridge: float, model: GlmModel | CoxModel
) -> Method[None]:
    """`squares` has each row's part in the spread of other things than the terms."""
    sample, terms = found.sample, found.terms
    own = yield from compute(lambda: gram(sample.x, weights))
    products, totals = yield from add_up_each(REALS, own, np.array([each.sum() for each in squares.values()]))

    blank = products.diagonal() < 1e-16
    if not ridge and (problem := collinearity(products * np.outer(~blank, ~blank), terms)):
        if model.own_intercepts:
            problem += ", within each stratum" if isinstance(model, CoxModel) and model.strata else ", within each site"
        raise NoEstimate(f"{problem}; {REMEDY}")

    def own_influence() -> tuple[Array, Array, int]:
        inverse = np.linalg.pinv(products + ridge * np.eye(len(terms)), 1e-15, hermitian=True)
        leverages = (
            np.sum(sample.x[some] @ inverse * sample.x[some], axis=1) * weights[some] for some in slices(sample.x)
        )
        directions = np.eye(len(terms)) if ridge else found.back @ inverse  # a penalty allows terms that all but agree
        return (
            heavy_people(gate, sample.people, squares.values(), totals),
            heavy_in_estimates(gate, sample, weights, products, directions),
            sum(int((each > NEARLY_ALL).sum()) for each in leverages),
        )

    in_others, in_estimates, fitted_alone = yield from add_up_each(REALS, *(yield from compute(own_influence)))
    for name, is_few in zip(squares, few_carry(gate, in_others), strict=True):
        if is_few:
            raise too_few(gate, name, weighing.REMEDY if "weights" in name else "look for absurd values")
    if (few := few_carry(gate, in_estimates)).any():
        raise too_few(gate, f"the term {terms[np.flatnonzero(few)[-1]]}", FEW_REMEDY)
    if fitted_alone and gate.min_count > 1:
        raise too_few(gate, "some combination of the terms", f"the fit would give back one row's outcome; {FEW_REMEDY}")


def heavy_in_estimates(gate: Gate, sample: Sample, weights: Array, products: Array, directions: Array) -> Array:
    """A least-squares estimate is a weighted sum of outcomes. A row's part in it is its terms times a direction."""

    def squares() -> Iterator[Array]:
        return (weights * (sample.x @ direction) ** 2 for direction in directions)

    return heavy_people(gate, sample.people, squares(), np.sum(directions @ products * directions, axis=1))
