"""The types that a column can have."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from peerfuse.errors import InputError

# A label is one of a few values, held as it is. A category is the same, held as a pandas Categorical.
TypeKind = Literal["number", "integer", "boolean", "label", "category", "text", "datetime", "duration"]
Unit = Literal["s", "ms", "us", "ns"]

KIND_NAMES: dict[str, TypeKind] = {
    "number": "number",
    "float": "number",
    "integer": "integer",
    "int": "integer",
    "boolean": "boolean",
    "bool": "boolean",
    "category": "category",
    "text": "text",
    "string": "text",
    "str": "text",
    "datetime": "datetime",
    "date": "datetime",
    "duration": "duration",
}
ZONE = re.compile(r"(?!dateutil)[\w+:-]+(/[\w+-]+){0,2}")  # pandas would take "dateutil/..." for the path of a file


@dataclass(frozen=True)
class ColumnType:
    kind: TypeKind
    levels: tuple[Any, ...] = ()  # the values that are known; a category's are in the order of their codes
    ordered: bool = False  # as pandas means it
    zone: str | None = None
    zone_is_default: bool = False  # whether a time that has no zone is taken to be in that one
    unit: Unit = "us"
    symbol: str = ""  # the sign of a currency, which a number may have beside it
    literal: bool = False  # whether a cell such as "NA" is a word even if it is not among the levels
    none_for_gaps: bool = False  # scikit-learn's encoders tell None from NaN

    def __post_init__(self) -> None:
        if self.zone is not None and not _is_zone(self.zone):
            raise InputError(f"there is no time zone {self.zone[:60]!r}; write one such as Europe/Paris or UTC")

    @property
    def holds_words(self) -> bool:
        """Categories that are numbers, such as the wards 1 to 4, are held and compared as numbers."""
        if self.kind in ("label", "category"):
            return not (self.levels and all(map(is_number, self.levels)))
        return self.kind == "text"


NUMBER, INTEGER, BOOLEAN = ColumnType("number"), ColumnType("integer"), ColumnType("boolean")
LABEL, TEXT, DATETIME = ColumnType("label"), ColumnType("text", literal=True), ColumnType("datetime")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def named_type(name: str) -> ColumnType:
    """A type as the setting `types` spells it, such as "integer" or "datetime[Europe/Paris]"."""
    found = re.fullmatch(r"(\w+)(?:\[(.+)\])?", str(name).strip())
    kind = KIND_NAMES.get(found[1].lower()) if found else None
    if found is None or kind is None or (found[2] and kind != "datetime"):
        raise InputError(
            f"`types` has no type {name!r}; choose from number, integer, boolean, category, text, duration, "
            "datetime, or datetime[Europe/Paris]"
        )
    return TEXT if kind == "text" else ColumnType(kind, zone=found[2], zone_is_default=bool(found[2]))


def type_of_levels(values: Any) -> ColumnType:
    """The type of a column in which an encoder saw just these values."""
    levels = tuple(value for value in pd.Index(values, dtype=getattr(values, "dtype", object)) if not pd.isna(value))
    if levels and all(isinstance(level, bool | np.bool_) for level in levels):
        return ColumnType("boolean", levels)
    if levels and all(isinstance(level, int | np.integer) for level in levels):
        return ColumnType("integer", levels)
    return ColumnType("label", levels, none_for_gaps=any(value is None for value in values))


def zone_name(zone: Any) -> str | None:
    return None if zone is None else str(pa.timestamp("s", zone).tz)


def _is_zone(name: str) -> bool:
    try:
        return bool(ZONE.fullmatch(name) and pd.DatetimeTZDtype(tz=name))
    except (KeyError, ValueError, TypeError, OSError):
        return False
