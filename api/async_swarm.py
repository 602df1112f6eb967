"""A swarm's questions, to await."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from peerfuse.client.cancelling import in_thread
from peerfuse.client.swarm import Swarm
from peerfuse.client.waiting import Waiting, awaited

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(method: Callable[Concatenate[Swarm, P], T]) -> Callable[Concatenate["AsyncSwarm", P], Awaitable[T]]:
    """For long work, much of which is the asker's own arithmetic."""

    @wraps(method)
    async def awaitable(self: "AsyncSwarm", /, *args: P.args, **options: P.kwargs) -> T:
        return await in_thread(partial(method, self._swarm, *args, **options))

    return awaitable


def _on_the_loop(
    method: Callable[Concatenate[Swarm, P], Waiting[T]],
) -> Callable[Concatenate["AsyncSwarm", P], Awaitable[T]]:
    @wraps(method)
    async def awaitable(self: "AsyncSwarm", /, *args: P.args, **options: P.kwargs) -> T:
        return await awaited(method(self._swarm, *args, **options))

    return awaitable


class AsyncSwarm:
    """Any number of calls can be under way. Cancelling one stops its work at every site."""

    def __init__(self, swarm: Swarm) -> None:
        self._swarm = swarm

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _repr_html_(self) -> str:
        return self._swarm._repr_html_()

    close = _in_thread(Swarm.close)
    predict = _on_the_loop(Swarm.predicting)
    evaluate = _in_thread(Swarm.evaluate)
    calibrate = _in_thread(Swarm.calibrate)
    describe = _in_thread(Swarm.describe)
    as_estimator = _in_thread(Swarm.as_estimator)
    distill = _in_thread(Swarm.distill)
    ensemble = _in_thread(Swarm.ensemble)
    train = _in_thread(Swarm.train)
    status = _on_the_loop(Swarm.looking)
