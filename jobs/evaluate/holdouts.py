"""Asking the swarm about the holdout of a site, the host. Its inputs go to every member, and its labels stay."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import NoQuorum
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.people import People, count_people, one_row_each
from peerfuse.experts.permissions import Permission
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather, gather_or_absent
from peerfuse.fusion.survey.fills import check_target
from peerfuse.fusion.tasks import Ballot, Predictions, Task, joined
from peerfuse.jobs.evaluate.poll import PollOptions, joined_ballots, poll
from peerfuse.jobs.predict.job import predict
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.tables.rows import Rows

MOST_BYTES = 64 << 20  # of all the inputs that one job passes round
BATCH_ROWS = 256  # so that a slow model stays inside `model_timeout`


class _Inputs(Frozen):
    rows: Rows


class Holdouts(NamedTuple):
    inputs: dict[str, Rows]  # by host
    absent: dict[str, str]  # the sites that were asked to host, and why they don't
    y: Array  # this member's own labels: none, unless it is a host
    people: People  # whose those are


class Heard(NamedTuple):
    """The swarm's answer, which only the host reads."""

    said: Predictions
    silent: dict[str, str]  # the members that voted on none of the rows, and why
    problem: str = ""  # why the swarm as a whole refused some


def share_holdouts(
    me: Seat, task: Task, hosts: tuple[str, ...], least: int, most: int, one_each: bool = False
) -> Method[Holdouts]:
    """Each of `hosts` that can, and allows it, shows up to `most` rows of `least` people, or `one_each`."""
    y, people = np.zeros(0, task.dtype), None

    def own_inputs() -> _Inputs:
        nonlocal y, people
        if me.name not in hosts:
            raise ModelFailure("it was not asked")
        holdout = _holdout_to_share(me, task)
        if one_each:
            holdout = holdout.take(one_row_each(holdout.people, len(holdout.rows)))
        holdout = holdout.take(_shuffled(holdout.rows, most, MOST_BYTES // len(hosts), me.gate.min_count))
        if count_people(holdout.people, np.ones(len(holdout.rows), bool)) < least:
            raise ModelFailure(f"it could share the rows of under {least} people, which would show their labels")
        assert holdout.y is not None
        y, people = holdout.y, holdout.people
        return _Inputs(rows=holdout.rows)

    shown, absent = yield from gather_or_absent(_Inputs, compute(own_inputs))
    inputs = {name: own.rows for name, own in shown.items()}
    me.count_rows(sum(map(len, inputs.values())))
    return Holdouts(inputs, {name: why for name, why in absent.items() if name in hosts}, y, people)


def _holdout_to_share(me: Seat, task: Task) -> Labelled:
    """With its target encoded, and without the rows where that can't be done."""
    holdout = me.site.holdout
    if not me.allows("share_holdout"):
        raise ModelFailure("it doesn't allow share_holdout")
    if holdout is None or holdout.y is None:
        raise ModelFailure("it has no holdout_data")
    check_target(me.site, holdout, task)
    y = task.encode(holdout.y)
    if np.isnan(y).all():
        raise ModelFailure("its holdout's target is not of the swarm's kind")
    return replace(holdout, y=y).take(~np.isnan(y))


def _shuffled(rows: Rows, most: int, most_bytes: int, step: int) -> Array:
    """The rows to share. A file may be sorted by its label, so they go in an order that no other site can undo."""
    count = min(len(rows), most, most_bytes * len(rows) // max(rows.nbytes, 1))
    if count < len(rows):  # so that no two values of `most` give scores that differ by a few rows
        count = max(min(count, len(rows) - step), 0) // step * step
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
            parts.append(facts.task.no_predictions(len(batch)))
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
