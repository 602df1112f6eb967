"""A study's methods, to await. Each has the signature and the docstring of the method of `Study`."""

from collections.abc import Awaitable, Callable, Generator
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from peerfuse.client.waiting import in_thread
from peerfuse.jobs.study.ask import Study
from peerfuse.jobs.study.results.fit import Fit

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(method: Callable[Concatenate[Study, P], T]) -> Callable[Concatenate["AsyncStudy", P], Awaitable[T]]:
    @wraps(method)
    async def awaitable(self: "AsyncStudy", /, *args: P.args, **options: P.kwargs) -> T:
        return await in_thread(partial(method, self._study, *args, **options))

    return awaitable


class _AwaitingBySite(Study):
    """Its fits' `by_site` must be awaited."""

    def _by_site(self, fit: Fit, term: str) -> Any:
        return in_thread(partial(super()._by_site, fit, term))


class AsyncStudy:
    """What an async swarm's `study` gives. Making one asks nothing, so that call may be awaited or not."""

    def __init__(self, study: Study) -> None:
        self._study, self.definition = _AwaitingBySite(study._session, study.definition), study.definition

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self

    flow = _awaitable(Study.flow)
    describe = _awaitable(Study.describe)
    glm = _awaitable(Study.glm)
    cox = _awaitable(Study.cox)
    kaplan_meier = _awaitable(Study.kaplan_meier)
    cumulative_incidence = _awaitable(Study.cumulative_incidence)
    propensity = _awaitable(Study.propensity)
    validate = _awaitable(Study.validate)
