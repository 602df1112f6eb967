"""A site's own tables: opening them, and parting their inputs from their target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.inputs import Inputs
from peerfuse.tables.column import Column
from peerfuse.tables.converting import convert
from peerfuse.tables.names import label, match_names
from peerfuse.tables.reading import read_table
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import NUMBER, ColumnType


@dataclass(frozen=True)
class Labelled:
    rows: Rows
    y: Array | None  # numbers, or the swarm's labels as strings; None if the table has no target

    def take(self, index: Array) -> "Labelled":
        return Labelled(self.rows.take(index), None if self.y is None else self.y[index])

    def thinned(self, most: int) -> "Labelled":
        """At most that many rows, and the same ones every time."""
        count = len(self.rows)
        return self if count <= most else self.take(np.random.default_rng(0).choice(count, most, replace=False))


class Opened(NamedTuple):
    """A table as it came, under the site's own column names."""

    key: str  # the setting that gave it
    rows: Rows
    target: Column | None


def open_data(
    data: Any, key: str, features: Sequence[str] | None, rename: Mapping[str, str], target: str | None, folder: Path
) -> Opened | None:
    if data is None:
        return None
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str):
        rows, y = Rows.of(data[0]), _one_target(data[1], key)
        if len(rows) != len(y.values):
            raise InputError(f"{key} has {len(rows)} rows but {len(y.values)} targets")
        return Opened(key, rows, y)

    rows = Rows.of(read_table(folder / data) if isinstance(data, str | Path) else data)
    if target:
        own = {shared: own for own, shared in rename.items()}.get(target, target)
        found = list(match_names([own], rows.names).values())
    else:  # the one column that the model doesn't take
        used = match_names(features or rows.names, rows.names).values()
        found = [name for name in rows.names if name not in used]
    if len(found) != 1:
        return Opened(key, rows, None)
    if len(rows.names) == 1:
        raise InputError(f"{key} has only the target {found[0]!r}, and no column to predict it from")
    return Opened(key, rows.select([name for name in rows.names if name != found[0]]), rows.column(found[0]))


def _one_target(y: Any, key: str) -> Column:
    array = np.asarray(y, dtype=None if hasattr(y, "dtype") else object)
    if array.dtype.names:
        raise InputError(
            f"{key} has a survival target ({', '.join(array.dtype.names)}); a swarm fuses a number or a class"
        )
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{key} has several targets for each row; a swarm fuses one, so run a swarm for each")
    return Column.of(pd.Series(array.ravel()))


def own_columns(table: Opened, inputs: Inputs) -> Rows:
    """The model's columns under the swarm's names, and not yet read in the site's types."""
    rows = table.rows
    if inputs.columns is None or inputs.own_names is None or not rows.names:
        return inputs.selected(rows)
    if not rows.named and len(rows.names) == len(inputs.columns):
        return replace(rows.select(rows.names, inputs.columns), named=True)

    own, shared = match_names(inputs.own_names, rows.names), match_names(inputs.columns, rows.names)
    sources = [own.get(a) or shared.get(b) for a, b in zip(inputs.own_names, inputs.columns, strict=True)]
    if None in sources:
        raise InputError(f"{table.key} has no column {inputs.own_names[sources.index(None)]!r}, which the model takes")
    return rows.select([str(source) for source in sources], inputs.columns)


def is_all_numbers(target: Column) -> bool:
    """A column of strings is not, whatever they spell."""
    return target.texts is None and target.kind != "boolean" and target.kind != "category"


def as_labelled(
    table: Opened, inputs: Inputs, coding: Mapping[str, str] | None, classes: Sequence[str] = ()
) -> Labelled:
    """The rows that have a target, as `own_columns` gives them.

    `coding` is None for a target of numbers. Otherwise it is the site's `labels`, and `classes` are the model's own.
    """
    rows = own_columns(table, inputs)
    if table.target is None:
        return Labelled(rows, None)

    if coding is None:
        y = convert(table.target, NUMBER).column.values
        keep = np.flatnonzero(np.isfinite(y))
    else:
        y = _labels(table.target, coding, classes)
        keep = np.flatnonzero(pd.notna(y))
    if not len(keep):
        raise InputError(f"{table.key} has no row with {'a number as its' if coding is None else 'a'} target")
    kept = rows if len(keep) == len(rows) else rows.take(keep)
    return Labelled(kept, y[keep] if coding is None else y[keep].astype(str))


def _labels(target: Column, coding: Mapping[str, str], classes: Sequence[str]) -> Array:
    """A cell is read as the class that it spells, if there is one. So "None" may be a class, and "1.0" is 1."""
    known = tuple(dict.fromkeys([*classes, *coding, *coding.values()]))
    as_class = convert(target, ColumnType("label", known)).column.words()
    as_seems = (
        replace(target, cells=None).words() if target.texts is None and target.kind != "integer" else target.words()
    )
    words = pd.Series(np.where(pd.Series(as_class).isin(known), as_class, as_seems), dtype=object)
    return np.asarray(words.map(lambda word: coding.get(label(word), word), na_action="ignore"), dtype=object)
