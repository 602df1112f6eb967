"""Asking written once, for threads and for asyncio.

A function that waits for the swarm is a generator. It yields a future, and is resumed when that is done. Whoever
stops waiting closes the generator, which cancels its futures, and with them its jobs.
"""

import asyncio
import contextlib
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from peerfuse.client.cancelling import Cancellation

T = TypeVar("T")
P = ParamSpec("P")
Waiting = Generator[Future[Any], None, T]


def wait(waiting: Waiting[T]) -> T:
    cancellation = Cancellation.current()
    try:
        while True:
            future = next(waiting)
            cancellation.on_cancel = future.cancel
            cancellation.check()
            with contextlib.suppress(CancelledError):
                future.result()
            cancellation.check()
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        waiting.close()


async def awaited(waiting: Waiting[T]) -> T:
    try:
        while True:
            await asyncio.wrap_future(next(waiting))
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        waiting.close()


def blocking(function: Callable[P, Waiting[T]]) -> Callable[P, T]:
    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        return wait(function(*args, **options))

    return call
