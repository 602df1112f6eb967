"""One job that does for each of several targets what it would do for that one alone."""

import copy
from collections.abc import Callable, Iterable
from functools import partial

from peerfuse.experts.opening.one_target import SharedCalls
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Query, T
from peerfuse.fusion.runtime.together import together


def for_each_target(me: Seat, targets: Iterable[str], method: Callable[[Seat, str], Method[T]]) -> Method[dict[str, T]]:
    """They share their sums and their calls of the model. Each has a seat of its own, which may withdraw by itself."""
    seats, calls = {target: copy.copy(me) for target in targets}, SharedCalls()
    for target, seat in seats.items():
        seat.narrow_to(target)
    results = yield from together(me, *(_sharing(method(seat, target), calls) for target, seat in seats.items()))
    me.queries = max(seat.queries for seat in seats.values())
    return dict(zip(seats, results, strict=True))


def _sharing(method: Method[T], calls: SharedCalls) -> Method[T]:
    resume = partial(method.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            answer = yield Query(partial(calls.during, step.call)) if isinstance(step, Query) else step
            resume = partial(method.send, answer)
        except Exception as error:
            resume = partial(method.throw, error)
