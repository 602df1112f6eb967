"""Settling what a site's model takes, from the model itself, the site's settings and its data, in that order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.schema.inputs import UNLISTED, Inputs, NaValues
from peerfuse.experts.site_data import Opened, own_columns
from peerfuse.tables.column import Column
from peerfuse.tables.convert import category_of
from peerfuse.tables.names import column_key, label, match_names
from peerfuse.tables.rows import MAX_RANK, positions
from peerfuse.tables.seeming import cautious_type, seeming_type, words_in
from peerfuse.tables.types import DATETIME, NUMBER, ColumnType, named_type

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

    def swarm_name(self, own: str) -> str:
        return next((self.rename[key] for key in match_names(self.rename, [own])), own)

    def type_of(self, name: str) -> ColumnType | None:
        """What `categories` or else `types` says of a column. Here and below, `name` is the site's or the swarm's."""
        listed = [_listed(name, levels) for levels in self._entries(self.categories, name)]
        return next(iter([*listed, *map(named_type, self._entries(self.types, name))]), None)

    def blanks_of(self, name: str) -> Sequence[Any]:
        if not isinstance(self.na_values, Mapping):
            return self.na_values
        return [value for values in self._entries(self.na_values, name) for value in values]

    def has_no_blanks(self, name: str) -> bool:
        """Whether `na_values` says so, with an empty list for the column."""
        return isinstance(self.na_values, Mapping) and any(not len(own) for own in self._entries(self.na_values, name))

    def _entries(self, setting: Mapping[str, T], name: str) -> list[T]:
        if name in setting or not setting:
            return [setting[name]] if setting else []
        own = [key for key, shared in self.rename.items() if shared == name]
        keys = {column_key(each) for each in (name, self.swarm_name(name), *own)}
        return [value for key, value in setting.items() if column_key(str(key)) in keys]


def _listed(name: str, levels: Sequence[Any]) -> ColumnType:
    if isinstance(levels, str) or not len(levels) or len(set(map(label, levels))) < len(levels):
        raise InputError(f"`categories` must list each level of {name!r} once, in the model's order")
    return ColumnType("category", tuple(levels), ordered=True)


@dataclass(frozen=True)
class Schema:
    inputs: Inputs
    guessed: Mapping[str, Column]  # the site's own columns whose type rests only on how they look
    unordered: tuple[str, ...] = ()  # the categories whose levels were only sorted
    spelled: Mapping[str, ColumnType] = field(default_factory=dict)  # what guessed words spell, such as dates


def settle_schema(
    adapted: Adapted, declared: Declared, tables: Sequence[Opened], has_model: bool, warnings: list[str]
) -> Schema:
    """A model may have learned a column's words as they are spelled, so they stay words for now."""
    inputs = _layout(adapted, declared, tables, warnings)
    _check_names(declared, inputs, tables, warnings)
    if isinstance(declared.na_values, Mapping):
        inputs = replace(inputs, na_values=_by_column(declared.na_values, inputs))
    said = {name: named_type(kind) for name, kind in _by_column(declared.types, inputs).items()}
    said |= {name: _listed(name, levels) for name, levels in _by_column(declared.categories, inputs).items()}

    own: dict[str, list[Column]] = {}
    for table in tables:
        for name, column, _ in inputs.each_column(own_columns(table, inputs)):
            own.setdefault(name, []).append(column)

    names = inputs.columns or positions(inputs.width or 0)
    told = {name: adapted.types[place] for place, name in enumerate(names) if place in adapted.types}

    def settled(name: str) -> ColumnType | None:
        columns = own.get(name, [])
        if columns and not has_model and name not in told:
            return own_type(said.get(name), columns)
        return _settled(name, told.get(name), said.get(name), columns, cautious_type(columns) if columns else None)

    types = {name: kind for name in dict.fromkeys([*names, *said]) if (kind := settled(name))}
    guessed = {name: columns[0] for name, columns in own.items() if name not in told and name not in said}
    words = [name for name in guessed if has_model and types.get(name, NUMBER).kind == "label"]
    unordered = [name for name, kind in said.items() if kind == UNLISTED and name in own]
    return Schema(
        replace(inputs, types=types),
        guessed,
        tuple(name for name in unordered if name not in told and own[name][0].kind != "category"),
        {name: kind for name in words if not (kind := seeming_type(own[name])).holds_words},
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


def _by_column(values: Mapping[str, T], inputs: Inputs) -> dict[str, T]:
    """A setting's entries for the model's columns, under the swarm's names. It may use the site's or the swarm's."""
    values = {str(name): value for name, value in values.items()}
    if inputs.columns is None or inputs.own_names is None:
        return values
    swarm_name = dict(zip(inputs.own_names, inputs.columns, strict=True))
    found = {key: swarm_name[own] for key, own in match_names(values, inputs.own_names).items()}
    found |= match_names(values, inputs.columns)
    return {found[key]: value for key, value in values.items() if key in found}


def _check_names(declared: Declared, inputs: Inputs, tables: Sequence[Opened], warnings: list[str]) -> None:
    """A setting that names no column is a slip. In `na_values` it is no error, as it wasn't in earlier releases."""
    if inputs.columns is None:
        return
    own = [*inputs.columns, *(inputs.own_names or ())]
    own += [name for table in tables for name in (*table.rows.names, table.target_name)]
    known = {column_key(name) for each in own for name in (each, declared.swarm_name(each))}
    by_column = declared.na_values if tables and isinstance(declared.na_values, Mapping) else {}
    for setting, names in (("types", declared.types), ("categories", declared.categories), ("na_values", by_column)):
        if unknown := [name for name in map(str, names) if column_key(name) not in known]:
            problem = f"`{setting}` names {unknown[0]!r}, but the site's columns are {', '.join(inputs.columns[:12])}"
            if setting != "na_values":
                raise InputError(problem)
            warnings.append(problem)


def _settled(
    name: str, told: ColumnType | None, said: ColumnType | None, own: Sequence[Column], seen: ColumnType | None
) -> ColumnType | None:
    """From what the model told, what the settings said, and what is seen in the site's data. None leaves it open."""
    if told and (told.levels or told.kind == "text"):
        return told
    if said and said.levels:
        return said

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
    if own and (said or told) == NUMBER:
        seeming = seeming_type(own)
        if seeming.symbol or (not said and seeming.kind in ("datetime", "duration")):
            return seeming
    return said or told or seen


def own_type(said: ColumnType | None, own: Sequence[Column]) -> ColumnType:
    """Of a site's column that no model takes."""
    seeming = seeming_type(own)
    if said == DATETIME and seeming.kind == "datetime":
        return seeming  # with its zone
    return _settled("", None, said, own, seeming) or seeming
