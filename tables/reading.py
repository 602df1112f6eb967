"""Reading tables as people save them: CSV, TSV, Parquet, xlsx, or standard input."""

import csv
import io
import itertools
import re
import sys
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from peerfuse.errors import InputError, one_line, warn
from peerfuse.tables.names import label, loosely, match_names
from peerfuse.tables.spelling import BLANKS, COMMA_NUMBER, POINT_NUMBER, DecimalMark, tidy_numbers, to_floats

MAX_COLUMNS = 10_000
MAX_BYTES = 4 << 30  # of a file, or of a workbook once unpacked
HEAD_ROWS = 60  # the separator and the header are looked for in these
TOTALS = {"total", "totals", "grand total"}


@dataclass(frozen=True)
class Table:
    """`cells` has every value as the file spelled it. `frame` has what they look like, such as numbers or gaps."""

    source: str
    frame: pd.DataFrame
    cells: pd.DataFrame
    spare: tuple[str, ...] = ()  # columns that are no inputs, such as an id
    mark: DecimalMark | None = None  # None if the file has types of its own, as Parquet does

    def column(self, name: str) -> str:
        """The file's spelling of a column that must be there."""
        columns = list(map(str, self.frame.columns))
        if found := match_names([name], columns):
            return found[name]
        raise InputError(f"{self.source} has no column {name!r}; its columns are {', '.join(columns[:20])}")


def read_table(path: str | Path) -> Table:
    source = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) != "-" and Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{source} is over the limit of {MAX_BYTES >> 30} GiB; split it")
        data = sys.stdin.buffer.read(MAX_BYTES) if str(path) == "-" else Path(path).read_bytes()
        suffix = Path(path).suffix.lower()
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
            frame = frame.reset_index(drop=not any(frame.index.names))
            return Table(source, frame, frame)
        cells = _workbook(data, source) if suffix in (".xlsx", ".xlsm") else _delimited(data, source)
    except OSError as error:
        raise InputError(f"can't read {source}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet") from None
    except InputError:
        raise
    except (ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} can't be read as a table ({one_line(error)}); save it again") from None
    frame, mark = _typed(cells, source)
    return Table(source, frame, cells, mark=mark)


def _workbook(data: bytes, source: str) -> pd.DataFrame:
    if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
        raise InputError(f"{source} unpacks to over the limit of {MAX_BYTES >> 30} GiB; split it")
    sheets = pd.read_excel(io.BytesIO(data), sheet_name=None, header=None, dtype=object, na_filter=False)
    tables = {name: sheet for name, sheet in sheets.items() if len(sheet) > 1}
    if len(tables) > 1:
        tables = {name: sheet for name, sheet in tables.items() if sheet.shape[1] > 1} or tables
    if len(tables) != 1:
        raise InputError(f"{source} has {len(tables)} sheets with a table in them; save the one to use by itself")
    return _below_header(next(iter(tables.values())).map(label).astype(str), source)


def _delimited(data: bytes, source: str) -> pd.DataFrame:
    text = data.decode("utf-8-sig")
    if "\0" in text[:4096]:
        raise InputError(f"{source} is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet")
    lines = list(itertools.islice(filter(str.strip, io.StringIO(text[: 1 << 22], newline=None)), HEAD_ROWS))
    if not lines:
        raise InputError(f"{source} is empty; it needs a header and at least one row")

    def widths(separator: str) -> list[int]:
        return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]

    def fit(separator: str) -> int:
        """How many lines it splits into the same number of fields."""
        return max([count for width, count in Counter(widths(separator)).items() if width > 1], default=0)

    separator = max("\t;|,", key=fit)  # a tie goes to the first: commas also stand inside numbers
    if fit(separator) <= len(lines) / 3:
        separator = ","
    width = max(widths(separator))
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has over the limit of {MAX_COLUMNS:,} columns")
    padded = any(f'{separator} "' in line for line in lines)
    options = {"sep": separator, "skipinitialspace": padded, "skip_blank_lines": width > 1}
    cells = pd.read_csv(io.BytesIO(data), header=None, names=range(width), dtype=str, na_filter=False, **options)
    return _below_header(cells.fillna(""), source)


