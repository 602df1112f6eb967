"""A batch of rows, in the form that travels: one block of numbers, and coded text columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.tables.names import label

MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Rows:
    """`values` has a column for each name. A text column holds indices into its `texts` entry. NaN is missing."""

    names: tuple[str, ...]
    values: Array
    texts: dict[str, list[str]]
    named: bool = True  # False for a bare array, whose names are only positions

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.values.shape[1] != len(self.names) or self.values.dtype != np.float64:
            raise ValueError("the values do not match the column names")

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, data: Any) -> Self:
        """From a DataFrame, a two-dimensional array, or anything that pandas makes a table of."""
        if isinstance(data, cls):
            return data
        if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "fiub":
            rows = cls(tuple(map(str, range(data.shape[1]))), np.asarray(data, np.float64), {}, named=False)
        else:
            rows = cls._of_frame(_as_frame(data))
        if not 0 < len(rows.names) <= MAX_COLUMNS:
            raise InputError(f"the rows have {len(rows.names):,} columns; give from 1 to {MAX_COLUMNS:,}")
        return rows

    @classmethod
    def _of_frame(cls, frame: pd.DataFrame) -> Self:
        names = tuple(map(str, frame.columns))
        if len(set(names)) < len(names):
            raise InputError(f"two columns are called {max(names, key=names.count)!r}; rename or drop one")
        named = not isinstance(frame.columns, pd.RangeIndex)
        numeric = [dtype.kind in "fiub" for dtype in frame.dtypes]
        if all(numeric):
            return cls(names, frame.to_numpy(np.float64, na_value=np.nan), {}, named)
        values, texts = np.empty(frame.shape), {}
        for index, name in enumerate(names):
            column = frame.iloc[:, index]
            if numeric[index]:
                values[:, index] = column.to_numpy(np.float64, na_value=np.nan)
                continue
            codes, found = pd.factorize(column)
            if all(isinstance(value, int | float | np.number) for value in found):
                values[:, index] = np.append(np.asarray(found, np.float64), np.nan)[codes]
            else:
                values[:, index], texts[name] = np.where(codes < 0, np.nan, codes), [str(value) for value in found]
        return cls(names, values, texts, named)

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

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
        return Rows(self.names, values, texts, self.named)

    def select(self, sources: Sequence[str], names: Sequence[str] | None = None) -> "Rows":
        """The columns `sources`, in that order, under new `names` if given."""
        names = tuple(sources if names is None else names)
        if names == self.names == tuple(sources):
            return self
        texts = {name: self.texts[source] for source, name in zip(sources, names, strict=True) if source in self.texts}
        return Rows(names, self.values[:, [self._position[source] for source in sources]], texts, self.named)

    def numbers(self, name: str) -> Array:
        """A column as numbers, with NaN for text that isn't one."""
        if name not in self.texts:
            return self.values[:, self._position[name]]
        return self._decode(name, pd.to_numeric(pd.Series(self.texts[name]), errors="coerce").to_numpy(float))

    def words(self, name: str) -> Array:
        """A column as objects: strings, and NaN where a value is missing."""
        if name in self.texts:
            return self._decode(name, np.array(self.texts[name], dtype=object))
        codes, found = pd.factorize(self.numbers(name))
        return np.asarray(np.array([*map(label, found), np.nan], dtype=object)[codes])

    def _decode(self, name: str, table: Array) -> Array:
        codes = np.nan_to_num(self.values[:, self._position[name]], nan=-1).astype(np.intp)
        return np.asarray(np.append(table, np.nan)[codes])

    def frame(self) -> pd.DataFrame:
        if not self.texts:
            return pd.DataFrame(self.values, columns=list(self.names))
        return pd.DataFrame({n: self.words(n) if n in self.texts else self.numbers(n) for n in self.names})

    def pack(self) -> dict[str, Any]:
        return {"names": self.names, "values": self.values, "texts": self.texts, "named": self.named}


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    try:
        flat = not isinstance(data, dict) and np.ndim(data) != 2 and not (len(data) and isinstance(data[0], dict))
        if not flat:
            return pd.DataFrame(data).infer_objects()
    except (TypeError, ValueError, KeyError):
        pass
    raise InputError("rows must be a DataFrame or a two-dimensional array; for one row, use [row]")
