"""Querying an expert that shows only its log-density."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.in_memory import run_alone
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, query
from peerfuse.fusion.tasks import NumberBallot, Peak
from peerfuse.jobs.predict.solvers.peaks import NEGLIGIBLE, ROUGH, find_peak
from peerfuse.tables.rows import Rows

IMPOSSIBLE = -1e18  # stands for a log-density of -inf, so that sums and differences stay finite
TAIL = 0.001  # the mass left out at each end of a peak's range
RUNGS = 2.0 ** np.arange(-50, 51)  # distances from a prediction at which to look for mass
LADDERS = 3  # of those, end to end, so that the target's unit may be anything from 1e-75 to 1e75


def ask_density(me: Seat, ballot: NumberBallot, rows: Rows, y: Array) -> Array:
    """The black box's log-density at each row of `y`. Rows that it answers with NaN are struck off the ballot."""
    values = np.zeros(y.shape)
    if ballot.ok.any():
        values[ballot.ok] = _log_density(me, rows.take(ballot.ok), y[ballot.ok])

    broken = np.asarray(np.isnan(values).any(axis=1))
    if broken.any():
        ballot.strike(broken, "the model returned NaN or an impossible value")
        values[broken] = 0
        if not ballot.ok.any():
            raise ModelFailure(ballot.why)
    return np.asarray(np.maximum(values, IMPOSSIBLE))


def locate_peak(me: Seat, ballot: NumberBallot, rows: Rows) -> None:
    """Give the ballot the density's own mean, spread and peak."""

    def log_density(y: Array) -> Method[Array]:
        return query(lambda: ask_density(me, ballot, rows, y))

    def as_chosen(y: Array) -> Method[Array]:
        return query(lambda: y)

    shape = run_alone(find_peak(log_density, as_chosen, *_bracket(me, ballot, rows), ROUGH))
    mean, std = shape.moments()
    ballot.mean = np.where(ballot.ok, mean, 0.0)
    ballot.std = np.where(ballot.ok, np.maximum(std, 1e-100), 1.0)

    step = ballot.std / 100
    left, top, right = ask_density(me, ballot, rows, shape.mode[:, None] + step[:, None] * [-1, 0, 1]).T
    width = np.minimum(ballot.std, step / np.sqrt(np.clip(2 * top - left - right, 1e-12, 1)))
    ballot.peak = Peak(shape.mode, width, shape.quantile(TAIL), shape.quantile(1 - TAIL))


def _bracket(me: Seat, ballot: NumberBallot, rows: Rows) -> tuple[Array, Array]:
    """For each row, a range that holds all the mass that matters."""
    if hasattr(me.expert.model, "y_range"):
        low, high = me.expert.model.y_range
        return np.full(len(rows), float(low)), np.full(len(rows), float(high))

    widths, units = np.ones(len(rows)), np.ones(len(rows))
    pending = ballot.ok.copy()
    for _ in range(LADDERS):
        if not pending.any():
            break
        furthest = _furthest_mass(me, rows.take(pending), ballot.mean[pending], units[pending])
        widths[pending] = 4 * units[pending] * np.maximum(furthest, RUNGS[0])

        # Where the mass ends below the first rung or above the last, go on with the next ladder that way.
        units[pending] *= np.where(furthest == 0, RUNGS[0], RUNGS[-1]) ** 2
        pending[pending] = (furthest == 0) | (furthest == RUNGS[-1])
    return ballot.mean - widths, ballot.mean + widths


def _furthest_mass(me: Seat, rows: Rows, start: Array, units: Array) -> Array:
    """Step away from the prediction both ways, and find the furthest rung that still has mass, or else zero."""
    offsets = np.concatenate([-RUNGS, [0], RUNGS])
    with np.errstate(all="ignore"):
        values = _log_density(me, rows, start[:, None] + np.outer(units, offsets))
    values = np.nan_to_num(values, nan=-np.inf)
    inside = values >= values.max(axis=1, keepdims=True) - NEGLIGIBLE
    return np.asarray(np.where(inside, np.abs(offsets), 0).max(axis=1))


def _log_density(me: Seat, rows: Rows, y: Array) -> Array:
    me.queries += y.size
    return me.expert.log_density(me.expert.inputs.tidy(rows)[0], y)