def _below_header(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """Drop titles, empty rows and empty columns, and name the columns by the header."""
    filled = np.column_stack([(cells[column].str.strip() != "").to_numpy() for column in cells])
    counts = filled.sum(axis=1)
    if not counts.any():
        raise InputError(f"{source} is empty; it needs a header and at least one row")
    head = counts[counts > 0][:HEAD_ROWS]
    # The header is the first row that is about as full as any: only an index column may lack a name.
    full = counts >= max(head.max() - 1, min(head.max(), 2))
    start = int(np.argmax(full))
    header = [name.strip() for name in cells.iloc[start]]
    if all(re.fullmatch(POINT_NUMBER, name) for name in header if name) and any("." in name for name in header):
        raise InputError(f"{source} starts with numbers where the header should be; add a row of column names")
    used = [index for index, name in enumerate(header) if name or filled[start:, index].any()]
    if any(not header[index] for index in used[1:] if index > max(i for i in used if header[i])):
        row = start + int(np.argmax(filled[start:, used[-1]]))
        raise InputError(
            f"{source}: the row starting {cells.iat[row, 0]!r} has more values than the header has names; "
            "name the column, or quote values that contain the separator"
        )
    names = [header[index] or f"Unnamed: {index}" for index in used]
    if len(set(names)) < len(names):
        raise InputError(f"{source} has two columns called {max(names, key=names.count)!r}; rename or drop one")
    keep = (counts > 0) & (np.arange(len(cells)) > start)
    keep &= ~np.logical_and.reduce([(cells.iloc[:, i] == cells.iat[start, i]).to_numpy() for i in used[:3]])
    keep &= ~cells.iloc[:, 0].str.startswith("```").to_numpy(bool)
    if keep.any() and loosely(cells.iat[last := np.flatnonzero(keep)[-1], used[0]]).rstrip(":") in TOTALS:
        warn(f"the last row of {source} is a total, and is left out")
        keep[last] = False
    if not keep.any():
        raise InputError(f"{source} has a header but no rows")
    return cells.iloc[keep, used].set_axis(names, axis=1).reset_index(drop=True)


def _typed(cells: pd.DataFrame, source: str) -> tuple[pd.DataFrame, DecimalMark]:
    """Turn the columns that hold numbers into numbers. One decimal mark holds for the whole file."""
    columns: dict[str, Any] = {}
    spelled: dict[str, pd.Series] = {}
    for name in cells:
        column = cells[name]
        head = column.head(1000)
        if not head.str.contains(r"^0\d+$").any() and not head.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}").all():
            try:
                columns[name] = column.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
                continue
            except (ValueError, TypeError):
                pass
        tidy = tidy_numbers(column)
        given = tidy.dropna()
        numeric = given.str.fullmatch(POINT_NUMBER) | given.str.fullmatch(COMMA_NUMBER)
        if numeric.all() and not given.str.fullmatch(r"0\d+").any():  # a leading zero marks a code
            spelled[name] = tidy
        elif len(given) and given.isin(["true", "false"]).all():
            columns[name] = tidy.map({"true": True, "false": False}).astype("boolean")
        else:
            columns[name] = column.mask(column.str.strip().isin(BLANKS))
    fractions = any(isinstance(v, np.ndarray) and (np.nan_to_num(v, posinf=0) % 1).any() for v in columns.values())
    mark = _decimal_mark(spelled, fractions, source)
    for name, tidy in spelled.items():
        columns[name] = to_floats(tidy, mark)
    return pd.DataFrame({name: columns[name] for name in cells}), mark


def _decimal_mark(spelled: dict[str, pd.Series], point_seen: bool, source: str) -> DecimalMark:
    values = pd.concat([pd.Series([], dtype=str), *spelled.values()]).dropna()
    as_point, as_comma = values.str.fullmatch(POINT_NUMBER), values.str.fullmatch(COMMA_NUMBER)
    point_seen = point_seen or not as_comma.all()
    if not as_point.all():
        if point_seen:
            raise InputError(
                f"{source} mixes decimal points with decimal commas, as in {values[~as_point].iloc[0]!r}; use one"
            )
        return ","
    unclear = values[values.str.contains(",")]
    if len(unclear) and not point_seen:
        raise InputError(
            f"{source}: the comma in {unclear.iloc[0]!r} could mark decimals or thousands; "
            "save the numbers with a decimal point and no thousands separator"
        )
    return "." if point_seen else "?"
