"""A short name for a site's rows, which changes when they do."""

import hashlib

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.site_data import Labelled

ODD = np.uint64(0x9E3779B97F4A7C15)  # so that it matters which column a value is in


def data_fingerprint(*tables: Labelled | None) -> str:
    """Empty if there are none. The order of the rows doesn't count, since a database may not keep it."""
    if not any(tables):
        return ""
    totals = [int(_row_hashes(table).sum()) if table else None for table in tables]
    return hashlib.sha256(repr(totals).encode()).hexdigest()[:8]


def _row_hashes(table: Labelled) -> Array:
    rows = table.rows
    columns = [rows.words(name) if name in rows.texts else rows.numbers(name) for name in rows.names]
    if not rows.names:
        columns = [rows.values.reshape(len(rows), -1).sum(axis=1, dtype=np.float64)]
    if table.y is not None:
        columns += list(table.y.reshape(len(rows), -1).T)

    hashes = np.zeros(len(rows), np.uint64)
    for column in columns:
        hashes = hashes * ODD + pd.util.hash_array(column if column.dtype.kind == "f" else column.astype(object))
    return np.asarray(pd.util.hash_array(hashes))
