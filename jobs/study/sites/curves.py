"""The job for Kaplan-Meier curves with the log-rank test, and for cumulative incidence with competing risks."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import pinvh

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.people import People
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.sums import REALS
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.language.expressions import read_expression
from peerfuse.jobs.study.language.syntax import Expression, shortened
from peerfuse.jobs.study.language.values import Values
from peerfuse.jobs.study.likelihoods.cox import PartialLikelihood
from peerfuse.jobs.study.likelihoods.glm import score_products
from peerfuse.jobs.study.sites import weights as weighing
from peerfuse.jobs.study.sites.cohort import Cohort, enrol, study_job
from peerfuse.jobs.study.sites.levels import find_groups, find_levels
from peerfuse.jobs.study.sites.product_limit import Curve, product_limit, step_ends, weighted
from peerfuse.jobs.study.sites.sieve import Analysed, Sieve
from peerfuse.jobs.study.sites.support import add_up_each, supported_moments, too_few
from peerfuse.jobs.study.sites.time_grid import LATEST, Grid, count_on_grid

MOST_CAUSES = 20


class CurveOptions(Frozen):
    study: Definition
    time: str
    event: str
    by: str | None = None
    weights: weighing.Weights = None
    censored: str | None = None  # with competing risks, the value of `event` that is no cause


class Curves(Analysed):
    curves: list[Curve]
    logrank: tuple[float, int] | None = None  # chi-squared, and its degrees of freedom


class _Rows(NamedTuple):
    """A site's own."""

    times: Array
    outcomes: Array  # 0 if censored, or else the cause's place, from 1
    groups: Array
    weights: Array
    people: People


def curves(me: Seat, facts: Facts, options: CurveOptions) -> Method[Curves]:
    gate, competing = me.gate, options.censored is not None
    time, event = read_expression(options.time), read_expression(options.event)
    by = read_expression(options.by) if options.by else None
    if competing and options.weights:
        raise InputError("cumulative incidence takes no weights")
    what = f"curves of {event.text} over {time.text}" + (f" by {by.text}" if by else "")
    what += f", weights {weighing.weights_in_short(options.weights)}" if options.weights else ""
    expressions = [time, event, *filter(None, [by]), *weighing.weight_expressions(options.weights)]
    cohort = yield from enrol(me, facts, options.study, expressions, what)
    sieve = Sieve(cohort, gate)

    def sift() -> tuple[Array, Values, Values | None, Array]:
        times = sieve.numbers(time, "the time")
        sieve.forbid(
            f"the time {shortened(time.text)} is negative or absurd in some rows; use `where`, or maximum(time, 0)",
            (times < 0) | (times > LATEST),
        )
        events = sieve.values(event) if competing else Values("truths", sieve.events(event).astype(float))
        labels, weights = sieve.values(by) if by else None, weighing.sift_weights(sieve, options.weights)
        kept = sieve.kept
        return times[kept], events.take(kept), labels and labels.take(kept), weights[kept]

    times, events, labels, weights = yield from compute(sift)
    provenance = yield from sieve.counted(weighing.NO_WEIGHT)
    people = sieve.people
    names, groups = yield from find_groups(me, cohort, people, by, labels, len(times))
    causes: tuple[str, ...] = ("event",)
    outcomes = events.data.astype(int)
    if options.censored is not None:
        causes, outcomes = yield from _causes(gate, cohort, people, event, events, options.censored)
    if options.weights:
        weights = yield from _checked_weights(gate, people, weights, groups, len(names))
    rows = _Rows(times, outcomes, groups, weights, people)

    shape = len(names), 1 + len(causes)
    grid = yield from count_on_grid(times, groups, outcomes, shape, provenance.count.used, gate.min_count)
    newcomers = yield from gate.pooled((yield from compute(partial(_first_events, grid, rows))))
    found, withheld = [], []
    for group, cause in np.ndindex(len(names), len(causes)):
        ends = step_ends(grid, group, 1 + cause, newcomers[group, cause], gate.min_count)
        curve = product_limit(grid, group, 1 + cause, ends, names[group], causes[cause])
        if options.weights and len(ends):
            inside = groups == group
            curve = yield from weighted(curve, grid, group, ends, times[inside], outcomes[inside] > 0, weights[inside])
        found.append(curve)
        if curve.events.sum() < grid.rows[group, 1 + cause].sum():
            subject = f"the curve of {names[group]}" + (f" for the cause {causes[cause]}" if competing else "")
            withheld.append(f"the end of {subject}" if len(curve.times) else subject)

    if not grid.rows[:, 1:].any():
        raise InputError(f"no complete row has the event {shortened(event.text)}, so there is no curve")
    logrank = None if competing or len(names) < 2 else (yield from _logrank(rows, len(names), bool(options.weights)))
    return Curves(provenance=provenance.withholding(*withheld), curves=found, logrank=logrank)


