"""Settling what a site's model takes, from the model itself, the site's settings and its data, in that order."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from peerfuse.errors import InputError
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.experts.inputs import UNLISTED, Inputs, NaValues
from peerfuse.experts.site_data import Opened, own_columns
from peerfuse.tables.column import Column
from peerfuse.tables.converting import category_of
from peerfuse.tables.names import label, match_names
from peerfuse.tables.rows import MAX_RANK, positions
from peerfuse.tables.spelling import read_numbers
from peerfuse.tables.types import INTEGER, LABEL, NUMBER, TEXT, ColumnType, named_type

T = TypeVar("T")


@dataclass(frozen=True)
class Declared:
    """The site's settings about its columns."""

    features: Sequence[str] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    na_values: NaValues = ()
    types: Mapping[str, str] = field(default_factory=dict)
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    shape: Sequence[int] | None = None


@dataclass(frozen=True)
class Schema:
    inputs: Inputs
    guessed: Mapping[str, Column]  # the site's own columns whose type rests only on how they look
    unordered: tuple[str, ...] = ()  # the categories whose levels were only sorted


def settle_schema(adapted: Adapted, declared: Declared, tables: Sequence[Opened], warnings: list[str]) -> Schema:
    inputs = _layout(adapted, declared, tables, warnings)
    if isinstance(declared.na_values, Mapping):
        inputs = replace(inputs, na_values=_by_column("na_values", declared.na_values, inputs, strict=False))
    said = {name: named_type(kind) for name, kind in _by_column("types", declared.types, inputs).items()}
    said |= {
        name: _listed(name, levels) for name, levels in _by_column("categories", declared.categories, inputs).items()
    }

    own: dict[str, list[Column]] = {}
    for table in tables:
        for name, column, _ in inputs.each_column(own_columns(table, inputs)):
            own.setdefault(name, []).append(column)

    names = inputs.columns or positions(inputs.width or 0)
    told = {name: adapted.types[place] for place, name in enumerate(names) if place in adapted.types}
    types = {name: _settled(name, told.get(name), said.get(name), own.get(name, [])) for name in (*names, *said)}
    guessed = {name: columns[0] for name, columns in own.items() if name not in told and name not in said}
    unordered = [name for name, kind in said.items() if kind == UNLISTED and name in own]
    return Schema(
        replace(inputs, types={name: kind for name, kind in types.items() if kind}),
        guessed,
        tuple(name for name in unordered if name not in told and own[name][0].kind != "category"),
    )


def _layout(adapted: Adapted, declared: Declared, tables: Sequence[Opened], warnings: list[str]) -> Inputs:
    """Which columns the model takes and in what order, or the shape of its arrays."""
    shape = _checked_shape(declared.shape) or adapted.shape
    first = tables[0].rows if tables else None
    if first is not None and first.shape and adapted.width is None and not declared.features:
        shape = shape or first.shape
    forms = ("array",) if shape else adapted.forms
    inputs = Inputs(width=adapted.width, shape=shape, forms=forms, na_values=declared.na_values, opaque=adapted.opaque)

    named = next((table.rows for table in tables if table.rows.named), None)
    own_names = adapted.names or tuple(declared.features or ())
    if not own_names and named is not None:
        own_names = tuple(name for name in named.names if not name.startswith("Unnamed: "))
        if (adapted.width or 0) > 1:
            warnings.append("its model has no column names, so the order in its data is assumed; set `features`")

    width = adapted.width or (math.prod(shape) if shape else None)
    if not own_names:
        if first is None or not first.names:
            return inputs
        if width not in (None, len(first.names)):
            raise InputError(
                f"the model takes {width} columns, but its data has {len(first.names)}; pass (rows, targets)"
            )
        return replace(inputs, width=len(first.names))
    if width not in (None, len(own_names)):
        raise InputError(
            f"the model takes {width} columns, not the {len(own_names)} of {', '.join(own_names[:12])}; "
            "set `features` to its columns, in order, and `target` to the label column"
        )
    spellings = [*(declared.features or ()), *(named.names if named else ())]
    columns = _swarm_names(own_names, declared.rename, list(dict.fromkeys(spellings)))
    return replace(inputs, columns=columns, own_names=own_names)


