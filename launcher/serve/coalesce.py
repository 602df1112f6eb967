"""Small requests that arrive together go to the swarm as one job. Nobody waits for company.

Agents would let them share an attempt anyway; this saves the work that each job costs before that. An answer is
divided only if nothing in it can be the doing of one request's rows. Otherwise each request is asked alone.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from peerfuse.agents.protocol.links.link import SMALL_BYTES
from peerfuse.client.batches import SMALL_ROWS
from peerfuse.errors import warn
from peerfuse.fusion.rules.table import is_screening
from peerfuse.launcher.serve.gateway import collect_remarks
from peerfuse.launcher.serve.service import Answer, Options
from peerfuse.tables.files.read import Table
from peerfuse.tables.rows import Rows

OPTIONS = tuple(Options.model_fields)  # a request's model has its rows as well
KINDS_REMEMBERED = 256
BYTES_A_ROW = SMALL_BYTES // SMALL_ROWS  # at most, so that the job stays a small one

Predict = Callable[[Rows | Table, Options], Awaitable[Answer]]


class Share(NamedTuple):
    answer: Answer
    remarks: list[str]


class Waiter(NamedTuple):
    rows: Rows
    share: asyncio.Future[Share | None]  # None if it is to ask alone


class Gathering:
    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self._usually_missing: dict[Hashable, dict[str, str]] = {}  # by kind of request, when one last went alone
        self._waiting: dict[Hashable, list[Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def predict(self, rows: Rows | Table, options: Options) -> Answer:
        if not isinstance(rows, Rows) or len(rows) > SMALL_ROWS // 4 or rows.nbytes > BYTES_A_ROW * len(rows):
            return await self._predict(rows, options)
        kind = rows.layout, repr([getattr(options, name) for name in OPTIONS])
        if kind in self._usually_missing and (share := await self._join(kind, rows, options)):
            for text in share.remarks:
                warn(text)
            return share.answer

        if len(self._usually_missing) >= KINDS_REMEMBERED:
            self._usually_missing.clear()
        answer = await self._predict(rows, options)
        if not is_screening(str(answer.rule)):  # such a rule judges the sites by all the rows
            self._usually_missing[kind] = answer.missing
        return answer

    def _join(self, kind: Hashable, rows: Rows, options: Options) -> asyncio.Future[Share | None]:
        waiters = self._waiting.get(kind)
        if waiters is None or sum(len(waiter.rows) for waiter in waiters) + len(rows) > SMALL_ROWS:
            waiters = self._waiting[kind] = []
            task = asyncio.create_task(self._ask_together(kind, waiters, options))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        waiters.append(Waiter(rows, asyncio.get_running_loop().create_future()))
        return waiters[-1].share

    async def _ask_together(self, kind: Hashable, waiters: list[Waiter], options: Options) -> None:
        """It starts once the requests that have already arrived have had their turn."""
        if self._waiting.get(kind) is waiters:
            del self._waiting[kind]
        remarks, answer = collect_remarks(), None
        if len(waiters) > 1:
            _cancel_once_all_have_left(waiters)
            with contextlib.suppress(Exception):  # whoever it is meant for will meet it again, alone
                answer = await self._predict(Rows.joined([waiter.rows for waiter in waiters]), options)
        if answer and not self._is_divisible(answer, kind):
            answer = None

        start = 0
        for rows, share in waiters:
            span, start = slice(start, start + len(rows)), start + len(rows)
            if not share.cancelled():
                share.set_result(Share(_part(answer, span), remarks) if answer else None)

    def _is_divisible(self, answer: Answer, kind: Hashable) -> bool:
        all_voted_on_all = (answer.columns["voters"] == len(answer.contributors)).all()
        as_usual = answer.missing == self._usually_missing.get(kind) and not is_screening(str(answer.rule))
        is_warned_of = answer.unfamiliar is not None and answer.unfamiliar.any()
        return bool(all_voted_on_all and as_usual and not is_warned_of)


def _cancel_once_all_have_left(waiters: list[Waiter]) -> None:
    task = asyncio.current_task()

    def look(share: asyncio.Future[Share | None]) -> None:
        if task and share.cancelled() and all(waiter.share.cancelled() for waiter in waiters):
            task.cancel()

    for waiter in waiters:
        waiter.share.add_done_callback(look)


def _part(answer: Answer, span: slice) -> Answer:
    columns = {name: column[span] for name, column in answer.columns.items()}
    return replace(answer, columns=columns, unfamiliar=None if answer.unfamiliar is None else answer.unfamiliar[span])