def _causes(
    gate: Gate, cohort: Cohort, people: People, event: Expression, values: Values, censored: str
) -> Method[tuple[tuple[str, ...], Array]]:
    """Their names, and each row's outcome."""
    values = Values("numbers", values.data) if values.kind == "truths" else values
    (levels,) = yield from find_levels(gate, people, [values])
    found = levels.checked(gate, cohort, event)
    if values.kind == "words" and censored not in found:
        raise InputError(f"say which value of {event.text} means no event, by `censored`; it has {', '.join(found)}")
    causes = tuple(word for word in found if word != censored)
    if not 0 < len(causes) <= MOST_CAUSES:
        raise InputError(f"{shortened(event.text)} has {len(causes)} causes; it needs from 1 to {MOST_CAUSES}")
    return causes, values.places((censored, *causes)).astype(int)


def _checked_weights(gate: Gate, people: People, weights: Array, groups: Array, count: int) -> Method[Array]:
    """They come back with a mean near 1."""
    by_group = np.where(groups[:, None] == np.arange(count), weights[:, None], np.nan)
    moments = yield from supported_moments(gate, people, by_group)
    if not moments.supported.all():
        raise too_few(gate, "the spread of the weights", weighing.REMEDY)
    return np.asarray(weights / moments.means.mean())


def _first_events(grid: Grid, rows: _Rows) -> Array:
    """As [groups, causes, points]: the people whose first such event is there. None is then counted twice in a step."""
    groups, outcomes, slots = grid.rows.shape
    kinds, cells = rows.groups * outcomes + rows.outcomes, grid.slots(rows.times) // 2
    if rows.people is not None:
        order = np.argsort(cells, kind="stable")
        _, first = np.unique((rows.people * groups * outcomes + kinds)[order], return_index=True)
        kinds, cells = kinds[order[first]], cells[order[first]]
    counted = np.bincount(kinds * (slots // 2) + cells, minlength=grid.rows.size // 2)
    return counted.reshape(groups, outcomes, -1)[:, 1:]


def _logrank(rows: _Rows, groups: int, has_weights: bool) -> Method[tuple[float, int]]:
    """The score test of a Cox model stratified by site. With weights, its variance is the robust one."""

    def own() -> tuple[Array, Array]:
        x = (rows.groups[:, None] == np.arange(1, groups)).astype(float)
        risks = PartialLikelihood(x, rows.times, rows.outcomes > 0, rows.weights, efron=False).at(np.zeros(groups - 1))
        variance = (
            score_products(risks.scores(), rows.people) if has_weights else risks.information(risks.tie_corrections)
        )
        return risks.gradient(), variance

    excess, variance = yield from add_up_each(REALS, *(yield from compute(own)))
    inverse, freedom = pinvh(variance, atol=1e-9, rtol=1e-10, return_rank=True)
    return float(excess @ inverse @ excess), int(freedom)


CURVES = study_job("study curves", CurveOptions, Curves, curves)
