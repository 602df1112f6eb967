"""What all routes share: the service, the last look at it, the queue and the counts."""

import asyncio
import contextlib
import warnings
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from starlette.requests import Request

from peerfuse.client.display.console import say
from peerfuse.errors import PeerfuseWarning
from peerfuse.launcher.serve.access_log import AccessLog
from peerfuse.launcher.serve.guards import BODIES_HELD, BODY_SECONDS, Access, Limits, Refusal
from peerfuse.launcher.serve.metrics import Metrics
from peerfuse.launcher.serve.recent import Recent
from peerfuse.launcher.serve.service import Answer, Options, Outlook, Service
from peerfuse.tables.files.read import Table
from peerfuse.tables.rows import Rows

P = ParamSpec("P")
T = TypeVar("T")

LOOK_EVERY = 1.0
LIGHT_BYTES = 16 << 10  # a body that is read in less time than it takes to hand it to a thread


class Gateway:
    def __init__(self, service: Service, access: Access, limits: Limits, log: AccessLog | None = None) -> None:
        self.service, self.access, self.limits, self.log = service, access, limits, log
        self.outlook = Outlook("the swarm has not answered yet")
        self.under_way, self._bytes_held = 0, 0
        self.metrics, self.recent = Metrics(lambda: self.under_way), Recent()

    async def watch(self, after_first_look: Callable[[], None]) -> None:
        """Runs until cancelled. The log gives no reason, since one may quote a label."""
        was_ready = None
        while True:
            self.outlook = await self.service.look()
            self.metrics.show(self.outlook)
            if was_ready is None:
                after_first_look()
            if not self.outlook.ready and was_ready is not False:
                say("waiting: the swarm can't predict; /ready says why")
            elif self.outlook.ready and was_ready is False:
                say("the swarm can predict")
            was_ready = self.outlook.ready
            await asyncio.sleep(LOOK_EVERY)

    @contextlib.asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytes]:
        """Gives the body, and holds a place in the queue. What the headers show to be too much is not read."""
        headers, limits = request.headers, self.limits
        size = int(headers.get("content-length", limits.body))
        limits.check_body(size)
        if headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "the body is compressed; send it as it is")
        if self.under_way >= limits.queue or self._bytes_held > BODIES_HELD * limits.body:
            raise Refusal(429, "the gateway's queue is full; try again in a moment, or raise --max-queue")

        body = bytearray()
        self.under_way += 1
        try:
            await self._read(request, body)
            yield bytes(body)
        finally:
            self.under_way -= 1
            self._bytes_held -= len(body)

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        answer = await self.service.predict(rows, options)
        self.metrics.count_rows(answer)
        if self.log:
            self.log.note(answer)
        return answer

    async def _read(self, request: Request, body: bytearray) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes_held += len(chunk)
                    self.limits.check_body(len(body))
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {BODY_SECONDS:g} s") from None


async def aside_if_heavy(body: bytes, work: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    """Work on a large body goes to a thread, so that small requests don't wait for it."""
    return work(*args, **options) if len(body) <= LIGHT_BYTES else await asyncio.to_thread(work, *args, **options)


_remarks: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def divert_warnings() -> None:
    """For the whole process. `catch_warnings` can't tell apart the requests that are under way together."""

    def keep(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        remarks = _remarks.get()
        if remarks is not None and issubclass(category, PeerfuseWarning) and str(message) not in remarks:
            remarks.append(str(message))

    warnings.simplefilter("always", PeerfuseWarning)
    warnings.showwarning = keep


def collect_remarks() -> list[str]:
    """A list that fills with the warnings of this task, and of the threads that it hands work to."""
    remarks: list[str] = []
    _remarks.set(remarks)
    return remarks
