"""Asking about many rows, a batch at a time."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from peerfuse.client.connection import Connection
from peerfuse.client.lineup import Lineup
from peerfuse.errors import NoQuorum, warn
from peerfuse.tables.rows import Rows

Progress = Callable[[int, int], None]  # work done, and in all
SMALLEST_BATCH, FIRST_BATCH, LARGEST_BATCH = 16, 256, 1 << 14
BATCH_CELLS = 1 << 20
BATCH_SECONDS = 2.0  # aimed at, so that a slow model stays far inside `model_timeout`


class Batches:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lineup: Lineup | None = None
        self._size = FIRST_BATCH

    def lineup(self, via: str | None = None, fresh: bool = False) -> Lineup:
        if self._lineup is None or fresh:
            known = self._lineup.warnings if self._lineup else ()
            self._lineup = Lineup.of(self._connection.ask("survey", {}, via=via))
            for text in self._lineup.warnings:
                if text not in known:
                    warn(text)
        return self._lineup

    def ask(
        self,
        kind: str,
        rows: Rows,
        options: dict[str, Any],
        cells_per_row: int,
        select: Callable[[Lineup, Rows], Rows],
        progress: Progress | None = None,
        **how: Any,
    ) -> Iterator[dict[str, Any]]:
        """Each batch's answer, in order. The caller may change `options` between batches."""
        roster, done = self._connection.roster, 0
        limits = [profile.rows_per_minute for profile in self.lineup().profiles.values() if profile.rows_per_minute]
        most = max(1, min(LARGEST_BATCH, BATCH_CELLS // (cells_per_row + len(rows.names)), *limits))
        aim = min(BATCH_SECONDS, roster.model_timeout / 4, roster.deadline / 4)
        while True:
            size, lineup = min(self._size, most), self.lineup()
            batch = rows if len(rows) <= size and not done else rows.take(slice(done, done + size))
            began, sent = time.monotonic(), select(lineup, batch)
            answer = self._connection.ask(kind, {**options, "rows": sent}, **how)
            if how.get("via") in answer["report"]["missing"]:
                how["via"] = None  # or every further question would wait out its time-out again
            if answer["report"]["lineup"] != lineup.id and self._needs_more(lineup, how.get("via")):
                continue
            if len(batch) == size and answer["report"]["attempts"] == 1:
                self._size = int(
                    min(LARGEST_BATCH, max(SMALLEST_BATCH, size * min(16, aim / (time.monotonic() - began))))
                )
            done += len(batch)
            if progress:
                progress(done, len(rows))
            yield answer
            if done >= len(rows):
                return

    def _needs_more(self, before: Lineup, via: str | None) -> bool:
        """Someone came, went or reloaded. Whether a model now present takes columns that were not sent."""
        try:
            now = self.lineup(via, fresh=True)
        except NoQuorum:
            return False  # the answer in hand is still right
        return not now.served_by(before)
