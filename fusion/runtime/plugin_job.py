"""What the runtime does for a plug-in's job, so that its author need not: the quorum, who was absent, and the gate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from peerfuse._features import BUILT_IN, Features
from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.packing import Parcel, parcel
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, gather


class Attended(Frozen):
    """A plug-in's outcome, with the members that had no part in it, and why."""

    outcome: Parcel
    absent: dict[str, str]


def job_to_run(features: Features, name: str) -> Job[Any, Any] | None:
    """A built-in job as it is, and a plug-in's between two roll calls."""
    job: Job[Any, Any] | None = features.job(name)
    if job is None or (feature := features.with_job(name)).name in BUILT_IN:
        return job
    if not isinstance(job, Job) or job.name != name or job.permission not in feature.permissions:
        raise InputError(
            f"the plug-in {feature.name} must list {name!r} as a Job of that name, with one of its permissions"
        )
    return replace(job, outcome=Attended, method=partial(_attended, job), mixes=False, needs_survey=True, sharing=None)


def _attended(job: Job[Any, Any], me: Seat, facts: Facts, options: Frozen) -> Method[Attended | None]:
    yield from _call_roll(me)
    if me.gate.few((yield from me.gate.pooled(np.array(0 if me.refusal else me.site.people)))):
        raise InputError(f"the sites' train_data has fewer than {me.gate.min_count} people in all")
    outcome = yield from job.method(me, facts, options)
    absent = yield from _call_roll(me)
    if not me.opens:
        return None
    if not isinstance(outcome, job.outcome):
        raise TypeError(f"{job.name} gave a {type(outcome).__name__}, not a {job.outcome.__name__}")
    return Attended(outcome=parcel(outcome), absent=absent)


def _call_roll(me: Seat) -> Method[dict[str, str]]:
    absent = yield from gather(str, me.refusal)
    me.require_quorum(absent)
    return absent


def read_numbers(me: Seat, columns: Sequence[str]) -> Method[Array]:
    """A step: this site's training rows that have a number in each of the columns, once it is safe to sum them.

    A site that lacks a column withdraws, and is named among the missing. Like one that doesn't allow the job, it gets
    no rows, and goes on through the same steps.

    Args:
        me: The seat that the job's method was given.
        columns: Their names, in any letter case.

    Returns:
        An array with a column for each name.

    Raises:
        NoQuorum: Too few sites have those columns.
        InputError: Sums of these rows would tell of fewer than `min_count` people.

    Example:
        >>> numbers = yield from read_numbers(me, ["age", "dose"])
    """
    table = None if me.refusal else me.site.table
    if table is None:
        me.withdraw("it has no train_data")
    elif lacking := [name for name in columns if not table.rows.has([name])]:
        me.withdraw(f"it has no column {lacking[0]!r}")
    yield from _call_roll(me)

    numbers, people = np.empty((0, len(columns))), None
    if table is not None and not me.refusal:
        numbers = np.column_stack([table.rows.numbers(name) for name in columns])
        complete = np.isfinite(numbers).all(axis=1)
        numbers, people = numbers[complete], None if table.people is None else table.people[complete]

    everyone = yield from me.gate.pooled(np.asarray(len(numbers) if people is None else len(set(people))))
    if everyone < me.gate.min_count:
        raise InputError(f"fewer than {me.gate.min_count} people have a number in each of {', '.join(columns)}")
    nearly_constant, _ = yield from me.gate.exceptions(people, numbers)
    if nearly_constant.any():
        name = columns[int(nearly_constant.argmax())]
        raise InputError(
            f"all but a few people have one value of {name!r}, so its sums would give them away; leave it out"
        )
    return numbers
