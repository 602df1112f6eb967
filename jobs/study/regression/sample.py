"""A site's complete rows for one model: the outcome, and the design that all sites have agreed on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import People
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.study.language.design import Design
from peerfuse.jobs.study.language.expressions import read_expression
from peerfuse.jobs.study.language.formula import Formula
from peerfuse.jobs.study.language.syntax import Expression, shortened
from peerfuse.jobs.study.language.values import Values
from peerfuse.jobs.study.likelihoods.cox import PartialLikelihood
from peerfuse.jobs.study.likelihoods.glm import GlmLikelihood, OwnIntercept
from peerfuse.jobs.study.regression.codings import is_category, settle_codings
from peerfuse.jobs.study.regression.specification import CoxModel, GlmModel
from peerfuse.jobs.study.sites.cohort import Cohort
from peerfuse.jobs.study.sites.levels import Levels, find_levels
from peerfuse.jobs.study.sites.sieve import Provenance, Sieve
from peerfuse.jobs.study.sites.support import too_few
from peerfuse.jobs.study.sites.weights import NO_WEIGHT, sift_weights

LARGEST_OFFSET = 50.0
NO_TIME_AT_RISK = "a time no later than its entry"


@dataclass(frozen=True)
class Sample:
    """For a Cox model, `y` is 1 for an event."""

    x: Array
    y: Array
    weights: Array
    offset: Array
    people: People
    time: Array | None = None
    entry: Array | None = None
    strata: Array | None = None

    def likelihood(self, model: GlmModel | CoxModel) -> GlmLikelihood | PartialLikelihood:
        if isinstance(model, GlmModel):
            kind = OwnIntercept if model.own_intercepts else GlmLikelihood
            return kind(model.family, self.x, self.y, self.weights, self.offset)
        assert self.time is not None
        efron = model.ties == "efron"
        return PartialLikelihood(self.x, self.time, self.y == 1, self.weights, self.entry, self.strata, efron)


@dataclass(frozen=True)
class Sampled:
    sample: Sample
    design: Design
    categories: dict[str, Values]  # by the factors' texts
    classes: tuple[str, ...]  # of a binomial outcome: the one that counts as 0, and then as 1
    provenance: Provenance


def draw_sample(me: Seat, cohort: Cohort, model: GlmModel | CoxModel) -> Method[Sampled]:
    """It takes one sum, one more for any categories, and up to sixteen for splines whose knots aren't given."""
    gate, formula, sieve = me.gate, model.parsed, Sieve(cohort, me.gate)
    sample, outcome, factors = yield from compute(lambda: _sift(sieve, model, formula))
    categories = {text: own for text, own in factors.items() if is_category(formula.factors[text], own)}
    finding = find_levels(gate, sample.people, [*categories.values(), *filter(None, [outcome])])
    provenance, found = yield from together(me, sieve.counted(NO_WEIGHT), finding)

    classes: tuple[str, ...] = ()
    if isinstance(model, GlmModel) and formula.outcome and outcome:
        classes = _classes(gate, cohort, formula.outcome, outcome, found.pop(), model.positive)
        sample = replace(sample, y=outcome.places(classes))
    levels = {
        text: own.checked(gate, cohort, formula.factors[text].expression)
        for text, own in zip(categories, found, strict=True)
    }

    intercept = formula.intercept or model.own_intercepts
    codings = yield from settle_codings(me, provenance, formula, factors, levels, intercept)
    design = Design.of(formula, codings, intercept)
    design = design.without_intercept() if model.own_intercepts else design
    x = yield from compute(lambda: design.matrix(factors, len(sample.y)))
    return Sampled(replace(sample, x=x), design, categories, classes, provenance)


def _sift(
    sieve: Sieve, model: GlmModel | CoxModel, formula: Formula
) -> tuple[Sample, Values | None, dict[str, Values]]:
    """The rows that are kept, with no `x` yet; a binomial's outcome, whose classes aren't known yet; the factors."""
    offset = np.zeros(len(sieve.kept))
    y, outcome, time, entry, strata = offset, None, None, None, []
    if isinstance(model, CoxModel):
        time = sieve.numbers(read_expression(model.time), "the time")
        y = sieve.events(read_expression(model.event)).astype(float)
        entry = sieve.numbers(read_expression(model.entry), "the entry") if model.entry else None
        strata = [sieve.values(read_expression(text)).data for text in model.strata]
    else:
        assert formula.outcome is not None
        if model.family == "binomial":
            outcome = sieve.values(formula.outcome)
        else:
            y = sieve.numbers(formula.outcome, "the outcome")
        if model.family == "poisson":
            sieve.forbid("the family poisson is for counts, but the outcome is negative in some rows", y < 0)
        offset = sieve.numbers(read_expression(model.offset), "the offset") if model.offset else offset
        if model.family != "gaussian":
            sieve.forbid(
                "the offset is absurd in some rows; it is a logarithm, as in log(days)", abs(offset) > LARGEST_OFFSET
            )

    factors = {text: sieve.values(factor.expression) for text, factor in formula.factors.items()}
    for text, factor in formula.factors.items():
        if not is_category(factor, factors[text]):
            sieve.check_numbers(factor.expression, factors[text], "the term")
    weights = sift_weights(sieve, model.weights)
    if time is not None and entry is not None:
        sieve.leave_out(NO_TIME_AT_RISK, time <= entry)

    kept = slice(None) if sieve.kept.all() else sieve.kept  # a slice copies nothing
    sample = Sample(
        np.empty(0),
        y[kept],
        weights[kept],
        offset[kept],
        sieve.people,
        None if time is None else time[kept],
        None if entry is None else entry[kept],
        _numbered([each[kept] for each in strata]) if strata else None,
    )
    return sample, outcome and outcome.take(kept), {text: own.take(kept) for text, own in factors.items()}


def _numbered(columns: list[Array]) -> Array:
    """A number for each combination of their values. It means nothing at any other site."""
    return np.asarray(pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns)))).ngroup(), int)


def _classes(
    gate: Gate, cohort: Cohort, outcome: Expression, values: Values, levels: Levels, positive: str | None
) -> tuple[str, ...]:
    """Of two words, the later in order counts as 1, as in R, and the fit says so."""
    name = shortened(outcome.text)
    if levels.problem == "rare":
        raise too_few(gate, f"a value of {name}", "the family binomial needs an outcome with two values")
    if levels.problem or len(levels.words) > 2:
        raise InputError(
            f"the family binomial needs an outcome with two values, and {name} has more; "
            'say which is the event, as in "I(grade >= 3) ~ ..."'
        )
    words = levels.checked(gate, cohort, outcome)
    if len(words) < 2:
        raise InputError(f"every complete row has the same {name}, so there is nothing to estimate")
    if positive is None:
        if values.kind == "numbers" and words != ("0", "1"):
            raise InputError(f"{name} is {words[0]} or {words[1]}; say which is the event, by `positive`")
        return words
    if set(words) in ({"0", "1"}, {"False", "True"}):
        positive = {"0": words[0], "False": words[0], "1": words[1], "True": words[1]}.get(positive, positive)
    if positive not in words:
        raise InputError(f"`positive` is {positive!r}, but {name} is {words[0]!r} or {words[1]!r}")
    return words if positive == words[1] else words[::-1]
