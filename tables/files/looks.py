"""What a file's columns look like: numbers, booleans or text. It is judged over the whole file, a part at a time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.spelling import BLANKS, COMMA_NUMBER, POINT_NUMBER, TRUTH, DecimalMark, tidy_numbers, to_floats

CODE = r"0\d+"  # a leading zero marks a code
ONLY_POINT = r"[+-]?(?:\d*\.(?:\d{0,2}|\d{4,})|(?:0\d*|\d{4,})?\.\d{3})(?:[eE][+-]?\d+)?"  # of plain floats: not 1.234


@dataclass
class Look:
    """Of one column. Each example is a cell, or empty if there is none."""

    numbers: bool = True
    truths: bool = True
    only_point: str = ""  # a number only if the decimal mark is a point
    only_comma: str = ""
    either: str = ""  # it has a comma, and is a number both ways

    def see(self, cells: pd.Series) -> None:
        if not (self.numbers or self.truths):
            return
        if (plain := _plain_floats(cells)) is not None:
            self.truths &= bool(np.isnan(plain).all())
            strings = pa.array(cells, pa.large_string())
            self.numbers &= not _first_like(strings, CODE)
            self.only_point = self.only_point or _first_like(strings, ONLY_POINT)
            return

        given = tidy_numbers(cells).dropna()
        self.truths &= bool(given.isin(TRUTH).all())
        self.numbers &= self._see_marks(given) and not given.str.fullmatch(CODE).any()

    def _see_marks(self, given: pd.Series) -> bool:
        """Returns whether all are numbers."""
        as_point, as_comma = given.str.fullmatch(POINT_NUMBER), given.str.fullmatch(COMMA_NUMBER)
        self.only_point = self.only_point or _first(given[as_point & ~as_comma])
        self.only_comma = self.only_comma or _first(given[as_comma & ~as_point])
        self.either = self.either or _first(given[as_point & as_comma & given.str.contains(",", regex=False)])
        return bool((as_point | as_comma).all())

    def read(self, cells: pd.Series, mark: DecimalMark) -> Any:
        if self.numbers:
            plain = _plain_floats(cells) if mark != "," else None
            return to_floats(tidy_numbers(cells), mark) if plain is None else plain
        if self.truths:
            return tidy_numbers(cells).map({"true": True, "false": False}).astype("boolean")
        return cells.mask(cells.str.strip().isin(BLANKS))


@dataclass
class Looks:
    source: str
    columns: dict[str, Look] = field(default_factory=dict)

    def see(self, cells: pd.DataFrame) -> None:
        for name in cells:
            self.columns.setdefault(name, Look()).see(cells[name])

    def decimal_mark(self) -> DecimalMark:
        """One holds for the whole file."""
        numeric = [look for look in self.columns.values() if look.numbers]
        point = any(look.only_point for look in numeric)
        comma = next((look.only_comma for look in numeric if look.only_comma), "")
        either = next((look.either for look in numeric if look.either), "")
        if point and comma:
            raise InputError(f"{self.source} mixes decimal points with decimal commas, as in {comma!r}; use one")
        if either and not (point or comma):
            raise InputError(
                f"{self.source}: the comma in {either!r} could mark decimals or thousands; "
                "save the numbers with a decimal point and no thousands separator"
            )
        return "." if point else "," if comma else "?"

    def frame(self, cells: pd.DataFrame, mark: DecimalMark) -> pd.DataFrame:
        return pd.DataFrame({name: self.columns[name].read(cells[name], mark) for name in cells})


def _plain_floats(cells: pd.Series) -> Array | None:
    """The quick way, for a column in which each cell is empty or a number as a program writes it."""
    try:
        strings = pa.array(cells, pa.large_string(), from_pandas=True)
        return np.array(
            pc.if_else(pc.equal(strings, ""), None, strings).cast(pa.float64()).to_numpy(zero_copy_only=False)
        )
    except pa.ArrowInvalid:
        return None


def _first_like(strings: Any, pattern: str) -> str:
    found = strings.filter(pc.match_substring_regex(strings, f"^(?:{pattern})$"))
    return str(found[0]) if len(found) else ""


def _first(cells: pd.Series) -> str:
    return str(cells.iloc[0]) if len(cells) else ""
