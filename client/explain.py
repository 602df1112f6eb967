"""What each column adds to one row's prediction: Shapley values, from sampled orders (Štrumbelj and Kononenko, 2014).

A walk starts at another row, and takes on this row's values one column at a time. A column's contribution is the mean
change at its step. The steps of every walk add up to the whole change, so the contributions do too, however few walks.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.rows import Rows

CELLS, FEWEST_WALKS, MOST_WALKS = 1 << 22, 8, 512  # the first is of all walks together


def contributions(predict: Callable[[Rows], Array], row: Rows, others: Rows) -> Array:
    """A line for the others' mean prediction, and one for each column. `predict` gives a column for each output."""
    if len(row) != 1:
        raise InputError(f"`explain` takes one row, and was given {len(row):,}")
    if np.isnan(predict(row)).any():
        raise InputError("the model can't take this row: a value is missing, unseen or not a number")
    others = others.take(np.flatnonzero(~np.isnan(predict(others)).any(axis=1)))
    if not len(others):
        raise InputError("the model answers none of the rows to compare with")

    draws, columns = np.random.default_rng(0), len(row.names)
    walks = int(np.clip(CELLS // columns**2, FEWEST_WALKS, MOST_WALKS)) // 2
    starts = draws.permutation(len(others))[:walks]
    starts = np.tile(starts, walks // len(starts))  # each equally often
    turns = np.argsort(draws.random((len(starts), columns)), axis=1)  # the step at which each column changes
    starts, turns = np.tile(starts, 2), np.vstack([turns, columns - 1 - turns])  # and each walk backwards too

    both = pd.concat([row.frame(), others.take(starts).frame()])
    has_changed = turns[:, None, :] < np.arange(columns + 1)[:, None]
    sources = np.where(has_changed, 0, 1 + np.arange(len(starts))[:, None, None]).reshape(-1, columns)
    mixed = pd.DataFrame({name: both.iloc[sources[:, place], place].array for place, name in enumerate(row.names)})

    said = predict(Rows.of(mixed)).reshape(len(starts), columns + 1, -1)
    steps = np.take_along_axis(np.diff(said, axis=1), turns[:, :, None], axis=1)
    return np.vstack([said[:, 0].mean(axis=0), steps.mean(axis=0)])
