"""A batch of rows, in the form that travels: one block of floats, and what floats can't say about its columns."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError, warn
from peerfuse.tables.column import EXACT, Column
from peerfuse.tables.files.grid import MAX_COLUMNS
from peerfuse.tables.files.read import Table
from peerfuse.tables.names import column_key, match_names
from peerfuse.tables.packing import Cells, PackedRows, Words, pack_strings, pack_type
from peerfuse.tables.spelling import YEAR_LAST, DecimalMark
from peerfuse.tables.types import BOOLEAN, INTEGER, TEXT, ColumnType

MAX_RANK = 7  # of one row of an array
MAX_ROW_BYTES = 64 << 20
ARRAY_DTYPES = {np.dtype(code) for code in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u4", "u1", "?")}
WHOLE_TYPES = {"i": INTEGER, "u": INTEGER, "b": BOOLEAN}


@dataclass(frozen=True)
class Rows:
    """A table, or an array of any rank such as a batch of images.

    A table's `values` are float64, with a column for each name. The other fields hold the parts of those columns
    that are more than plain floats, as `Column` describes them. An array has no names, and keeps its own dtype.
    """

    names: tuple[str, ...]
    values: Array
    texts: dict[str, Words]
    named: bool = True  # False if the names are only positions
    types: dict[str, ColumnType] = field(default_factory=dict)
    cells: dict[str, Cells] = field(default_factory=dict)
    mark: DecimalMark | None = None

    def __post_init__(self) -> None:
        values = self.values
        if self.names:
            if values.ndim != 2 or values.shape[1] != len(self.names) or values.dtype != np.float64:
                raise ValueError("the values do not match the column names")
        elif values.ndim < 2 or values.dtype not in ARRAY_DTYPES:
            raise ValueError("the values are not an array of rows")
        if self.texts or self.types or self.cells:
            self._check_columns()

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, data: Any) -> Self:
        """From a DataFrame, a Table, an array of any rank, a list of texts, or what pandas makes a table of."""
        if isinstance(data, cls):
            return data
        if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind == "f":
            rows = cls(positions(data.shape[1]), np.asarray(data, np.float64), {}, False)
        elif isinstance(data, pd.DataFrame):
            rows = cls._of_frame(data)
        elif isinstance(data, Table):
            rows = cls._of_table(data)
        else:
            return cls._of_other(data)
        if not 0 < len(rows.names) <= MAX_COLUMNS:
            raise InputError(f"the rows have {len(rows.names):,} columns; give from 1 to {MAX_COLUMNS:,}")
        return rows

    @classmethod
    def of_columns(cls, columns: Mapping[str, Column], named: bool = True) -> Self:
        return cls(
            tuple(columns),
            np.column_stack([column.values for column in columns.values()]),
            {name: column.texts for name, column in columns.items() if column.texts is not None},
            named,
            {name: column.type for name, column in columns.items() if column.type is not None},
            {name: column.cells for name, column in columns.items() if column.cells is not None},
            next(iter(columns.values())).mark,
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """One after another. They must have the same `layout`."""
        first = parts[0]
        if not first.texts and not first.cells:
            return replace(first, values=np.concatenate([part.values for part in parts]))
        return cls.of_columns(
            {name: Column.joined([part.column(name) for part in parts]) for name in first.names}, first.named
        )

    @classmethod
    def _of_frame(cls, frame: pd.DataFrame) -> Self:
        names = tuple(map(str, frame.columns))
        if len(set(names)) < len(names):
            raise InputError(f"two columns are called {max(names, key=names.count)!r}; rename or drop one")
        named = not isinstance(frame.columns, pd.RangeIndex)

        kinds = [dtype.kind for dtype in frame.dtypes.to_numpy()]
        if set(kinds) <= {"f", "i", "u", "b"}:
            values = frame.to_numpy(np.float64, na_value=np.nan)
            types = {name: WHOLE_TYPES[kind] for name, kind in zip(names, kinds, strict=True) if kind != "f"}
            if not types or not (np.abs(values) >= EXACT).any():
                return cls(names, values, {}, named, types)
        return cls.of_columns({str(name): Column.of(series) for name, series in frame.items()}, named)

    @classmethod
    def _of_table(cls, table: Table) -> Self:
        if table.mark is None:
            return cls._of_frame(table.frame)
        frame, cells = table.frame, table.cells
        if not cells.index.equals(frame.index):
            cells = cells.loc[frame.index]
        return cls.of_columns({name: Column.of_cells(frame[name], cells[name], table.mark) for name in frame})

    @classmethod
    def _of_other(cls, data: Any) -> Self:
        if _are_texts(data):
            column = replace(Column.of_words(np.array(list(data), dtype=object)), type=TEXT)
            name = data.name if isinstance(data, pd.Series) else None
            return cls.of_columns({name if isinstance(name, str) else "0": column}, isinstance(name, str))
        try:
            if hasattr(data, "to_pandas"):  # Arrow and Polars
                return cls.of(data.to_pandas())
            if isinstance(data, dict):
                return cls.of(pd.DataFrame(data).infer_objects())
            if len(data) and isinstance(data[0], dict):
                return cls.of(pd.DataFrame(columns_of_records(data)).infer_objects())
            array = np.asarray(data)
            if array.ndim > 2 and array.dtype.kind in "fiub":
                return cls._of_array(array)
            if array.ndim == 2 and array.dtype.kind in "fiub" and not (np.abs(array) >= EXACT).any():
                return cls.of(array.astype(np.float64))
            if array.ndim == 2:
                return cls.of(pd.DataFrame(data).infer_objects())
        except InputError:
            raise
        except (TypeError, ValueError, KeyError):
            pass
        raise InputError(
            "rows must be a DataFrame, a list of texts, or an array of two dimensions or more; for one row, use [row]"
        )

    @classmethod
    def _of_array(cls, array: Array) -> Self:
        if array.dtype not in ARRAY_DTYPES:
            array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
        if array.ndim > MAX_RANK + 1 or not 0 < math.prod(array.shape[1:]) * array.itemsize <= MAX_ROW_BYTES:
            raise InputError(
                f"a row has the shape {array.shape[1:]}; the limits are {MAX_RANK} axes and {MAX_ROW_BYTES >> 20} MiB"
            )
        return cls((), array, {}, False)

    def _check_columns(self) -> None:
        """Rows may come from a peer."""
        if not self._position.keys() >= {*self.texts, *self.types, *self.cells}:
            raise ValueError("a column is described that the rows don't have")
        for name, words in self.texts.items():
            codes = self.values[:, self._position[name]]
            if (codes < 0).any() or (codes >= len(words)).any():
                raise ValueError("a text column points past its words")
        if any(len(cells) != len(self) for cells in self.cells.values()):
            raise ValueError("a column doesn't have a cell for each row")
        for name, kind in self.types.items():
            if name in self.cells and kind.kind in ("datetime", "duration"):
                self.cells[name].cast("int64")  # its error is a ValueError
            if name in self.texts and not kind.holds_words:
                raise ValueError("a column of words has the type of a number")

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _own_name(self, name: str) -> str:
        """Sites may spell one column in several ways, such as `Dose` and `dose`."""
        return name if name in self._position else match_names([name], self.names)[name]

    def has(self, names: Collection[str]) -> bool:
        """Whether it has all these columns, however it spells them."""
        return len(match_names(names, self.names)) == len(set(names))

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of one row of an array; None for a table."""
        return None if self.names else self.values.shape[1:]

    @cached_property
    def layout(self) -> Hashable:
        """Rows with equal layouts can be joined, and a site then reads each of them as it would have alone."""
        if self.texts and (self.mark or any(YEAR_LAST.match(w.strip()) for ws in self.texts.values() for w in ws)):
            return object()  # the other words may decide how one is read: in a file, or at a site of release 0.2
        typed = tuple(self.texts), tuple(self.types.items()), tuple(self.cells), self.mark
        return self.names, self.named, self.values.shape[1:], self.values.dtype, typed

    def fingerprints(self) -> list[int]:
        """A number for each row, the same in any company, within one process."""
        values = self.values.copy()
        for name, words in self.texts.items():
            hashes = np.array([hash(word) for word in words], np.float64)
            values[:, self._position[name]] = self.column(name).decode(hashes, np.nan)
        return [hash(row.tobytes()) for row in values]

    @property
    def nbytes(self) -> int:
        """About how large the rows are on the wire."""
        size = self.values.nbytes
        if self.texts or self.cells:
            size += sum(len(word.encode()) + 8 for words in self.texts.values() for word in words)
            size += sum(cells.nbytes for cells in self.cells.values())
        return size

    def with_values(self, values: Array) -> "Rows":
        """Other numbers of the same shape, for a table with no words. It is quick, because it checks nothing."""
        other = object.__new__(Rows)
        vars(other).update(vars(self), values=values)
        return other

    def take(self, index: slice | Array) -> "Rows":
        """Some of the rows, without the texts that only the others use."""
        values, texts = self.values[index], {}
        if self.texts:
            values = values.copy()
        for name, words in self.texts.items():
            codes = values[:, self._position[name]]
            present = ~np.isnan(codes)
            used, codes[present] = np.unique(codes[present], return_inverse=True)
            texts[name] = [words[int(code)] for code in used]

        cells = {name: _take_cells(cells, index) for name, cells in self.cells.items()}
        return Rows(self.names, values, texts, self.named, self.types, cells, self.mark)

    def select(self, sources: Sequence[str], names: Sequence[str] | None = None) -> "Rows":
        """The columns `sources`, in that order, under new `names` if given."""
        names = tuple(sources if names is None else names)
        if names == self.names == tuple(sources):
            return self
        sources = [self._own_name(source) for source in sources]
        values = self.values[:, [self._position[source] for source in sources]]

        def renamed(parts: dict[str, Any]) -> dict[str, Any]:
            if not parts:
                return parts
            return {name: parts[source] for source, name in zip(sources, names, strict=True) if source in parts}

        return Rows(names, values, renamed(self.texts), self.named, renamed(self.types), renamed(self.cells), self.mark)

    def flattened(self) -> "Rows":
        """An array as a table with a column for each of a row's values, which is how a saved model takes it."""
        if self.names:
            return self
        width = math.prod(self.values.shape[1:])
        if width > MAX_COLUMNS:
            raise InputError(f"a saved model takes rows of up to {MAX_COLUMNS:,} values, and these have {width:,}")
        return Rows(positions(width), self.values.reshape(len(self), width).astype(np.float64), {}, False)

    def spelling_only(self, names: Collection[str]) -> "Rows":
        """Without a file's spelling of its fractions, which is bulky, but in the columns that may be read as words."""
        if self.mark is None or not self.cells:
            return self

        def is_needed(name: str) -> bool:
            return name in names or name in self.texts or name in self.types or bool(np.isnan(self.numbers(name)).all())

        return replace(self, cells={name: cells for name, cells in self.cells.items() if is_needed(name)})

    def column(self, name: str) -> Column:
        name = self._own_name(name)
        values = self.values[:, self._position[name]]
        return Column(values, self.texts.get(name), self.types.get(name), self.cells.get(name), self.mark)

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN for a gap or for text that is no number. A time gives seconds since 1970."""
        return self.column(name).numbers()

    def words(self, name: str) -> Array:
        """A column as objects: strings, and NaN where a value is missing."""
        return self.column(name).words()

    def frame(self) -> pd.DataFrame:
        """The table, with each column in its own type."""
        if not self.texts and not self.types:
            return pd.DataFrame(self.values, columns=list(self.names))
        return pd.DataFrame({name: self.column(name).to_pandas() for name in self.names})

    def pack(self) -> PackedRows:
        packed: PackedRows = {"names": self.names, "values": self.values, "texts": {}, "named": self.named}
        if self.texts or self.types or self.mark:
            packed["texts"] = {name: pack_strings(words) for name, words in self.texts.items()}
            packed["types"] = {name: pack_type(kind) for name, kind in self.types.items()}
            packed["cells"] = {name: pack_strings(cells) for name, cells in self.cells.items()}
            packed["mark"] = self.mark
        return packed


@lru_cache(maxsize=16)
def positions(count: int) -> tuple[str, ...]:
    """The names of columns that have none."""
    return tuple(map(str, range(count)))


def columns_of_records(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """A row may spell a key in its own way. One that it lacks, and other rows have, is a gap."""
    spellings: dict[str, list[Any]] = {}
    for name in dict.fromkeys(name for record in records for name in record):
        spellings.setdefault(column_key(str(name)), []).append(name)

    columns = {}
    for names in spellings.values():
        if len(names) == 1:
            columns[names[0]] = [record.get(names[0]) for record in records]
            continue
        given = {sum(name in record for name in names) for record in records}
        if given <= {0, 1}:
            columns[names[0]] = [next((record[name] for name in names if name in record), None) for record in records]
        elif given <= {0, len(names)}:  # the rows tell them apart
            columns |= {name: [record.get(name) for record in records] for name in names}
        else:
            raise InputError(f"some rows have both {names[0]!r} and {names[1]!r}, and some not; spell each key one way")
    if short := sum(len(record) < len(columns) for record in records):
        warn(f"{short:,} of the rows lack a key that others have, which counts as a gap; write null to confirm it")
    return columns


def _are_texts(data: Any) -> bool:
    if not isinstance(data, list | tuple | pd.Series | np.ndarray) or getattr(data, "ndim", 1) != 1:
        return False
    given = [value for value in data if value is not None and value is not pd.NA and not _is_nan(value)]
    return bool(given) and all(isinstance(value, str) for value in given)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _take_cells(cells: Any, index: slice | Array) -> Any:
    if isinstance(index, slice) and index.step is None:
        return cells[index]
    return cells.take(np.arange(len(cells))[index])
