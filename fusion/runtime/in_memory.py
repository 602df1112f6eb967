"""Running methods with no network. As in a real swarm, terms are packed, and each member adds in its own order."""

import random
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from peerfuse.fusion.runtime import sums
from peerfuse.fusion.runtime.packing import Parcel, pack, unpack
from peerfuse.fusion.runtime.steps import NO_TOTAL, Compute, Method, Query, Receive, Send, Step, Sum, T, Total


def run_together(methods: Mapping[str, Method[T]], draws: random.Random) -> dict[str, T]:
    """Each member's result. The methods are `encoded` ones, as `Job.take_part` gives them."""
    results: dict[str, T] = {}
    waiting: dict[str, Step] = {}
    mail: dict[tuple[str, str], deque[Parcel]] = defaultdict(deque)  # by sender and receiver

    replies: dict[str, Any] = dict.fromkeys(methods)
    while replies:
        for name in draws.sample(list(replies), len(replies)):
            waiting.pop(name, None)
            try:
                step = _past_calls(methods[name], replies[name])
                while isinstance(step, Send):
                    mail[name, step.to].append(step.parcel)
                    step = _past_calls(methods[name], None)
                waiting[name] = step
            except StopIteration as stop:
                results[name] = stop.value

        boxes = {name: mail[step.sender, name] for name, step in waiting.items() if isinstance(step, Receive)}
        replies = {name: box.popleft() for name, box in boxes.items() if box}
        if waiting and not replies:
            steps = {name: step for name, step in waiting.items() if isinstance(step, Sum)}
            if len(steps) < len(methods):
                raise RuntimeError("the members disagree about the next step")
            totals = _totals(steps, draws)
            replies = {name: totals[name] if step.to in (None, name) else NO_TOTAL for name, step in steps.items()}
    return results


def run_alone(method: Method[T]) -> T:
    """For a method whose only steps are calls."""
    try:
        step = _past_calls(method, None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError(f"a {type(step).__name__} needs other members")


def _past_calls(method: Method[T], reply: Any) -> Step:
    """The next step that involves others."""
    step = method.send(reply)
    while isinstance(step, Query | Compute):
        try:
            value = step.call()
        except Exception as error:
            step = method.throw(error)
        else:
            step = method.send(value)
    return step


def _totals(steps: dict[str, Sum], draws: random.Random) -> dict[str, Total]:
    terms = [unpack(pack(step.values)) for step in steps.values()]
    if not all(sums.alike(term, terms[0]) for term in terms):
        raise RuntimeError("the members' terms have different shapes")
    notes: dict[str, Any] = {name: step.note for name, step in steps.items() if step.note is not None}

    if terms[0] is None:
        return dict.fromkeys(steps, Total(None, notes))
    if terms[0].dtype.kind != "f":  # integers add up to the same in any order
        return dict.fromkeys(steps, Total(sums.add(terms), notes))
    return {name: Total(sums.add(draws.sample(terms, len(terms))), notes) for name in steps}
