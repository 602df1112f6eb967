"""One process's Asker over its sockets, and whoever drives it. Any thread hands it jobs, and gets futures.

A thread of its own drives it. But handing a job to that thread, and the answer back, costs as much as a quick swarm
takes. So while one caller asks and waits, again and again, the thread stands aside and that caller drives. A second
job, a caller that awaits, or a pause calls the thread back.
"""

import contextlib
import threading
import time
from concurrent.futures import Future, InvalidStateError
from functools import partial

from peerfuse.agents.protocol.asker import Asker
from peerfuse.agents.protocol.messages import Answer, Ask, Problem
from peerfuse.agents.transport.poller import Action
from peerfuse.agents.transport.sockets import Sockets
from peerfuse.client.asker_files import Access
from peerfuse.client.waiting import Pending
from peerfuse.errors import one_line

CLOSED = "the swarm was closed while it was being asked"
PAUSE = 0.05  # seconds without a job, after which the thread drives again


class Line:
    def __init__(self, access: Access) -> None:
        self.access, self.asker = access, Asker(access.roster, time.time_ns(), access.is_site)
        self._sockets = Sockets(access.keys, access.roster, self.asker, proxy=access.proxy)
        self._poller = self._sockets.poller
        self._futures: dict[int, Future[Answer]] = {}
        self._retiring = False
        self.ended: str | None = None  # why, once it takes no more jobs

        self._wheel = threading.Lock()  # held by whoever drives
        self._caller: int | None = None  # the thread of one that holds it
        self._caller_waits = False  # the latest caller blocked, and so could have driven
        self._turns_by_callers = 0
        self._called_back = threading.Event()
        self._thread = threading.Thread(target=self._run, name="peerfuse", daemon=True)
        self._thread.start()

    def submit(self, ask: Ask, via: str | None, only: bool) -> Future[Answer]:
        """The future always ends with an Answer. Cancelling it cancels the job."""
        future: Pending[Answer] = Pending(self._wait_for, self._call_back)
        self._futures[ask.job] = future
        future.add_done_callback(partial(self._done, ask.job))
        asking = partial(self.asker.ask, ask, time.monotonic(), via, only)
        if not self._drive_as_caller(asking):
            self._poller.post(asking)
            self._called_back.set()
        if self.ended:
            self._fail_all(self.ended)
        return future

    def retire(self, access: Access) -> None:
        """It takes no more jobs, and closes when those that it has are done. They may need the new keys meanwhile."""
        self._retiring = True
        self._poller.post(partial(self._sockets.adopt, access.keys, access.roster, access.proxy))
        self._call_back()

    def close(self) -> None:
        self._end(CLOSED)
        if threading.get_ident() not in (self._thread.ident, self._caller):  # a signal or the collector may call this
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self.ended:
                with self._wheel:
                    self._drive_as_thread()
                self._stand_aside()
        except Exception as error:
            self._end(f"the connection to the swarm failed: {one_line(error)}")
        finally:
            with self._wheel:
                self._fail_all(self.ended or CLOSED)
                self._sockets.close()

    def _drive_as_thread(self) -> None:
        due = 0.0
        while not self.ended:
            self._poller.wait(due)
            self._take_turn()
            self._called_back.clear()
            if not self._futures and self._retiring:
                self._end(CLOSED)
            elif not self._futures and self._caller_waits:
                return
            due = self.asker.due

    def _stand_aside(self) -> None:
        turns = None
        while turns != self._turns_by_callers or self._caller:
            turns = self._turns_by_callers
            if self.ended or self._called_back.wait(PAUSE):
                return
        self._caller_waits = False

    def _wait_for(self, future: Future[Answer]) -> None:
        """Drives while that job is the only one, and else leaves it to the thread."""

        def until_done() -> None:
            while len(self._futures) == 1 and not future.done() and not self.ended:
                self._poller.wait(self.asker.due)
                self._take_turn()

        self._caller_waits = True
        self._drive_as_caller(until_done, then_turn=False)
        if self._futures:
            self._called_back.set()

    def _drive_as_caller(self, action: Action, then_turn: bool = True) -> bool:
        if len(self._futures) > 1 or self.ended or not self._wheel.acquire(blocking=False):
            return False
        try:
            self._caller, self._turns_by_callers = threading.get_ident(), self._turns_by_callers + 1
            action()
            if then_turn:
                self._take_turn()
        except Exception as error:
            self._end(f"the connection to the swarm failed: {one_line(error)}")
        except BaseException:  # Ctrl-C may have come in the middle of anything, so the next job gets a new line
            self._end(CLOSED)
            raise
        finally:
            self._caller = None
            self._wheel.release()
        return True

    def _take_turn(self) -> None:
        self.asker.tick(time.monotonic()).carry_out(self._sockets)
        for answer in self.asker.take_answers():
            self._deliver(answer)

    def _call_back(self) -> None:
        self._caller_waits = False
        if not self._called_back.is_set():
            self._called_back.set()

    def _end(self, why: str) -> None:
        self.ended = self.ended or why
        self._called_back.set()
        self._poller.wake()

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
            self._call_back()
