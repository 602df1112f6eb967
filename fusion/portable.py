"""The table of model kinds. A file names its kind, and the feature that wrote it lists that name in its `models`."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import pandas as pd

from peerfuse._features import built_in
from peerfuse.errors import InputError
from peerfuse.fusion.export.check import checked_graph
from peerfuse.fusion.export.graph import Draft, Graph
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.tasks import Predictions
from peerfuse.tables.rows import Rows

Predictor = Callable[[Rows], Predictions]


class ModelKind(NamedTuple):
    """All that differs between kinds of stored model. A part that a kind doesn't have is None."""

    open: Callable[[Stored], Predictor]  # it raises ValueError or LookupError if the file is damaged
    export: Callable[[Graph, Stored], Draft] | None = None
    summary: Callable[[Stored, float], pd.DataFrame] | None = None  # given the coverage of any intervals
    headline: Callable[[Stored], str] | None = None  # what a command says that it has made
    texts: Callable[[Stored], Collection[str]] | None = None  # its columns of words and of times


def kind_of(stored: Stored) -> ModelKind:
    name = stored.info.model_name
    if name == "checkpoint":
        raise InputError("this is a checkpoint; run the same command again to finish the model")
    kind: ModelKind | None = built_in().model(name)
    if kind is None:
        raise InputError(f"this peerfuse has no model of the kind {name[:40]!r}; upgrade it")
    return kind


def predictor(stored: Stored) -> Predictor:
    """It takes rows with the model's columns, and gives NaN for those that it can't answer."""
    model = kind_of(stored).open(stored)
    return lambda rows: model(rows).clipped(stored.info.limits)


def to_onnx(stored: Stored, rows: Rows | None = None) -> bytes:
    """`rows` have the model's columns. They add to the check, and list the categories if the model doesn't."""
    if (export := kind_of(stored).export) is None:
        raise InputError(f"a model of the kind {stored.info.model_name} has no ONNX graph; keep using its own file")
    return checked_graph(stored, export, predictor(stored), rows)
