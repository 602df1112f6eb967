"""Asking about many rows: in batches, several at a time."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, NamedTuple

import numpy as np

from peerfuse.agents.protocol.links.link import SMALL_BYTES
from peerfuse.agents.protocol.messages import OVERRAN, Answer
from peerfuse.client.batch_sizes import LARGEST, MAX_BYTES, Limits
from peerfuse.client.connection import ANY_ROUTE, Reply, Route, reply_to
from peerfuse.client.lineup import Lineup
from peerfuse.client.long_work.stages import Progress
from peerfuse.client.session import Asked, Session
from peerfuse.client.waiting import Waiting, blocking
from peerfuse.errors import NoQuorum
from peerfuse.fusion.runtime.job import Job, Options, Outcome
from peerfuse.tables.rows import Rows

SMALL_ROWS = 64  # a job of no more goes ahead of bulk ones, and may share an attempt
BATCH_CELLS = 1 << 20
SAMPLE_ROWS = 256  # from which the bytes of a row are judged


class _Batch(NamedTuple):
    span: range
    lineup: Lineup  # that its columns were chosen for
    future: Future[Answer]
    began: float


def asking_in_batches(
    session: Session,
    job: Job[Options, Outcome],
    asked: Asked,
    options_for: Callable[[Rows], Options],
    cells_per_row: int,
    route: Route = ANY_ROUTE,
    progress: Progress | None = None,
) -> Waiting[list[Reply[Outcome]]]:
    """Each batch's reply, in the order of the rows. `cells_per_row` is how many numbers an agent holds for each."""
    return _Batches(session, job, asked, options_for, cells_per_row, route, progress).run()


ask_in_batches = blocking(asking_in_batches)


@cache
def _keep_freed_batches() -> None:
    """glibc keeps freed blocks up to the largest that it has seen. Otherwise each batch is faulted in anew."""
    np.empty(MAX_BYTES, np.uint8)


@dataclass
class _Batches(Generic[Options, Outcome]):
    session: Session
    job: Job[Options, Outcome]
    asked: Asked
    options_for: Callable[[Rows], Options]
    cells_per_row: int
    route: Route
    progress: Progress | None
    unsent: deque[range] = field(default_factory=deque)
    flying: deque[_Batch] = field(default_factory=deque)

    def run(self) -> Waiting[list[Reply[Outcome]]]:
        total, done = len(self.asked.rows), 0
        replies: dict[int, Reply[Outcome]] = {}  # by first row
        self.unsent.append(range(total))
        try:
            while self.unsent or self.flying:
                yield from self._send_more()
                batch = self.flying.popleft()
                reply = yield from self._reply_to(batch)
                if reply is None:
                    self.unsent.appendleft(batch.span)
                    continue
                replies[batch.span.start] = reply
                done += len(batch.span)
                if self.progress:
                    self.progress(done, total)
        finally:
            for batch in self.flying:
                batch.future.cancel()
        return [replies[start] for start in sorted(replies)]

    def _send_more(self) -> Waiting[None]:
        session, rows = self.session, self.asked.rows
        lineup = yield from session.finding_lineup(self.route.via)
        per_minute = lineup.rows_per_minute
        most = max(1, int(min(LARGEST, BATCH_CELLS / self.cells_per_row)))
        if len(rows) <= min(SMALL_ROWS, most, per_minute) and rows.nbytes <= SMALL_BYTES:
            yield from self._send(self.unsent.pop(), small=True)
            return

        _keep_freed_batches()
        # A site makes a batch wait for its rate, so one must need no more than a part of the deadline's share.
        most = int(min(most, per_minute * min(session.roster.deadline / 4 / 60, 1)))
        at_once = session.batch_sizes.at_once() if per_minute == math.inf and not self.route.within else 1
        while self.unsent and len(self.flying) < at_once:
            span = self.unsent.popleft()
            sample = yield from self._select(span[:SAMPLE_ROWS])
            size = session.batch_sizes.rows(Limits(sample.nbytes / len(sample), most, session.connection.window))
            if span[size:]:
                self.unsent.appendleft(span[size:])
            yield from self._send(span[:size], small=False)

    def _send(self, span: range, small: bool) -> Waiting[None]:
        options = self.options_for((yield from self._select(span)))
        future = self.session.connection.submit(self.job, options, self.route._replace(small=small))
        self.flying.append(_Batch(span, self.session.lineup(), future, time.monotonic()))

    def _select(self, span: range) -> Waiting[Rows]:
        asked = self.asked
        if len(span) < len(asked.rows):
            asked = asked._replace(rows=asked.rows.take(slice(span.start, span.stop)))
        return self.session.selecting(asked, self.route.via)

    def _reply_to(self, batch: _Batch) -> Waiting[Reply[Outcome] | None]:
        """None if the batch must be asked again."""
        try:
            reply = yield from reply_to(self.job, batch.future)
        except NoQuorum as error:
            if error.code == OVERRAN and self._was_too_large(batch, dict.fromkeys(error.missing, math.inf)):
                return None
            raise

        report = reply.report
        if self.route.via in report.missing:  # or every further question would wait out its time-out again
            self.route = self.route._replace(via=None)
        if report.lineup_id != batch.lineup.id and (yield from self._lacked_columns(batch, report.lineup_id)):
            return None
        if report.cost.model_seconds and not report.dropped and self._was_too_large(batch, report.cost.model_seconds):
            return None
        return reply

    def _was_too_large(self, batch: _Batch, model_seconds: dict[str, float]) -> bool:
        is_bulk = len(self.asked.rows) > SMALL_ROWS
        too_large = self.session.batch_sizes.record(len(batch.span), model_seconds, time.monotonic() - batch.began)
        return too_large and is_bulk

    def _lacked_columns(self, batch: _Batch, lineup_id: str) -> Waiting[bool]:
        """Someone came, went or reloaded. Whether a model now present takes columns that were not sent."""
        try:
            now = yield from self.session.finding_lineup(self.route.via, fresh=self.session.lineup().id != lineup_id)
        except NoQuorum:
            return False  # the answer in hand is still right
        return not now.served_by(batch.lineup)
