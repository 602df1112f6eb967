"""Made-up rows, for checking a graph where the user gives none."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from peerfuse._types import Array
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.tables.rows import Rows

COUNT = 400
WITH_A_GAP = 40  # of those rows


def made_up_rows(names: Sequence[str], likely: Mapping[str, Array]) -> Rows:
    """Each cell is drawn from its column's `likely` values."""
    draws = np.random.default_rng(0)
    columns = [draws.choice(likely.get(name, np.zeros(1)), COUNT) for name in names]
    for row in range(WITH_A_GAP):
        columns[row % len(columns)][row] = np.nan
    return Rows.of(pd.DataFrame(dict(zip(names, columns, strict=True))))


def likely_numbers(names: Sequence[str], centres: ArrayLike, scales: ArrayLike) -> dict[str, Array]:
    numbers = np.random.default_rng(0).normal(size=(COUNT, len(names))) * np.asarray(scales) + np.asarray(centres)
    return dict(zip(names, numbers.T, strict=True))


def likely_words(words: Sequence[str]) -> Array:
    return np.array(words or ["?"], object)


def likely_levels(columns: Iterable[InputColumn]) -> dict[str, Array]:
    """Of those that are categories, each with one value that is no level."""
    return {
        each.name: likely_words([*each.levels, "?"]) if each.kind == "words" else np.array([*each.levels, 0.5], float)
        for each in columns
        if each.is_category
    }
