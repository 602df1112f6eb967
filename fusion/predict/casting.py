"""One site's vote on a batch, and the record of who voted on which row."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict import distance as support
from peerfuse.fusion.predict.peaks import NEGLIGIBLE, ROUGH, Shape, find_peak
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.in_memory import run_alone
from peerfuse.fusion.runtime.steps import Method, Seat, query
from peerfuse.tables.rows import Rows

IMPOSSIBLE = -1e18  # stands for a log-density of -inf, so that sums and differences stay finite


def cast(me: Seat, facts: Facts, rows: Rows, with_distance: bool) -> Method[Ballot]:
    try:
        if me.refusal:
            raise ModelFailure(me.refusal)
        ballot = yield from query(lambda: ask_expert(me, facts, rows, with_distance))
    except ModelFailure as failure:
        ballot = Ballot.blank(len(rows), facts, str(failure))
    return ballot


def ask_expert(me: Seat, facts: Facts, rows: Rows, with_distance: bool) -> Ballot:
    site, expert = me.site, me.site.expert
    if with_distance and site.train is None:
        raise ModelFailure("it has no train_data")
    me.queries += len(rows)
    vote = expert.vote(rows)
    if facts.classes:
        placing = np.eye(len(facts.classes))[[facts.class_index[name] for name in expert.classes]]
        proba = vote.values / np.where(vote.ok, vote.values.sum(axis=1), 1)[:, None] @ placing
        ballot = Ballot(vote.ok, np.zeros(len(rows)), np.ones(len(rows)), proba, placing.sum(axis=0) > 0)
        ballot.error = site.error or 0.5
    else:
        std = np.where(vote.ok, vote.values[:, 1], 1.0) if vote.why else vote.values[:, 1]
        ballot = Ballot(vote.ok, vote.values[:, 0], std, error=site.misfit)
    ballot.why = vote.why
    if expert.kind == "density":
        _locate(me, ballot, rows)
    if with_distance:
        ballot.distance = support.distance(site, facts, rows)
    return ballot


def ask_density(me: Seat, ballot: Ballot, rows: Rows, y: Array) -> Array:
    """The black box's log-density at each row of `y`. Rows that it answers with NaN are struck off the ballot."""
    expert, values = me.site.expert, np.zeros(y.shape)
    if ballot.ok.any():
        me.queries += y[ballot.ok].size
        values[ballot.ok] = expert.log_density(expert.inputs.tidy(rows.take(ballot.ok))[0], y[ballot.ok])
    if (broken := np.isnan(values).any(axis=1)).any():
        ballot.ok, ballot.why = ballot.ok & ~broken, "the model returned NaN or an impossible value"
        values[broken] = 0
        if not ballot.ok.any():
            raise ModelFailure(ballot.why)
    return np.asarray(np.maximum(values, IMPOSSIBLE))


def _locate(me: Seat, ballot: Ballot, rows: Rows) -> None:
    """Give a density its own peak, mean and spread."""

    def log_density(y: Array) -> Method[Array]:
        return query(lambda: ask_density(me, ballot, rows, y))

    low, high = _bracket(me, me.site.expert, ballot, rows)
    shape: Shape = run_alone(find_peak(log_density, lambda y: query(lambda: y), low, high, ROUGH))
    mean, std = shape.moments()
    ballot.mode, ballot.span = shape.mode, (shape.quantile(0.001), shape.quantile(0.999))
    ballot.mean, ballot.std = np.where(ballot.ok, mean, 0.0), np.where(ballot.ok, np.maximum(std, 1e-100), 1.0)
    step = ballot.std / 100
    left, top, right = ask_density(me, ballot, rows, shape.mode[:, None] + step[:, None] * [-1, 0, 1]).T
    ballot.width = np.minimum(ballot.std, step / np.sqrt(np.clip(2 * top - left - right, 1e-12, 1)))


def _bracket(me: Seat, expert: Expert, ballot: Ballot, rows: Rows) -> tuple[Array, Array]:
    if hasattr(expert.model, "y_range"):
        low, high = expert.model.y_range
        return np.full(len(rows), float(low)), np.full(len(rows), float(high))
    # Step away from the prediction at every scale, and keep all that still has mass.
    reach = 2.0 ** np.arange(-50, 51)
    offsets = np.concatenate([-reach, [0], reach])
    with np.errstate(all="ignore"):
        tidy = expert.inputs.tidy(rows.take(ballot.ok))[0]
        values = np.nan_to_num(expert.log_density(tidy, ballot.mean[ballot.ok, None] + offsets), nan=-np.inf)
    me.queries += values.size
    widths = np.ones(len(rows))
    inside = values >= values.max(axis=1, keepdims=True) - NEGLIGIBLE
    widths[ballot.ok] = 4 * np.where(inside, np.abs(offsets), reach[0]).max(axis=1)
    return ballot.mean - widths, ballot.mean + widths
