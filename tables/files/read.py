"""Reading tables as people save them: CSV, TSV, Parquet, xlsx, or standard input."""

import contextlib
import csv
import io
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import pandas as pd
import pyarrow as pa

from peerfuse.errors import InputError, one_line
from peerfuse.tables.files.grid import CHUNK_CELLS, MAX_BYTES, Body, delimited_grid, workbook_grid
from peerfuse.tables.files.looks import Looks
from peerfuse.tables.names import match_names
from peerfuse.tables.spelling import DecimalMark

IN_MEMORY = 16 << 20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._sizes: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        self._sizes.append(self._file.write(sink.getvalue()))

    def __iter__(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._file.read(size)).read_all()


PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")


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
    """The whole of a file. "-" is standard input."""
    with _opened(path) as (file, source):
        if file.seek(0, 2) > MAX_BYTES:
            raise InputError(f"{source} is over the limit of {MAX_BYTES >> 30} GiB; split it")
        file.seek(0)
        if Path(path).suffix.lower() in PARQUET:
            return _of_arrow(_parquet(file).read(), 0, source)
        return _whole(file, path, source)


def parse_table(data: bytes, source: str) -> Table:
    """CSV or TSV that is already in memory. `source` is its name in errors."""
    with _as_input_errors(source):
        return _whole(io.BytesIO(data), "", source)


def _whole(file: IO[bytes], path: str | Path, source: str) -> Table:
    with _body(file, path, source) as body:
        cells = pd.concat(list(body), ignore_index=True)[body.used]
    looks = Looks(source)
    looks.see(cells)
    return _of_cells(cells, looks)


def read_chunks(path: str | Path) -> Iterator[Table]:
    """The rows of `read_table` in parts, each numbered from 0, in memory that doesn't grow with the file.

    A text file is gone through once before the first part comes, since its last row may decide what a column is.
    """
    with _opened(path) as (file, source), Spool() as spool:
        if Path(path).suffix.lower() in PARQUET:
            yield from _parquet_chunks(_parquet(file), source)
            return

        looks = Looks(source)
        with _body(file, path, source) as body:
            for cells in body:
                looks.see(cells)
                spool.add(pa.Table.from_pandas(cells, preserve_index=False))
        for part in spool:
            yield _of_cells(part.select(body.used).to_pandas(), looks)


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[tuple[IO[bytes], str]]:
    """A file that can seek, and its name for errors. Whatever goes wrong in reading it becomes an InputError."""
    source = "standard input" if str(path) == "-" else str(path)
    with _as_input_errors(source), contextlib.ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))
        if str(path) == "-" or not file.seekable():
            copy = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY))
            _copy_some(file, copy, source)
            file = copy
        yield file, source


@contextlib.contextmanager
def _as_input_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {source}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet") from None
    except InputError:
        raise
    except (ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{source} can't be read as a table ({one_line(error)}); save it again") from None


def _copy_some(pipe: IO[bytes], copy: IO[bytes], source: str) -> None:
    while block := pipe.read(1 << 20):
        if copy.tell() > MAX_BYTES:
            raise InputError(f"{source} is over the limit of {MAX_BYTES >> 30} GiB for a pipe; give a file")
        copy.write(block)
    copy.seek(0)


@contextlib.contextmanager
def _body(file: IO[bytes], path: str | Path, source: str) -> Iterator[Body]:
    grid = workbook_grid if Path(path).suffix.lower() in WORKBOOKS else delimited_grid
    with contextlib.closing(grid(file, source)) as chunks:
        yield Body(chunks, source)


def _of_cells(cells: pd.DataFrame, looks: Looks) -> Table:
    mark = looks.decimal_mark()
    return Table(looks.source, looks.frame(cells, mark), cells, mark=mark)


def _parquet(file: IO[bytes]) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def _parquet_chunks(parquet: Any, source: str) -> Iterator[Table]:
    done, size = 0, max(1000, CHUNK_CELLS // max(1, len(parquet.schema_arrow)))
    for batch in parquet.iter_batches(size, use_threads=False):
        yield _of_arrow(pa.Table.from_batches([batch], parquet.schema_arrow), done, source)
        done += len(batch)
    if not done:
        yield _of_arrow(parquet.schema_arrow.empty_table(), 0, source)


def _of_arrow(table: pa.Table, start: int, source: str) -> Table:
    """An index that has a name becomes a column. If it is a range, pandas stores only its ends."""
    frame = table.to_pandas(types_mapper=_keeping_gaps)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            frame.index = whole[start : start + len(frame)]
    frame = frame.reset_index(drop=not any(frame.index.names))
    return Table(source, frame, frame)


def _keeping_gaps(kind: pa.DataType) -> Any:
    """NumPy would make floats of integers that have a gap among them, and lose the large ones."""
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None
