"""From counts on a grid of times to the steps of a curve."""

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.jobs.study.sites.time_grid import Grid

MOST_DOUBT = 0.0025  # the spread of a weighted curve's distance from the exact one, beyond which it is not shown


class Curve(Frozen):
    """Of one cause in one group. Each array has a figure for each step."""

    group: str
    cause: str
    rows: int  # of the group
    times: Array
    at_risk: Array  # just before the step's first event
    events: Array
    incidence: Array  # with one cause, 1 - survival
    variance: Array


def step_ends(grid: Grid, group: int, outcome: int, newcomers: Array, min_count: int) -> Array:
    """The slots at which a curve is shown. Each step has enough people's events, and the last takes any left over.

    A curve stops where too few are still at risk, since its end would be the latest time that anyone has.
    """
    stretch, point = grid.rows[group, outcome].reshape(-1, 2).T
    before_stretch, before_point = grid.at_risk[group].reshape(-1, 2).T
    usable = np.logical_and.accumulate(np.where(point > 0, before_point, before_stretch) >= min_count)
    with_events = np.flatnonzero(usable & (stretch + point > 0))

    ends, gathered = [], 0
    for place in with_events:
        gathered += newcomers[place]
        if gathered >= min_count:
            ends.append(place)
            gathered = 0
    return np.asarray(2 * np.array([*ends[:-1], with_events[-1]] if ends else [], int) + 1)


def product_limit(grid: Grid, group: int, outcome: int, ends: Array, name: str, cause: str) -> Curve:
    """Aalen and Johansen's estimate, with its variance by the delta method. With one cause, that is Greenwood's."""
    n, own, any_cause = (
        np.maximum(grid.at_risk[group], 1.0),
        grid.rows[group, outcome],
        grid.rows[group, 1:].sum(axis=0),
    )
    alive_before = np.append(1, np.cumprod(1 - any_cause / n)[:-1])
    incidence = np.cumsum(alive_before * own / n)

    # The sum over earlier slots j of (F - F_j)² a_j - 2 (F - F_j) b_j + c_j, multiplied out.
    a = np.where(n > any_cause, any_cause / (n * np.maximum(n - any_cause, 1)), 0)
    b, c = alive_before * own / n**2, alive_before**2 * own * (n - own) / n**3
    constant, linear = np.cumsum(a * incidence**2 + 2 * b * incidence + c), np.cumsum(a * incidence + b)
    variance = incidence**2 * np.cumsum(a) - 2 * incidence * linear + constant

    so_far = np.append(0, np.cumsum(own)[ends])
    first_events = np.searchsorted(np.cumsum(own), so_far[:-1], "right")
    return Curve(
        group=name,
        cause=cause,
        rows=grid.at_risk[group, 0],
        times=grid.points[ends // 2],
        at_risk=grid.at_risk[group, first_events],
        events=np.diff(so_far),
        incidence=np.minimum(incidence[ends], 1),
        variance=np.maximum(variance[ends], 0),
    )


def weighted(
    curve: Curve, grid: Grid, group: int, ends: Array, times: Array, is_event: Array, weights: Array
) -> Method[Curve]:
    """The weighted curve with the same steps, from this site's rows of the group.

    Weights are added up only by whole steps, since the total of one slot would be one person's weight. Survival over
    a step is exactly 1 - D / E, if each row that is censored in it is taken out of E by the share of the step's fall
    that comes after it. That share is taken from the unweighted curve. The error that this leaves grows as the rows run
    out, so the curve stops once it could matter. The variance is Greenwood's, by the effective number at risk.
    """
    events = grid.rows[group, 1]
    alive = np.cumprod(1 - events / np.maximum(grid.at_risk[group], 1))
    steps = np.searchsorted(ends, np.arange(len(alive)))  # of each slot; those past the last step get one more
    at_start, at_end = np.append(1, alive[ends])[steps], np.append(alive[ends], 0)[steps]
    with np.errstate(divide="ignore", invalid="ignore"):
        missed = np.clip(np.nan_to_num((1 - at_end / alive) / (1 - at_end / at_start)), 0, 1)

    def by_step(slots: Array, values: Array) -> Array:
        return np.bincount(steps[slots], values, len(ends) + 1)

    def own() -> Array:
        slots, terms = grid.slots(times), []
        for each in (weights, weights**2):
            at_risk = np.cumsum(by_step(slots, each)[::-1])[::-1]
            terms += [by_step(slots, each * is_event), at_risk - by_step(slots, each * missed[slots] * ~is_event)]
        midway = by_step(slots, weights * np.sqrt(missed * (1 - missed))[slots] * ~is_event)
        return np.array([*terms, midway])[:, :-1]

    fallen, exposed, fallen_squares, exposed_squares, midway = yield from add_up((yield from compute(own)))
    ratios = np.maximum(1 - fallen / exposed, 0)
    survival = np.cumprod(ratios)
    log_variance = np.cumsum((1 - ratios) / np.where(ratios > 0, ratios, 1) * exposed_squares / exposed**2)

    # A share is in doubt as far as the step's events differ in weight, and most of all in the middle of the step.
    uneven = np.sqrt(np.maximum(fallen_squares / fallen**2 - 1 / curve.events, 0))
    moved = (1 - ratios) * uneven * midway / exposed
    doubt = np.sqrt(np.cumsum((np.append(1, survival[:-1]) * moved) ** 2))
    figures = {"incidence": 1 - survival, "variance": survival**2 * log_variance}
    figures |= {"times": curve.times, "at_risk": curve.at_risk, "events": curve.events}
    return curve.model_copy(update={name: each[doubt <= MOST_DOUBT] for name, each in figures.items()})
