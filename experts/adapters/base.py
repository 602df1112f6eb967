"""What an adapter finds out about a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.schema.inputs import ANY_FORM, FRAMES, Form
from peerfuse.tables.types import ColumnType


@dataclass(frozen=True)
class Adapted:
    """A model with scikit-learn's methods, or a Source, and what it says of its own inputs.

    `types` go by the column's position. A category with no levels there means that the model goes by codes, and
    has not kept the list.
    """

    model: Any
    names: tuple[str, ...] | None = None
    width: int | None = None
    shape: tuple[int, ...] | None = None
    types: Mapping[int, ColumnType] = field(default_factory=dict)
    forms: tuple[Form, ...] = ANY_FORM
    opaque: bool = False  # as in `Inputs`
    may_give_std: bool = True  # False spares it a call with return_std
    warnings: tuple[str, ...] = ()
    refusal: str = ""  # why its predictions are not of the target. The setting `output` overrules that
    doubt: str = ""  # why they may not be: a warning, which `output` or an offset settles
    offsets: Mapping[str, str | None] = field(default_factory=dict)  # "exposure" or "offset": the column, if known
    forgets_gaps: bool = False  # whether it may have learned some value as a gap, and not kept which


def by_attributes(model: Any) -> Adapted:
    """Any black box may name and count its columns as scikit-learn does."""
    names = getattr(model, "feature_names_in_", None)
    if names is not None:
        return Adapted(model, tuple(map(str, names)), len(names), forms=(*FRAMES, "texts"))
    width = getattr(model, "n_features_in_", None)
    return Adapted(model, width=int(width), forms=("array",)) if width else Adapted(model)


def library_of(model: Any) -> str:
    """The top-level package that its class comes from."""
    return type(model).__module__.partition(".")[0]


def descends_from(model: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def made_up_rows(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).uniform(0, 1, (4, *shape))
