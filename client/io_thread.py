"""The thread that drives one process's Asker over its sockets. Any other thread hands it jobs, and gets futures."""

import contextlib
import threading
import time
from concurrent.futures import Future, InvalidStateError
from functools import partial

from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.messages import Answer, Ask, Problem
from peerfuse.agents.runtime.sockets import Sockets
from peerfuse.client.asker_files import Access
from peerfuse.errors import one_line

CLOSED = "the swarm was closed while it was being asked"


class Line:
    def __init__(self, access: Access) -> None:
        self.access, self.asker = access, Asker(access.roster, time.time_ns())
        self._sockets = Sockets(access.keys, access.roster, self.asker, proxy=access.proxy)
        self._poller = self._sockets.poller
        self._futures: dict[int, Future[Answer]] = {}
        self._closing = self._retiring = False
        self.ended: str | None = None  # why, once the thread has
        self._thread = threading.Thread(target=self._run, name="peerfuse", daemon=True)
        self._thread.start()

    def submit(self, ask: Ask, via: str | None, only: bool) -> Future[Answer]:
        """The future always ends with an Answer. Cancelling it cancels the job."""
        future: Future[Answer] = Future()
        self._futures[ask.job] = future
        future.add_done_callback(partial(self._done, ask.job))
        self._poller.post(partial(self.asker.ask, ask, time.monotonic(), via, only))
        if self.ended:
            self._fail_all(self.ended)
        return future

    def retire(self, access: Access) -> None:
        """It takes no more jobs, and closes when those that it has are done. They may need the new keys meanwhile."""
        self._retiring = True
        self._poller.post(partial(self._sockets.adopt, access.keys, access.roster, access.proxy))

    def close(self) -> None:
        self._closing = True
        self._poller.wake()
        if threading.current_thread() is not self._thread:  # the collector may run on any thread
            self._thread.join()

    def _run(self) -> None:
        asker, sockets, why = self.asker, self._sockets, CLOSED
        try:
            while not self._closing:
                asker.tick(time.monotonic()).carry_out(sockets)
                for answer in asker.take_answers():
                    self._deliver(answer)
                if self._retiring and not self._futures:
                    break
                self._poller.wait(asker.due)
        except Exception as error:
            why = f"the connection to the swarm failed: {one_line(error)}"
        finally:
            self.ended = why
            self._fail_all(why)
            sockets.close()

    def _deliver(self, answer: Answer) -> None:
        if future := self._futures.get(answer.job):
            with contextlib.suppress(InvalidStateError):  # it has just been cancelled
                future.set_result(answer)

    def _fail_all(self, why: str) -> None:
        for job in list(self._futures):
            self._deliver(Answer(job, problem=Problem("failed", why)))

    def _done(self, job: int, future: Future[Answer]) -> None:
        del self._futures[job]
        if future.cancelled():
            self._poller.post(lambda: self.asker.cancel(job, time.monotonic()))
