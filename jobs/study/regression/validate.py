"""The job that leaves out each site in turn: the others fit the model, and that site scores it on its own rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.likelihood.families import expected
from peerfuse.fusion.likelihood.newton import NoEstimate, Shape, maximise
from peerfuse.fusion.pooled.quantiles import pooled_quantiles
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, gather
from peerfuse.jobs.study.regression.checks import REMEDY
from peerfuse.jobs.study.regression.fit import Problem, prepare
from peerfuse.jobs.study.regression.one_site import SiteFigures, alone, too_small, without_telling_sizes
from peerfuse.jobs.study.regression.specification import CoxModel, FitOptions, GlmModel
from peerfuse.jobs.study.sites.cohort import enrol, study_job
from peerfuse.jobs.study.sites.sieve import Analysed

BANDS = (0.2, 0.4, 0.6, 0.8)  # quantiles of the events' times, between which the baseline hazard is taken as level


class Score(SiteFigures):
    """NaN is a figure that is undefined there."""

    discrimination: float  # the AUC, Harrell's C, or for numbers the share of their variance that is explained
    slope: float
    observed_over_expected: float


class Validation(Analysed):
    classes: tuple[str, ...]
    sites: dict[str, Score | str]  # or why it has none


def validate(me: Seat, facts: Facts, options: FitOptions) -> Method[Validation]:
    model = options.model
    if model.weights or (model.entry or model.strata if isinstance(model, CoxModel) else model.sites != "pooled"):
        raise InputError("validate takes no weights, entry, strata or site effects")
    cohort = yield from enrol(me, facts, options.study, model.expressions, f"its own scores of {model}")
    cohort.require_by_site(me, "validate")
    sampled, problem = yield from prepare(me, cohort, model)
    rows = problem.rows
    likelihood = yield from compute(partial(rows.sample.likelihood, model))
    edges = (yield from _band_edges(problem)) if isinstance(model, CoxModel) else None

    why_not = yield from gather(str, None if me.refusal else too_small(me.gate, model, rows.sample))
    own: Score | str | None = why_not.get(me.name)
    for name in (name for name, why in why_not.items() if not why):
        is_left_out = name == me.name
        shape = (lambda estimates: Shape.flat(len(estimates))) if is_left_out else likelihood.shape
        try:
            estimates, _shape = yield from maximise(shape, rows.start, rows.terms, REMEDY, model.penalty)
        except NoEstimate as error:
            own = f"without it there is no fit: {error}" if is_left_out else own
            continue
        scores = rows.sample.x @ estimates + rows.own_means @ estimates
        foreseen = None if edges is None else (yield from _expected_events(problem, scores, edges, is_left_out))
        if is_left_out:
            own = yield from compute(partial(_score, problem, scores, foreseen))

    sites = yield from gather(Score | str, own)  # type: ignore[arg-type]
    sites = without_telling_sizes(me.gate, problem.all_rows, sites)
    return Validation(provenance=sampled.provenance, classes=sampled.classes, sites=sites)


def _band_edges(problem: Problem) -> Method[Array]:
    sample, events, least = problem.rows.sample, problem.rows.events, problem.gate.min_count
    assert sample.time is not None
    inner = np.empty(0)
    if events >= 2 * least * (len(BANDS) + 1):
        (inner,) = yield from pooled_quantiles(sample.time[sample.y == 1, None], np.array([events]), BANDS, least)
    return np.unique([0, *inner[inner > 0], np.inf])


def _expected_events(problem: Problem, scores: Array, edges: Array, is_left_out: bool) -> Method[float]:
    """At this site, if it had the baseline hazard of those that are not left out."""
    sample = problem.rows.sample
    assert sample.time is not None
    bands = np.maximum(np.searchsorted(edges, sample.time) - 1, 0)
    exposures = np.exp(scores) @ (np.clip(sample.time[:, None], edges[:-1], edges[1:]) - edges[:-1])
    own = np.array([np.bincount(bands, sample.y, len(exposures)), exposures / problem.rows.event_times.spread])
    events, exposed = yield from add_up(own * (not is_left_out))
    return float(own[1] @ (events / np.where(exposed > 0, exposed, np.inf)))


def _score(problem: Problem, scores: Array, foreseen: float | None) -> Score:
    """`foreseen` is a Cox model's expected number of events."""
    model, sample, unit = problem.model, problem.rows.sample, problem.rows.outcome
    y, events = unit.centre + unit.spread * sample.y, int(np.count_nonzero(sample.y))
    if isinstance(model, CoxModel):
        assert sample.time is not None
        discrimination = concordance(scores, sample.time, y == 1)
    else:
        means = unit.centre + unit.spread * expected(model.family, scores + sample.offset)
        foreseen = float(means.sum())
        if model.family == "binomial":
            discrimination = concordance(means, 1 - y, y == 1)
        else:
            discrimination = 1 - np.mean((y - means) ** 2) / y.var() if y.var() else math.nan

    return Score(
        rows=len(y),
        events=events if model.family in ("cox", "binomial") else None,
        discrimination=discrimination,
        slope=_calibration_slope(problem, scores),
        observed_over_expected=y.sum() / foreseen if foreseen else math.nan,
    )


def _calibration_slope(problem: Problem, scores: Array) -> float:
    """The estimate for the model's score, as the one term of the site's own model."""
    spread = scores.std()
    if spread < 1e-9:
        return math.nan
    model = problem.model.model_copy(update={"sites": "fixed"} if isinstance(problem.model, GlmModel) else {})
    likelihood = replace(problem.rows.sample, x=((scores - scores.mean()) / spread)[:, None]).likelihood(model)
    try:
        return float(alone(maximise(likelihood.shape, np.zeros(1), ["score"], "")).estimates[0] / spread)
    except NoEstimate:
        return math.nan


def concordance(scores: Array, times: Array, events: Array) -> float:
    """Harrell's C: of the pairs in which one row's event is known to come first, the share where it scores higher.

    Equal scores count a half. The pairs are counted bit by bit of the scores' ranks, with one sort for each bit.
    """
    turns = 2 * np.unique(times, return_inverse=True)[1] + ~events  # a censoring follows the events at its time
    ranks, span = np.unique(scores, return_inverse=True)[1], turns.max() + 1

    def later(among: Array, wanted: Array, counted: Array) -> int:
        """For the `counted` events: how many later rows have the `among` that the event wants."""
        keys = np.sort(among * span + turns)
        starts = wanted[counted] * span
        return int(
            (np.searchsorted(keys, starts + span) - np.searchsorted(keys, starts + turns[counted], "right")).sum()
        )

    pairs, tied = later(0 * ranks, 0 * ranks, events), later(ranks, ranks, events)
    heads = (ranks >> bit for bit in range(int(ranks.max()).bit_length()))
    lower = sum(later(head, head - 1, events & (head % 2 == 1)) for head in heads)
    return (lower + tied / 2) / pairs if pairs else math.nan


VALIDATE = study_job("study validate", FitOptions, Validation, validate)
