"""A site's own tables, and what they show about the columns that its model takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.checking import feature_names
from peerfuse.experts.inputs import Form, Inputs, column_types
from peerfuse.tables.names import label, match_names
from peerfuse.tables.reading import read_table
from peerfuse.tables.rows import Rows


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
    rows: Rows
    y: pd.Series | None
    types: dict[str, str]


def open_data(
    data: Any, key: str, features: list[str] | None, rename: Mapping[str, str], target: str | None, folder: Path
) -> Opened | None:
    """A table as its inputs and its target, under the site's own column names."""
    if data is None:
        return None
    if isinstance(data, tuple) and len(data) == 2:
        rows = Rows.of(data[0])
        if len(rows) != len(data[1]):
            raise InputError(f"{key} has {len(rows)} rows but {len(data[1])} targets")
        return Opened(
            rows, pd.Series(np.ravel(data[1])), column_types(data[0]) if isinstance(data[0], pd.DataFrame) else {}
        )
    table = read_table(folder / data) if isinstance(data, str | Path) else None
    frame = table.frame if table else data if isinstance(data, pd.DataFrame) else Rows.of(data).frame()
    rows = replace(Rows.of(frame), named=not isinstance(data, np.ndarray) and Rows.of(frame).named)
    if target:
        own = {shared: own for own, shared in rename.items()}.get(target, target)
        found = list(match_names([own], rows.names).values())
    else:  # the one column that the model doesn't take
        used = match_names(features or rows.names, rows.names).values()
        found = [name for name in rows.names if name not in used]
    types = column_types(frame)
    if table and table.cells is not frame:  # whole numbers in a file are what pandas would have read as int
        types |= {
            name: "int"
            for name in frame
            if frame[name].dtype.kind == "f" and table.cells[name].str.fullmatch(r"-?\d+").all()
        }
    if len(found) != 1:
        return Opened(rows, None, types)
    inputs = rows.select([name for name in rows.names if name != found[0]])
    return Opened(inputs, frame.iloc[:, rows.names.index(found[0])], types)


def settle_inputs(
    model: Any,
    own_names: list[str] | None,
    rename: Mapping[str, str],
    na_values: Any,
    opened: list[Opened],
    warnings: list[str],
) -> Inputs:
    width, tables = getattr(model, "n_features_in_", None), [table.rows for table in opened]
    bare = width is not None and not feature_names(model)
    named = [rows for rows in tables if rows.named]
    if own_names is None and named:
        own_names = [name for name in named[0].names if not name.startswith("Unnamed: ")]
        if bare:
            warnings.append("its model has no column names, so the order in its data is assumed; set `features`")
    if own_names and width not in (None, len(own_names)):
        raise InputError(
            f"the model takes {width} columns, not the {len(own_names)} of {', '.join(own_names[:12])}; "
            "set `features` to its columns, in order, and `target` to the label column"
        )
    forms: tuple[Form, ...] = ("array",) if bare else ("frame",) if feature_names(model) else ("frame", "array")
    if own_names is None:
        width = len(tables[0].names) if tables and width is None else width
        if tables and len(tables[0].names) != width:
            raise InputError(
                f"the model takes {width} columns, but its data has {len(tables[0].names)}; pass (rows, targets)"
            )
        return Inputs(width=width, forms=forms, na_values=na_values)
    spelling = match_names(own_names, named[0].names) if named else {}
    columns = tuple(
        rename.get(name, rename.get(spelling.get(name, ""), spelling.get(name, name))) for name in own_names
    )
    if len(set(columns)) < len(columns):
        raise InputError("two of the model's columns have the same name; check `features` and `rename`")
    if backwards := [shared for own, shared in rename.items() if shared in own_names and own not in own_names]:
        raise InputError(f"`rename` maps the site's name to the swarm's; write {backwards[0]} on the left")
    inputs = Inputs(columns, tuple(own_names), width, forms, None, na_values)
    if not tables:
        return inputs
    categories: dict[str, set[str]] = {}
    for rows in tables:
        for name, words in inputs.tidy(_renamed(rows, inputs, "its data"))[0].texts.items():
            categories.setdefault(name, set()).update(words)
    known = {name: sorted(words) for name, words in categories.items() if not _really_numbers(words, bool(na_values))}
    found = opened[0].types
    types = {
        name: found[spelling[own]] for own, name in zip(own_names, columns, strict=True) if spelling.get(own) in found
    }
    if not bare:
        others: tuple[Form, ...] = ("typed",) * bool(types) + ("categories",) * bool(known)  # type: ignore[assignment]
        forms = ("frame", *others, *forms[1:])
    return replace(inputs, categories=known, types=types, forms=forms)


def _really_numbers(words: set[str], blanked: bool) -> bool:
    """A column of numbers reads as text if it has one of the site's `na_values` in it, or a stray word."""
    numbers = sum(
        pd.notna(pd.to_numeric(word, errors="coerce")) and not re.match(r"0\d", word) for word in list(words)[:1000]
    )
    return bool(numbers == min(len(words), 1000) and blanked) or numbers >= max(20, 0.95 * min(len(words), 1000))


def _renamed(rows: Rows, inputs: Inputs, key: str) -> Rows:
    if inputs.columns is None or inputs.own_names is None:
        return rows
    if not rows.named and len(rows.names) == len(inputs.columns):
        return replace(rows.select(rows.names, inputs.columns), named=True)
    own, shared = match_names(inputs.own_names, rows.names), match_names(inputs.columns, rows.names)
    sources = [own.get(a) or shared.get(b) for a, b in zip(inputs.own_names, inputs.columns, strict=True)]
    if None in sources:
        raise InputError(f"{key} has no column {inputs.own_names[sources.index(None)]!r}, which the model takes")
    return rows.select([str(source) for source in sources], inputs.columns)


def as_labelled(table: Opened | None, key: str, inputs: Inputs, coding: dict[str, str] | None) -> Labelled | None:
    if table is None:
        return None
    rows, y = inputs.tidy(_renamed(table[0], inputs, key))[0], table[1]
    if y is None:
        return Labelled(rows, None)
    values = pd.to_numeric(y, errors="coerce").to_numpy(float, na_value=np.nan) if coding is None else y.to_numpy()
    keep = np.flatnonzero(np.isfinite(values) if coding is None else y.notna())
    if not len(keep):
        raise InputError(f"{key} has no row with {'a number as its' if coding is None else 'a'} target")
    if coding is not None:
        values = np.array([coding.get(text, text) for text in map(label, values)])
    return Labelled(rows.take(keep), values[keep])
