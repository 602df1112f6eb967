"""Eq. 1 for experts of any shape: summing log-densities on shared grids."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.predict.casting import IMPOSSIBLE, ask_density
from peerfuse.fusion.predict.peaks import THOROUGH, find_peak
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.rule import Fused
from peerfuse.fusion.runtime.steps import Method, Seat, Sum, Total, add_up, decide, query
from peerfuse.tables.rows import Rows

GAUSSIAN_REACH = 5.0  # standard deviations


class Recount(Exception):
    """A site lost votes part-way. The sums so far still hold them, so the solver must start again."""


def log_density(me: Seat, ballot: Ballot, rows: Rows, y: Array) -> Method[Array | None]:
    """This site's log-density at each row of `y`, or None if asking for it cost the site some votes."""
    if me.site.expert.kind != "density" or ballot.failure is not None:
        me.queries += y[ballot.ok].size
        return np.asarray(np.maximum(-(((y - ballot.mean[:, None]) / ballot.std[:, None]) ** 2) / 2, IMPOSSIBLE))
    before = ballot.ok.sum()
    try:
        values = yield from query(lambda: ask_density(me, ballot, rows, y))
    except ModelFailure as failure:
        ballot.ok, ballot.failure = np.zeros(len(rows), bool), str(failure)
        return None
    return values if ballot.ok.sum() == before else None


def add_or_recount(values: Array | None, shape: tuple[int, ...]) -> Method[Array]:
    # A site that drops out adds noise, so that under masks the spoilt total shows nothing of those who remain.
    spoilt = values is None
    total: Total = yield Sum(np.random.default_rng().normal(0, 1e30, shape) if spoilt else values, spoilt or None)
    if total.notes:
        raise Recount
    return np.asarray(total.values)


def search(me: Seat, ballot: Ballot, rows: Rows, power: Array, rule: str, coverage: float) -> Method[Fused]:
    low, high = ballot.span or (ballot.mean - GAUSSIAN_REACH * ballot.std, ballot.mean + GAUSSIAN_REACH * ballot.std)
    ends = np.stack([low, high]) * ballot.ok
    count, powers, *sums = yield from add_up(np.vstack([ballot.ok, power, ends]))
    middle = np.array(sums) / np.maximum(count, 1)
    # The product peaks between its factors' peaks. A sum can't give their least and greatest, but it can bound
    # them: no value is further from the mean than the root of the sum of all squared distances.
    reach = np.sqrt((yield from add_up((ends - middle) ** 2 * ballot.ok)))
    low, high = np.where(count > 0, middle[0] - reach[0], 0), np.where(count > 0, middle[1] + reach[1], 1)
    share = power if rule == "poe" else power / np.where(powers > 0, powers, 1)

    def product(y: Array) -> Method[Array]:
        values = yield from log_density(me, ballot, rows, y)
        return (yield from add_or_recount(None if values is None else values * share[:, None], y.shape))

    shape = yield from find_peak(product, lambda y: decide(me, y), low, high, THOROUGH)
    tail = (1 - coverage) / 2
    return Fused(shape.mode, shape.moments()[1], lower=shape.quantile(tail), upper=shape.quantile(1 - tail))
