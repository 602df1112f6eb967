"""Which thread runs an agent's loop.

Handing each call of the black box to another thread costs more than a quick model does. So the thread that holds
the lock puts it down and makes the call itself. If it isn't back soon, a new thread takes the lock and runs the
loop, so a busy or stuck model never makes its agent look dead.
"""

import threading
import time
from collections.abc import Callable

from peerfuse.agents.protocol.effects import Call, Returned

PATIENCE = 0.05


class LoopLock:
    def __init__(self, loop: Callable[[], None]) -> None:
        """`loop` is started holding the lock. It returns when it has lost it, or after calling `stop`."""
        self._loop, self._lock, self._active = loop, threading.Lock(), threading.Event()
        self._calls, self._stopped = 0, False
        self._crash: BaseException | None = None

    def step_aside(self, call: Call) -> tuple[Returned, bool]:
        """Make the call without the lock. Returns its end, and whether this thread has the lock again."""
        self._calls = mine = self._calls + 1
        if not self._active.is_set():
            self._active.set()
        self._lock.release()
        returned = call.run()
        return returned, self._calls == mine and self._lock.acquire(blocking=False)

    def stop(self) -> None:
        self._stopped = True
        self._active.set()

    def supervise(self) -> None:
        """For the main thread, which stays free for signals. Threads are daemons: a stuck call can't hold the exit."""
        seen, quiet = self._calls, 0
        while not self._stopped:
            if seen == self._calls and self._lock.acquire(blocking=False):
                threading.Thread(target=self._run, daemon=True).start()
            quiet, seen = quiet + 1 if seen == self._calls else 0, self._calls
            if quiet > 20:  # idle: sleep until the next call
                self._active.clear()
                if seen == self._calls and not self._stopped:
                    self._active.wait(1)
            time.sleep(PATIENCE)
        if self._crash:
            raise self._crash

    def _run(self) -> None:
        try:
            self._loop()
        except BaseException as error:
            self._crash = error
            self.stop()
