"""Running a method with no network: the paper's central server, and the reference that answers are checked against."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.steps import Compute, Method, Query, Receive, Send, Step, Sum, Total

T = TypeVar("T")


def run_together(methods: Mapping[str, Method[T]]) -> dict[str, T]:
    """Each member's result."""
    results: dict[str, T] = {}
    waiting: dict[str, Step] = {}
    mail: dict[tuple[str, str], deque[Any]] = defaultdict(deque)

    def resume(name: str, value: Any) -> None:
        method = methods[name]
        try:
            step = method.send(value)
            while isinstance(step, Query | Compute | Send):
                if isinstance(step, Send):
                    mail[name, step.to].append(step.payload)
                    step = method.send(None)
                else:
                    step = _call(method, step.call)
            waiting[name] = step
        except StopIteration as stop:
            results[name] = stop.value

    for name in methods:
        resume(name, None)
    while waiting:
        ready = [(n, s.sender) for n, s in waiting.items() if isinstance(s, Receive) and mail[s.sender, n]]
        for name, sender in ready:
            del waiting[name]
            resume(name, mail[sender, name].popleft())
        if ready:
            continue
        sums = {name: step for name, step in waiting.items() if isinstance(step, Sum)}
        if len(sums) != len(methods):
            raise RuntimeError("the members disagree about the next step")
        terms = [step.values for step in sums.values() if step.values is not None]
        notes = {name: step.note for name, step in sums.items() if step.note is not None}
        total = Total(sum(terms[1:], terms[0]) if terms else None, notes)
        waiting.clear()
        for name in methods:
            resume(name, total)
    return results


def _call(method: Method[T], call: Callable[[], Any]) -> Step:
    try:
        value = call()
    except ModelFailure as failure:
        return method.throw(failure)
    return method.send(value)


def run_alone(method: Method[T]) -> T:
    return run_together({"": method})[""]
