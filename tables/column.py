"""One column of rows: from pandas, read as numbers or as words, and back to pandas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from peerfuse._types import Array
from peerfuse.tables.names import label
from peerfuse.tables.spelling import DecimalMark, looks_like_a_date, read_numbers, read_times
from peerfuse.tables.types import BOOLEAN, INTEGER, ColumnType, is_number, zone_name

EXACT = 2.0**53  # a float holds every integer below this
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
WHOLE = r"\s*[+-]?\d{1,300}\s*"
PLAINLY_WHOLE = r"0|-?[1-9]\d{0,14}|"  # just as the number would be written again, or empty


@dataclass(frozen=True)
class Column:
    """`values` are floats with NaN for gaps: numbers, seconds, or indices into `texts`.

    `cells` is an Arrow array of strings, for what floats can't give back: the digits of a huge integer, the ticks
    of a very fine time, or a file's own spelling. A column from CSV or xlsx has a `mark`. Its `values` and `type`
    are then only what the cells look like, and a site may read them otherwise. In any other column of words, `cells`
    has those that came as numbers, if there are any.
    """

    values: Array
    texts: list[str] | None = None
    type: ColumnType | None = None  # None for plain floats and plain strings
    cells: Any = None
    mark: DecimalMark | None = None

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            levels = tuple(dtype.categories)
            return replace(cls._of_objects(series), type=ColumnType("category", levels, bool(dtype.ordered)))
        if dtype.kind in "Mm":
            return cls.of_times(series)
        if dtype.kind not in "fiub":
            return cls._of_objects(series)

        values = series.to_numpy(np.float64, na_value=np.nan)
        if dtype.kind in "iu":
            return cls(values, type=INTEGER, cells=_digits(series, values))
        return cls(values, type=BOOLEAN if dtype.kind == "b" else None)

    @classmethod
    def of_times(cls, series: pd.Series) -> Self:
        times = pd.TimedeltaIndex(series) if series.dtype.kind == "m" else pd.DatetimeIndex(series)
        gaps, ticks = times.isna(), times.asi8
        seconds = np.where(gaps, np.nan, ticks / TICKS[times.unit])
        if series.dtype.kind == "m":
            kind = ColumnType("duration", unit=times.unit)
        else:
            kind = ColumnType("datetime", zone=zone_name(times.tz), unit=times.unit)

        if (_ticks(seconds, kind) == ticks)[~gaps].all():
            return cls(seconds, type=kind)
        return cls(seconds, type=kind, cells=pa.array(np.where(gaps, 0, ticks)).cast(pa.large_string()))

    @classmethod
    def of_words(cls, words: Array) -> Self:
        codes, found = pd.factorize(words)
        return cls(np.where(codes < 0, np.nan, codes), [str(word) for word in found])

    @classmethod
    def of_cells(cls, seeming: pd.Series, cells: pd.Series, mark: DecimalMark) -> Self:
        """A file's column, from what its cells look like and how they are spelled."""
        column = cls.of(seeming)
        given = ~np.isnan(column.values)
        spelled = column.texts is not None and given.all()

        if seeming.dtype.kind == "f" and given.any() and (column.values == np.floor(column.values))[given].all():
            spelled = cells.str.fullmatch(PLAINLY_WHOLE).all()
            if spelled or cells[given].str.fullmatch(WHOLE).all():
                column = replace(column, type=INTEGER)
        return replace(column, cells=None if spelled else _strings(cells), mark=mark)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """Of parts that differ only in their rows."""
        first = parts[0]
        cells = None if first.cells is None else pa.concat_arrays([part.cells for part in parts])
        if first.texts is None:
            return replace(first, values=np.concatenate([part.values for part in parts]), cells=cells)
        words = cls.of_words(np.concatenate([part.words() for part in parts]))
        return replace(first, values=words.values, texts=words.texts, cells=cells)

    @classmethod
    def _of_objects(cls, series: pd.Series) -> Self:
        try:
            codes, uniques = pd.factorize(series)
        except TypeError:  # lists or dictionaries in the cells
            codes, uniques = pd.factorize(series.astype(str))
        found = list(uniques)

        if all(is_number(value) or isinstance(value, Decimal) for value in found):
            values = np.append(np.array(found, np.float64), np.nan)[codes]
            if found and all(isinstance(value, bool | np.bool_) for value in found):
                return cls(values, type=BOOLEAN)
            if found and all(isinstance(value, int | np.integer) for value in found):
                return cls(values, type=INTEGER, cells=_digits(series, values))
            return cls(values)

        words = [label(value) if isinstance(value, bytes | float) else str(value) for value in found]
        column = cls.of_words(np.array([*words, np.nan], dtype=object)[codes])
        numbers = [str(value) if is_number(value) and not isinstance(value, bool | np.bool_) else "" for value in found]
        return (
            replace(column, cells=_strings(np.array([*numbers, ""], dtype=object)[codes])) if any(numbers) else column
        )

    @property
    def kind(self) -> str:
        return self.type.kind if self.type else "number" if self.texts is None else "label"

    @property
    def is_mixed(self) -> bool:
        """Whether it came with numbers among its words, as a JSON body or a column of objects may."""
        return self.texts is not None and self.cells is not None and self.mark is None

    def were_numbers(self) -> Array:
        """Which cells of a mixed column."""
        return np.asarray(self.cells.to_numpy(zero_copy_only=False) != "")

    def numbers(self) -> Array:
        """Floats, with NaN for a gap or for text that is no number. A time gives seconds since the epoch."""
        if self.texts is None:
            return self.values
        numbers, strange = read_numbers(self.texts, self.mark)
        dates = [index for index in np.flatnonzero(strange) if looks_like_a_date(self.texts[index])]
        times = read_times([self.texts[index] for index in dates], together=self.mark is not None)
        numbers[dates] = [np.nan if time is pd.NaT else time.timestamp() for time in times]
        return self.decode(numbers, np.nan)

    def words(self) -> Array:
        """Objects: strings, and NaN for a gap."""
        if self.texts is not None:
            return self.decode(np.array(self.texts, dtype=object), np.nan)
        if self.kind in ("datetime", "duration"):
            codes, found = pd.factorize(self.times())
            return np.asarray(np.array([*map(str, found), np.nan], dtype=object)[codes])
        if self.cells is not None:
            return np.where(np.isnan(self.values), np.nan, self.cells.to_numpy(zero_copy_only=False))

        codes, found = pd.factorize(self.values)
        truths = self.type and (self.kind == "boolean" or any(isinstance(v, bool) for v in self.type.levels[:1]))
        return np.asarray(np.array([*map(label, found != 0 if truths else found), np.nan], dtype=object)[codes])

    def spellings(self) -> Array:
        """As `words`, but a file's cells are all as it spelled them, even those that look like gaps."""
        if self.mark is None:
            return self.words()
        if self.cells is not None:
            return np.asarray(self.cells.to_numpy(zero_copy_only=False))
        return np.where(np.isnan(self.values), "", self.words())

    def decode(self, table: Array, gap: Any) -> Array:
        """For each row, the entry of `table` that stands where its word stands in `texts`."""
        codes = np.nan_to_num(self.values, nan=-1).astype(np.intp)
        return np.asarray(np.append(table, gap)[codes])

    def times(self) -> Any:
        assert self.type is not None
        ticks = _ticks(self.values, self.type) if self.cells is None else self.cells.cast(pa.int64()).to_numpy()
        ticks = np.where(np.isnan(self.values), np.iinfo(np.int64).min, ticks)
        if self.kind == "duration":
            return pd.TimedeltaIndex(ticks.view(f"m8[{self.type.unit}]"))
        times = pd.DatetimeIndex(ticks.view(f"M8[{self.type.unit}]"))
        return times if self.type.zone is None else times.tz_localize("UTC").tz_convert(self.type.zone)

    def to_pandas(self, wanted: ColumnType | None = None) -> Any:
        """As its own type, or as `wanted`, in which it must already have been read."""
        wanted = wanted or self.type
        kind = wanted.kind if wanted else self.kind
        if kind in ("datetime", "duration"):
            return self.times()
        if kind in ("integer", "boolean"):
            return self._whole(kind == "boolean")
        if wanted is not None and kind in ("label", "category"):
            return self._among_levels(wanted)
        return self.values.copy() if kind == "number" else _as_series(self.words())

    def _whole(self, truths: bool) -> Any:
        """A value that doesn't fit the type stays as it is, so that one row can't change what the others look like."""
        values = self.values
        fits = (values == 0) | (values == 1) if truths else np.isfinite(values) & (values == np.floor(values))
        if not fits.any():
            return self._whole(truths=False) if truths else values.copy()
        if fits.all() and np.abs(values).max() < EXACT:
            return values.astype(bool if truths else np.int64)

        objects = values.astype(object)
        exact = values if truths or self.cells is None else self.cells.to_numpy(zero_copy_only=False)
        objects[fits] = [bool(value) if truths else int(value) for value in exact[fits]]
        return pd.Series(objects).infer_objects() if fits.all() else pd.Series(objects, dtype=object)

    def _among_levels(self, wanted: ColumnType) -> Any:
        """Values that are not among the levels come after them, so the known ones keep their codes."""
        seen = self.words() if wanted.holds_words else np.asarray(self._whole(truths=False), dtype=object)
        codes, found = pd.factorize(seen)
        keys = map(label, wanted.levels) if wanted.holds_words else wanted.levels
        places = {key: place for place, key in enumerate(keys)}
        strangers = [value for value in found if value not in places]
        places |= {value: place for place, value in enumerate(strangers, len(wanted.levels))}

        levels = [*wanted.levels, *strangers]
        codes = np.array([*(places[value] for value in found), -1])[codes]
        if wanted.kind == "category":
            return pd.Categorical.from_codes(codes, pd.Index(levels), wanted.ordered)
        if wanted.none_for_gaps:
            return pd.Series(np.array([*levels, None], dtype=object)[codes], dtype=object)
        objects = np.array([*levels, np.nan], dtype=object)[codes]
        return _as_series(objects) if wanted.holds_words else pd.Series(objects).infer_objects()


def _as_series(objects: Array) -> pd.Series:
    """pandas chooses how to hold strings, but it would take a column of nothing but gaps for numbers."""
    return pd.Series(objects, dtype=object if pd.isna(objects).all() else None)


def _ticks(seconds: Array, kind: ColumnType) -> Array:
    seconds = np.clip(np.nan_to_num(seconds), -9e18 / TICKS[kind.unit], 9e18 / TICKS[kind.unit])
    whole = np.floor(seconds)
    return np.asarray(
        whole.astype(np.int64) * TICKS[kind.unit] + np.rint((seconds - whole) * TICKS[kind.unit]).astype(int)
    )


def _digits(integers: pd.Series, values: Array) -> Any:
    if not (np.abs(values) >= EXACT).any():
        return None
    return pa.array(["" if pd.isna(value) else str(value) for value in integers.astype(object)], pa.large_string())


def _strings(cells: pd.Series | Array) -> Any:
    strings = pa.array(cells, pa.large_string())
    return strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings
