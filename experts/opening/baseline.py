"""Holding a model to its site's own labelled rows at start-up, which shows what its file has not kept."""

from dataclasses import replace

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.holdout import by_label, losses
from peerfuse.experts.site_data import Labelled

MOST_ROWS, MOST_VALUES = 500, 1 << 22
FEWEST_ROWS = 20
CLEARLY = 4.0  # standard errors between two losses
NO_BETTER = (
    "its model does no better than a constant on its own training rows; "
    "check its columns, units and labels, and whether it needs `output`, `exposure` or `offset`"
)


def with_forgotten_gap(expert: Expert, data: Labelled, warnings: list[str]) -> Expert:
    """For XGBoost, whose files keep neither `missing`, nor that the zeros of a sparse matrix were gaps."""
    data = _some(data)
    if data.y is None or len(data.y) < FEWEST_ROWS:
        return expert
    numbers = data.rows.values[:, [name not in data.rows.texts for name in data.rows.names]]
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    suspects = values[(counts > 1) & ((values == 0) | np.isin(values, [*values[:1], *values[-1:]]))]

    first = expert.vote_as_read(data.rows)
    for value in suspects.tolist():
        other = (tried := replace(expert, gap=value)).vote_as_read(data.rows)
        both = first.ok & other.ok
        gain = losses(expert, first.values[both], data.y[both]) - losses(expert, other.values[both], data.y[both])
        if both.any() and gain.mean() > CLEARLY * gain.std() / both.sum() ** 0.5:
            cause = "on a sparse matrix" if value == 0 else "with `missing`"
            warnings.append(
                f"its model fits the site's rows far better with {value:g} as a gap, as if it was fitted {cause}, "
                "so it is given them that way; `na_values` would say so"
            )
            return tried
    return expert


def against_a_constant(expert: Expert, train: Labelled) -> list[str]:
    """A model beats a constant on the rows that it was fitted on, by one usual measure or another."""
    train = _some(train)
    if train.y is None or expert.kind in ("density", "untrained") or len(train.y) < FEWEST_ROWS:
        return []
    try:
        vote = expert.vote_as_read(train.rows)
    except ModelFailure:
        return []
    said, y = vote.values[vote.ok], train.y[vote.ok]
    if len(y) < FEWEST_ROWS or (y == y[0]).all():
        return []
    return [] if (_beats_the_shares if expert.classes else _beats_the_centre)(expert, said, y) else [NO_BETTER]


def _beats_the_centre(expert: Expert, said: Array, y: Array) -> bool:
    errors = said[:, 0] - y
    return bool(np.mean(errors**2) < y.var() or np.abs(errors).mean() < np.abs(y - np.median(y)).mean())


def _beats_the_shares(expert: Expert, said: Array, y: Array) -> bool:
    """In Brier score; or, for a model that weights the rare classes, in the mean of the classes' recalls."""
    _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    proba, truth = by_label(expert, said, y)
    recall = np.mean(np.bincount(places, proba.argmax(axis=1) == truth) / counts)
    return bool(losses(expert, said, y).mean() < 1 - np.sum((counts / len(y)) ** 2) or recall > 1 / len(counts))


def _some(data: Labelled) -> Labelled:
    """Few enough that a network of images still starts quickly."""
    size = data.rows.values[:1].size
    return data.thinned(min(MOST_ROWS, max(FEWEST_ROWS, MOST_VALUES // max(1, size))))
