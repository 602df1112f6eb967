"""A swarm's questions, to await. Each has the signature and the docstring of the method of `Swarm`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Self, TypeVar

from peerfuse.client.session import Session
from peerfuse.client.waiting import Waiting, awaited, threaded
from peerfuse.jobs.predict.ask import predicting
from peerfuse.jobs.predict.tuning import looking_with_calibration
from peerfuse.swarm import Swarm

if TYPE_CHECKING:
    from peerfuse.jobs.study.async_ask import AsyncStudy

P = ParamSpec("P")
T = TypeVar("T")


def _on_the_loop(
    method: Callable[Concatenate[Swarm, P], T], waiting: Callable[Concatenate[Session, P], Waiting[T]]
) -> Callable[Concatenate["AsyncSwarm", P], Awaitable[T]]:
    """For a method that only waits for the swarm, by the function that it waits with."""

    @wraps(method)
    async def awaitable(self: "AsyncSwarm", /, *args: P.args, **options: P.kwargs) -> T:
        return await awaited(waiting(self._swarm.session, *args, **options))

    return awaitable


class AsyncSwarm:
    """Any number of calls can be under way. Cancelling one stops its work at every site."""

    def __init__(self, swarm: Swarm) -> None:
        self._swarm = swarm

    @property
    def _blocking(self) -> Swarm:
        return self._swarm

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _repr_html_(self) -> str:
        return self._swarm._repr_html_()

    def study(
        self,
        file: str | Path | None = None,
        *,
        where: str | Sequence[str] | None = None,
        derive: Mapping[str, str] | None = None,
    ) -> "AsyncStudy":
        """As `Swarm.study`, but the study's methods are awaited."""
        from peerfuse.jobs.study.async_ask import AsyncStudy

        return AsyncStudy(self._swarm.study(file, where=where, derive=derive))

    close = threaded(Swarm.close)
    predict = _on_the_loop(Swarm.predict, predicting)
    evaluate = threaded(Swarm.evaluate)
    calibrate = threaded(Swarm.calibrate)
    describe = threaded(Swarm.describe)
    as_estimator = threaded(Swarm.as_estimator)
    distill = threaded(Swarm.distill)
    ensemble = threaded(Swarm.ensemble)
    train = threaded(Swarm.train)
    run = threaded(Swarm.run)
    status = _on_the_loop(Swarm.status, looking_with_calibration)
