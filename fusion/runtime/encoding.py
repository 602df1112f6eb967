"""What stands between a method and any runner: terms are encoded and masked on the way out, and totals decoded."""

from collections.abc import Callable
from functools import partial

from peerfuse._types import Array
from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.masks import Masker
from peerfuse.fusion.runtime.packing import parcel
from peerfuse.fusion.runtime.steps import Compute, Method, Step, Sum, T, Total

HEAVY = 1 << 17  # numbers times members, above which masking would hold up the agent's loop


def encoded(method: Method[T], members: int, masker: Masker | None, with_old: bool = False) -> Method[T]:
    """The same method, but that each of its sums has values for `sums.add`, and a parcel for a note."""
    resume: Callable[[], Step] = partial(method.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

        if isinstance(step, Sum):
            resume = partial(method.send, (yield from _encoded_sum(step, members, masker, with_old)))
        elif isinstance(step, Step):
            try:
                resume = partial(method.send, (yield step))
            except Exception as error:
                resume = partial(method.throw, error)
        else:
            raise TypeError(f"a {type(step).__name__} is not a step")


def _encoded_sum(step: Sum, members: int, masker: Masker | None, with_old: bool) -> Method[Total]:
    values, holds, note, to, premise = step
    if note is not None:
        note = parcel(note, with_old)
    if values is None:
        return (yield Sum(None, holds, note, to))  # type: ignore[no-any-return]

    if masker is None:
        terms = sums.encode(values, holds, members, masked=False)
    elif values.size * members > HEAVY:
        terms = yield Compute(partial(_hidden, values, holds, members, masker, premise))
    else:
        terms = _hidden(values, holds, members, masker, premise)

    total: Total = yield Sum(terms, holds, note, to)
    return total if total.values is None else Total(sums.decode(total.values, holds), total.notes)


def _hidden(values: Array, holds: sums.Holds, members: int, masker: Masker, premise: bytes) -> Array:
    return masker.hide(sums.encode(values, holds, members, masked=True), premise)
