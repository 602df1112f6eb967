"""Asking the swarm about the holdout of a site, the host. Its inputs go to every member, and its labels stay."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import NoQuorum
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.permissions import Permission
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.evaluate.poll import PollOptions, joined_ballots, poll
from peerfuse.fusion.evaluate.recount import no_predictions
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.options import PredictOptions
from peerfuse.fusion.predict.predict import predict
from peerfuse.fusion.predictions import Predictions, joined
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather, gather_or_absent
from peerfuse.fusion.tasks import Classification, Task
from peerfuse.tables.rows import Rows

LEAST_ROWS = 5  # that any figure which leaves a site is about
MOST_BYTES = 64 << 20  # of all the inputs that one job passes round
BATCH_ROWS = 256  # so that a slow model stays inside `model_timeout`


class _Inputs(Frozen):
    rows: Rows


class Holdouts(NamedTuple):
    inputs: dict[str, Rows]  # by host
    absent: dict[str, str]  # the sites that were asked to host, and why they don't
    y: Array  # this member's own labels: none, unless it is a host


class Heard(NamedTuple):
    """The swarm's answer, which only the host reads."""

    said: Predictions
    silent: dict[str, str]  # the members that voted on none of the rows, and why
    problem: str = ""  # why the swarm as a whole refused some


def share_holdouts(me: Seat, task: Task, hosts: tuple[str, ...], least: int, most: int) -> Method[Holdouts]:
    """Each of `hosts` that can, and allows it, shows from `least` to `most` rows."""
    y = np.zeros(0, int if isinstance(task, Classification) else float)

    def own_inputs() -> _Inputs:
        nonlocal y
        if me.name not in hosts:
            raise ModelFailure("it was not asked")
        holdout = _holdout_to_share(me, task)
        order = _shuffled(holdout.rows, least, most, MOST_BYTES // len(hosts))
        assert holdout.y is not None
        y = holdout.y[order]
        return _Inputs(rows=holdout.rows.take(order))

    shown, absent = yield from gather_or_absent(_Inputs, compute(own_inputs))
    inputs = {name: own.rows for name, own in shown.items()}

    limit = None if me.refusal else me.site.rows_per_minute
    if limit and sum(map(len, inputs.values())) > limit:
        me.withdraw(f"it is over its limit of {limit:,} rows a minute")
    return Holdouts(inputs, {name: why for name, why in absent.items() if name in hosts}, y)


def _holdout_to_share(me: Seat, task: Task) -> Labelled:
    """With places for its classes, and without the rows whose number is only a fill value."""
    holdout = me.site.holdout
    if not me.allows("share_holdout"):
        raise ModelFailure("it doesn't allow share_holdout")
    if holdout is None or holdout.y is None:
        raise ModelFailure("it has no holdout_data")
    if isinstance(task, Classification):
        return Labelled(holdout.rows, task.places(holdout.y))
    if holdout.y.dtype.kind == "U":
        raise ModelFailure("its holdout has classes, but the swarm predicts a number")
    return holdout.take(np.abs(holdout.y - task.centre) <= task.limit)


def _shuffled(rows: Rows, least: int, most: int, most_bytes: int) -> Array:
    """The rows to share. A file may be sorted by its label, so they go in an order that no other site can undo."""
    count = min(len(rows), most, most_bytes * len(rows) // max(rows.nbytes, 1))
    if count < least:
        raise ModelFailure(f"it could share only {count} rows of its holdout, and under {least} would show the labels")
    secret = hashlib.sha256(rows.values.tobytes()).digest()
    return np.random.default_rng(int.from_bytes(secret)).permutation(len(rows))[:count]


def ask_about(
    me: Seat, facts: Facts, host: str, rows: Rows, rule: str, weighting: Weighting, coverage: float = 0.9
) -> Method[Heard | None]:
    """The job `predict` itself, with the host in the place of the opener."""
    seat = replace(me, opener=host, queries=0)
    parts: list[Predictions] = []
    silences: list[dict[str, str]] = []
    problem = ""

    for batch in _batches(rows):
        options = PredictOptions(rows=batch, rule=rule, coverage=coverage, weighting=weighting)
        try:
            fusion = yield from predict(seat, facts, options)
        except NoQuorum as error:  # raised on every member, or after the last sum, so all stay in step
            parts.append(no_predictions(facts.task, len(batch)))
            silences.append(error.missing)
            problem = str(error)
            continue
        if fusion:
            parts.append(fusion.said)
            silences.append({name: own.why for name, own in fusion.abstentions.items() if own.skips(len(batch)).all()})

    me.queries += seat.queries
    if me.name != host:
        return None
    silent = {name: why for name, why in silences[0].items() if all(name in others for others in silences)}
    return Heard(joined(parts), silent, problem)


def all_show_votes(me: Seat, permission: Permission) -> Method[bool]:
    """Whether single votes may be seen: there are no masks, and every site that votes has the permission."""
    if me.masked:
        return False
    willing = yield from gather(bool, me.refusal is not None or me.allows(permission))
    return all(willing.values())


def poll_about(me: Seat, facts: Facts, rows: Rows) -> Method[dict[str, Ballot]]:
    """The ballots of the members that vote on any of the rows."""
    anyone = replace(me, quorum=0, queries=0)
    parts = []
    for batch in _batches(rows):
        parts.append((yield from poll(anyone, facts, PollOptions(rows=batch))))
    me.queries += anyone.queries
    return {name: ballot for name, ballot in joined_ballots(parts).items() if ballot.ok.any()}


def _batches(rows: Rows) -> list[Rows]:
    return [rows.take(slice(start, start + BATCH_ROWS)) for start in range(0, len(rows), BATCH_ROWS)]
