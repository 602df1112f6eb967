"""How many rows all the sites had, and why some were left out, with no site showing its own figures."""

from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.data.table import SiteTable
from peerfuse.experts.people import most_rows_each
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.tables.counts import RowCount

PARTS = 256  # of a person, in a sum of whole numbers


def pooled_row_count(me: Seat, own: RowCount, reasons: Sequence[str]) -> Method[RowCount]:
    """Of the sites' train_data. `reasons` are all that any site could have, and are the same on every member."""
    if unlisted := own.left_out.keys() - set(reasons):
        raise ValueError(f"rows were left out for a reason that is not listed: {min(unlisted)}")
    rows = np.array([own.had, *(own.left_out.get(reason, 0) for reason in reasons)])
    table = None if me.refusal else me.site.table
    totals = yield from add_up(np.stack([rows, np.floor(fewest_people(table, rows) * PARTS)]), COUNTS)
    had, *left_out = totals[0].tolist()
    count = RowCount(had=had, left_out={reason: rows for reason, rows in zip(reasons, left_out, strict=True) if rows})
    return count.withholding(dict(zip(reasons, totals[1, 1:] / PARTS, strict=True)), me.gate.min_count)


def fewest_people(table: SiteTable | None, rows: Array) -> Array:
    """That so many of the table's rows could belong to. It may be a fraction."""
    return rows / most_rows_each(table.people if table else None)
