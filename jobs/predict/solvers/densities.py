"""Eq. 1 for experts of any shape: summing log-densities on shared grids."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, add_up, decide, query
from peerfuse.fusion.runtime.sums import REALS_IN_ANY_UNIT
from peerfuse.fusion.tasks import NumberBallot, Numbers
from peerfuse.jobs.predict.solvers.own_density import IMPOSSIBLE, ask_density
from peerfuse.jobs.predict.solvers.peaks import THOROUGH, find_peak
from peerfuse.tables.rows import Rows

GAUSSIAN_REACH = 5.0  # standard deviations


class Recount(Exception):
    """A site lost votes part-way. The sums so far still hold them, so the solver must start again."""


def log_density(me: Seat, ballot: NumberBallot, rows: Rows, y: Array) -> Method[Array | None]:
    """This site's log-density at each row of `y`, or None if asking for it cost the site some votes."""
    if ballot.peak is None or ballot.failure is not None:
        me.queries += y[ballot.ok].size
        z = (y - ballot.mean[:, None]) / ballot.std[:, None]
        return np.asarray(np.maximum(-(z**2) / 2, IMPOSSIBLE))

    votes = ballot.ok.sum()
    try:
        values = yield from query(lambda: ask_density(me, ballot, rows, y))
    except ModelFailure as failure:
        ballot.fail(str(failure))
        return None
    return values if ballot.ok.sum() == votes else None


def add_or_recount(values: Array | None, shape: tuple[int, ...]) -> Method[Array]:
    if values is None:  # add noise, so that under masks the spoilt total shows nothing of those who remain
        total: Total = yield Sum(np.random.default_rng().normal(0, 1e30, shape), note="spoilt")
    else:
        total = yield Sum(values)
    if total.notes:
        raise Recount
    return np.asarray(total.values)


def search(
    me: Seat, ballot: NumberBallot, rows: Rows, power: Array, tempered: bool, coverage: float
) -> Method[Numbers]:
    """The product's highest peak, its spread and its central interval."""
    low, high = yield from _bracket(ballot)
    if tempered:
        powers = yield from add_up(power)
        power = power / np.where(powers > 0, powers, 1)

    def product(y: Array) -> Method[Array]:
        values = yield from log_density(me, ballot, rows, y)
        return (yield from add_or_recount(None if values is None else values * power[:, None], y.shape))

    shape = yield from find_peak(product, lambda y: decide(me, Array, y), low, high, THOROUGH)
    tail = (1 - coverage) / 2
    return Numbers(shape.mode, shape.moments()[1], shape.quantile(tail), shape.quantile(1 - tail))


def _bracket(ballot: NumberBallot) -> Method[tuple[Array, Array]]:
    """The product peaks between its factors' peaks. A sum can't give their least and greatest, but it can bound
    them: no value is further from the mean than the root of the sum of all squared distances."""
    if ballot.peak:
        ends = np.stack([ballot.peak.low, ballot.peak.high])
    else:
        ends = ballot.mean + np.outer([-GAUSSIAN_REACH, GAUSSIAN_REACH], ballot.std)
    ends = np.where(ballot.ok, ends, 0)

    totals = yield from add_up(np.vstack([ballot.ok, ends]), REALS_IN_ANY_UNIT)
    voters = totals[0]
    middle = totals[1:] / np.maximum(voters, 1)
    reach = np.sqrt((yield from add_up((ends - middle) ** 2 * ballot.ok, REALS_IN_ANY_UNIT)))
    return np.where(voters > 0, middle[0] - reach[0], 0), np.where(voters > 0, middle[1] + reach[1], 1)
