"""Which class each column of scores belongs to, for a model that doesn't list them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.names import label, typed_labels

LIST_THE_CLASSES = 'make each of its classes a key of `labels`, such as {ill = "ill", well = "well"}'


def sorted_classes(known: Iterable[str], named: Array) -> tuple[Any, ...]:
    """Those that the site knows and those that the model has `named`, in the type of the model's own."""
    names = {*known, *(label(value) for value in pd.unique(named) if not pd.isna(value))}
    return tuple(np.sort(typed_labels(list(names), as_text=named.dtype == object)).tolist())


def classes_of_columns(scores: Array, named: Array, known: Sequence[str], warnings: list[str]) -> tuple[Any, ...]:
    """By the class that the model `named` on the rows where a column's score was the highest.

    Sorted order, which is scikit-learn's, stands unless the rows tell against it. A model with a threshold of its own
    disagrees with its highest score now and then, so another order is believed only if every row bears it out.
    """
    classes = sorted_classes(known, named)
    if len(classes) != scores.shape[1]:
        raise InputError(f"the model has {scores.shape[1]} classes, but doesn't name them; {LIST_THE_CLASSES}")

    places = pd.Index(map(label, classes)).get_indexer([label(value) for value in named])
    counts = np.zeros((len(classes), len(classes)), int)  # by the highest column, and by the class named
    np.add.at(counts, (scores.argmax(axis=1)[places >= 0], places[places >= 0]), 1)
    seen, agreeing = counts > 0, counts.diagonal()
    unseen_columns, unseen_classes = ~seen.any(axis=1), ~seen.any(axis=0)

    is_one_to_one = seen.sum(axis=0).max() == seen.sum(axis=1).max() == 1
    if is_one_to_one and seen.sum() >= max(2, len(classes) - 1):
        order = np.where(unseen_columns, unseen_classes.argmax(), seen.argmax(axis=1))
        return tuple(classes[place] for place in order)
    if 2 * agreeing.sum() < counts.sum() or ((agreeing == 0) & ~unseen_columns).any():
        raise InputError(
            "the model's labels don't show which class each of its probabilities is of; "
            "give it an output `p_LABEL` for each class"
        )
    if unseen_columns.sum() > 1:
        unseen = ", ".join(label(classes[place]) for place in np.flatnonzero(unseen_columns))
        warnings.append(
            f"its model's probabilities of {unseen} are assumed to be in sorted order, since no trial row had one of "
            "them highest; give the site rows of those classes, or the model an output `p_LABEL` for each"
        )
    return classes