def _swarm_names(own_names: Sequence[str], rename: Mapping[str, str], spellings: Sequence[str]) -> tuple[str, ...]:
    """A column goes by the model's name for it, unless it is renamed, or LightGBM put underscores for its spaces."""
    renamed = {own: rename[key] for key, own in match_names(rename, own_names).items()}
    spaced = {name.replace(" ", "_"): name for name in spellings if name.replace(" ", "_") not in spellings}
    columns = tuple(renamed.get(name, spaced.get(name, name)) for name in own_names)
    if len(set(columns)) < len(columns):
        raise InputError("two of the model's columns have the same name; check `features` and `rename`")
    for own, shared in rename.items():
        if shared in own_names and shared not in renamed and not match_names([own], own_names):
            raise InputError(f"`rename` maps the site's name to the swarm's; write {shared} on the left")
    return columns


def _checked_shape(shape: Any) -> tuple[int, ...] | None:
    if shape is None:
        return None
    sizes = np.asarray(shape)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or len(sizes) > MAX_RANK or sizes.min() < 1:
        raise InputError(f"`shape` is the sizes of one row's axes, such as [3, 224, 224]; got {shape!r}")
    return tuple(sizes.tolist())


def _by_column(setting: str, values: Mapping[str, T], inputs: Inputs, strict: bool = True) -> dict[str, T]:
    """A setting by column, under the swarm's names. It may use the site's or the swarm's."""
    values = {str(name): value for name, value in values.items()}
    if inputs.columns is None or inputs.own_names is None:
        return values
    swarm_name = dict(zip(inputs.own_names, inputs.columns, strict=True))
    found = {key: swarm_name[own] for key, own in match_names(values, inputs.own_names).items()}
    found |= match_names(values, inputs.columns)
    if strict and (unknown := [key for key in values if key not in found]):
        raise InputError(
            f"`{setting}` names {unknown[0]!r}, but the model's columns are {', '.join(inputs.columns[:12])}"
        )
    return {found[key]: value for key, value in values.items() if key in found}


def _listed(name: str, levels: Sequence[Any]) -> ColumnType:
    if isinstance(levels, str) or not len(levels) or len(set(map(label, levels))) < len(levels):
        raise InputError(f"`categories` must list each level of {name!r} once, in the model's order")
    return ColumnType("category", tuple(levels), ordered=True)


def _settled(name: str, told: ColumnType | None, said: ColumnType | None, own: list[Column]) -> ColumnType | None:
    """From what the model told, what the settings said, and the site's own data. None leaves the column open."""
    if told and (told.levels or told.kind == "text"):
        return told
    if said and said.levels:
        return said
    seen = _seen(own) if own else None

    if told and told.kind == "category":
        if seen and seen.kind == "category":
            return seen
        raise InputError(
            f"the model goes by the codes of the category {name!r}, and has not kept its levels; "
            "list them in `categories`, in the model's order"
        )
    if told and told.kind == "label":
        if said and said.kind in ("boolean", "integer"):
            return said
        return told if seen and seen.kind in ("boolean", "number") else replace(told, levels=words_in(own, told))
    if said and said.kind == "category" and seen:
        return seen if seen.kind == "category" else category_of(own[0])
    if said and said.kind == "text" and seen and seen.kind != "text":
        return replace(said, levels=words_in(own, said))
    if told == NUMBER and seen and seen.kind in ("datetime", "duration"):
        return said or seen
    return said or told or seen


def _seen(own: list[Column]) -> ColumnType:
    first = next((column for column in own if not np.isnan(column.values).all()), own[0])
    if first.kind != "label":
        return first.type or NUMBER
    words = first.texts or []
    if _are_numbers(first):
        return INTEGER if (first.numbers() % 1 > 0).sum() == 0 else NUMBER
    if 2 * len(words) > len(first.values) > 10 and np.mean([len(word.split()) for word in words[:1000]]) >= 3:
        return TEXT
    return ColumnType("label", tuple(sorted({tidy_word(word) for word in words_in(own, LABEL)})))


def words_in(own: Sequence[Column], kind: ColumnType) -> tuple[str, ...]:
    words = {word for column in own for word in pd.unique(column.spellings() if kind.literal else column.words())}
    return tuple(sorted(word for word in words if isinstance(word, str) and word))


def tidy_word(word: str) -> str:
    return unicodedata.normalize("NFC", word).strip()


def _are_numbers(column: Column) -> bool:
    """A column of numbers reads as text if it had one of the site's `na_values` in it, or has a stray word."""
    words = (column.texts or [])[:1000]
    is_number = ~read_numbers(words, column.mark or ".")[1] & [not re.match(r"0\d", word) for word in words]
    had_blanks = column.mark is not None or np.isnan(column.values).any()
    return bool((is_number.all() and had_blanks and column.mark) or is_number.sum() >= max(20, 0.95 * len(words)))
