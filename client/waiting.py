"""Asking written once, for threads and for asyncio.

A function that waits for the swarm is a generator. It yields a future, and is resumed when that is done. Whoever
stops waiting closes the generator, which cancels its futures, and with them its jobs.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from peerfuse.errors import PeerfuseError

T = TypeVar("T")


class Cancellation:
    """Whoever waits on behalf of the call sets `on_cancel` to be woken, and calls `check`."""

    def __init__(self) -> None:
        self.on_cancel: Callable[[], object] = lambda: None
        self._cancelled = False

    @classmethod
    def current(cls) -> "Cancellation":
        return _CURRENT.get(None) or cls()

    def cancel(self) -> None:
        self._cancelled = True
        self.on_cancel()

    def check(self) -> None:
        if self._cancelled:
            raise PeerfuseError("the call was cancelled")


_CURRENT: ContextVar[Cancellation] = ContextVar("cancellation")


async def in_thread(call: Callable[[], T]) -> T:
    """In a thread of its own, not one of the application's. Cancelling the task ends the job that it waits for."""
    cancellation = Cancellation()

    def run() -> T:
        _CURRENT.set(cancellation)
        return call()

    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.wrap_future(pool.submit(run))
    except asyncio.CancelledError:
        cancellation.cancel()
        raise
    finally:
        pool.shutdown(wait=False)


P = ParamSpec("P")
Waiting = Generator[Future[Any], None, T]


class Pending(Future[T]):
    """A future that is told how it is waited for: by a thread that blocks, and could do the work itself, or not."""

    def __init__(self, on_block: Callable[[Future[T]], None], on_await: Callable[[], None]) -> None:
        super().__init__()
        self.on_block, self.on_await = on_block, on_await


def wait(waiting: Waiting[T]) -> T:
    cancellation = Cancellation.current()
    try:
        while True:
            future = next(waiting)
            cancellation.on_cancel = future.cancel
            cancellation.check()
            if isinstance(future, Pending):
                future.on_block(future)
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
            future = next(waiting)
            if isinstance(future, Pending):
                future.on_await()
            await asyncio.wrap_future(future)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    finally:
        waiting.close()


def threaded(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Awaitable[T]]:
    """A method to await, for a class whose `_blocking` is the object that has the plain one."""

    @wraps(method)
    async def awaitable(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        return await in_thread(partial(method, self._blocking, *args, **options))

    return awaitable


def blocking(function: Callable[P, Waiting[T]]) -> Callable[P, T]:
    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        return wait(function(*args, **options))

    return call
