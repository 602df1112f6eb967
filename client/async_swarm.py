"""A swarm's questions, to await."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from peerfuse.client.cancelling import in_thread
from peerfuse.client.swarm import Swarm

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(method: Callable[Concatenate[Swarm, P], T]) -> Callable[Concatenate["AsyncSwarm", P], Awaitable[T]]:
    @wraps(method)
    async def awaitable(self: "AsyncSwarm", /, *args: P.args, **options: P.kwargs) -> T:
        return await in_thread(partial(method, self._swarm, *args, **options))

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

    close = _awaitable(Swarm.close)
    predict = _awaitable(Swarm.predict)
    evaluate = _awaitable(Swarm.evaluate)
    calibrate = _awaitable(Swarm.calibrate)
    describe = _awaitable(Swarm.describe)
    as_estimator = _awaitable(Swarm.as_estimator)
    distill = _awaitable(Swarm.distill)
    ensemble = _awaitable(Swarm.ensemble)
    train = _awaitable(Swarm.train)
    status = _awaitable(Swarm.status)
