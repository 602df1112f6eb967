"""Stopping a call that runs in another thread, however deep in it the asking goes on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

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
