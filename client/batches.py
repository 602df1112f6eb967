"""Asking about many rows, a batch at a time."""

import time
from collections.abc import Callable, Iterator

from peerfuse.client.connection import ANY_ROUTE, Reply, Route
from peerfuse.client.lineup import Lineup
from peerfuse.client.session import Asked, Session
from peerfuse.client.stages import Progress
from peerfuse.errors import NoQuorum
from peerfuse.fusion.runtime.job import Job, Options, Outcome
from peerfuse.tables.rows import Rows

SMALLEST_BATCH, FIRST_BATCH, LARGEST_BATCH = 16, 256, 1 << 14
BATCH_CELLS = 1 << 20
BATCH_SECONDS = 2.0  # aimed at, so that a slow model stays far inside `model_timeout`
FASTEST_GROWTH = 16


def ask_in_batches(
    session: Session,
    job: Job[Options, Outcome],
    asked: Asked,
    options_for: Callable[[Rows], Options],
    cells_per_row: int,
    route: Route = ANY_ROUTE,
    progress: Progress | None = None,
) -> Iterator[Reply[Outcome]]:
    """Each batch's reply, in order."""
    roster, rows, done = session.roster, asked.rows, 0
    limits = [own.rows_per_minute for own in session.lineup().profiles.values() if own.rows_per_minute]
    most = max(1, min(LARGEST_BATCH, BATCH_CELLS // (cells_per_row + rows.nbytes // len(rows) // 8), *limits))
    aim = min(BATCH_SECONDS, roster.model_timeout / 4, roster.deadline / 4)

    while done < len(rows):
        size = min(session.batch_rows or FIRST_BATCH, most)
        batch = asked if len(rows) <= size and not done else asked._replace(rows=rows.take(slice(done, done + size)))
        began, sent, lineup = time.monotonic(), session.select(batch, route.via), session.lineup()
        reply = session.connection.ask(job, options_for(sent), route)

        if route.via in reply.report.missing:  # or every further question would wait out its time-out again
            route = route._replace(via=None)
        if reply.report.lineup_id != lineup.id and _needs_more(session, lineup, route.via):
            continue
        if len(sent) == size and not reply.report.dropped:
            growth = min(FASTEST_GROWTH, aim / (time.monotonic() - began))
            session.batch_rows = int(min(LARGEST_BATCH, max(SMALLEST_BATCH, size * growth)))

        done += len(sent)
        if progress:
            progress(done, len(rows))
        yield reply


def _needs_more(session: Session, before: Lineup, via: str | None) -> bool:
    """Someone came, went or reloaded. Whether a model now present takes columns that were not sent."""
    try:
        return not session.lineup(via, fresh=True).served_by(before)
    except NoQuorum:
        return False  # the answer in hand is still right
