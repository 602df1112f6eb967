"""Several methods that share their sums, so that together they take the round trips of the longest.

Terms of one kind are simply joined. If they are of different kinds, each is cut into digits that leave room in 32 bits
for all members' to be added, so those totals are exact, and the same on every member.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.packing import Parcel, parcel
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, compute

HEAVY = 1 << 15  # numbers, above which cutting them up would hold up the agent's loop


def together(me: Seat, *methods: Method[Any]) -> Method[list[Any]]:
    """Run the methods side by side, with one sum for the next sum of each.

    A sum that is only for one member stays apart from those that are for all, since its total need not come back.

    Args:
        me: This member's seat.
        methods: The same on every member, in the same order. If one raises an error, all end with it.

    Returns:
        What each method returns.

    Example:
        >>> rows, names = yield from together(me, add_up(np.array(len(me.train.rows)), COUNTS), gather(str, me.name))
    """
    results: list[Any] = [None] * len(methods)
    waiting: dict[int, Sum] = {}
    totals: dict[int, Total | None] = dict.fromkeys(range(len(methods)))
    while True:
        for place, total in totals.items():
            step, results[place] = yield from _to_the_next_sum(methods[place], total)
            if step is not None:
                waiting[place] = step
        if not waiting:
            return results

        to = max((step.to for step in waiting.values()), key=lambda name: name or "")
        steps = {place: waiting.pop(place) for place in sorted(waiting) if waiting[place].to == to}
        totals = dict(zip(steps, (yield from _as_one(list(steps.values()), len(me.members))), strict=True))


def _to_the_next_sum(method: Method[Any], total: Total | None) -> Method[tuple[Sum | None, Any]]:
    """That sum, or else the method's result. Its other steps are taken on the way."""
    resume = partial(method.send, total)
    while True:
        try:
            step = resume()
        except StopIteration as stop:
            return None, stop.value
        if isinstance(step, Sum):
            return step, None
        try:
            resume = partial(method.send, (yield step))
        except Exception as error:
            resume = partial(method.throw, error)


def _as_one(steps: Sequence[Sum], members: int) -> Method[list[Total]]:
    if len(steps) == 1:
        return [(yield steps[0])]

    bits = sums.DIGIT_BITS - 1 - members.bit_length()

    kinds = {step.holds for step in steps if step.values is not None}
    as_they_are = len(kinds) == 1

    def cut() -> list[Array]:
        return [
            np.empty((0, 0)) if values is None else np.asarray(values) if as_they_are else _digits(values, holds, bits)
            for values, holds, *_ in steps
        ]

    def read(part: Array, step: Sum) -> Array | None:
        return None if step.values is None else part if as_they_are else _numbers(part, step.holds, bits)

    is_heavy = sum(step.values.size for step in steps if step.values is not None) > HEAVY
    digits = (yield from compute(cut)) if is_heavy else cut()
    notes = [None if step.note is None else parcel(step.note) for step in steps]
    total: Total = yield Sum(
        np.concatenate([each.ravel() for each in digits]),
        kinds.pop() if as_they_are else sums.counts(2**bits),
        notes if any(note is not None for note in notes) else None,
        steps[0].to,
        b"".join(step.premise for step in steps),
    )
    if total.values is None:  # it was for another member
        return [total] * len(steps)

    all_notes = total.read_notes(list[Parcel | None])
    parts = np.split(total.values, np.cumsum([each.size for each in digits])[:-1])
    return [
        Total(
            read(part.reshape(own.shape), step),
            {name: note for name, each in all_notes.items() if (note := each[place]) is not None},
        )
        for place, (step, own, part) in enumerate(zip(steps, digits, parts, strict=True))
    ]


def _digits(values: Array, holds: sums.Holds, bits: int) -> Array:
    values = np.asarray(values, np.float64)
    if not np.abs(values).max(initial=0) <= holds.largest:
        raise sums.out_of_range(holds.largest)
    count = max(1, math.ceil((math.log2(holds.largest) + holds.fraction_bits) / bits))
    return sums.to_digits(values, holds.fraction_bits, count, bits)


def _numbers(digits: Array, holds: sums.Holds, bits: int) -> Array:
    """From the totals of their digits. The largest go first, so that what cancels does so exactly."""
    if holds.kind == "counts":
        return np.asarray(sum(digit << (bits * place) for place, digit in enumerate(digits)))
    numbers = np.zeros(digits.shape[1:])
    for place in reversed(range(len(digits))):
        numbers += np.ldexp(digits[place], bits * place - holds.fraction_bits)
    return numbers
