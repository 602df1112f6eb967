"""A file as a grid of strings, and finding the table in it: below its titles, and without what is empty."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Generator, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from peerfuse._types import Array
from peerfuse.errors import InputError, warn
from peerfuse.tables.names import label, loosely
from peerfuse.tables.spelling import POINT_NUMBER

MAX_COLUMNS = 10_000
MAX_BYTES = 4 << 30  # of a file that is read whole, or of a workbook once unpacked
HEAD_ROWS, HEAD_BYTES = 60, 4 << 20  # the separator and the header are looked for in these
TAIL_BYTES = 4096
CHUNK_CELLS = 1 << 18
TOTALS = {"total", "totals", "grand total"}


def workbook_grid(file: IO[bytes], source: str) -> Generator[pd.DataFrame, None, None]:
    if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
        raise InputError(f"{source} unpacks to over the limit of {MAX_BYTES >> 30} GiB; split it")
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False)
    tables = {name: sheet for name, sheet in sheets.items() if len(sheet) > 1}
    if len(tables) > 1:
        tables = {name: sheet for name, sheet in tables.items() if sheet.shape[1] > 1} or tables
    if len(tables) != 1:
        raise InputError(f"{source} has {len(tables)} sheets with a table in them; save the one to use by itself")
    yield next(iter(tables.values())).map(label).astype(str)


def delimited_grid(file: IO[bytes], source: str) -> Generator[pd.DataFrame, None, None]:
    """In chunks. The file must be able to seek."""
    head = io.TextIOWrapper(file, "utf-8-sig")
    text = head.read(HEAD_BYTES)
    head.detach().seek(0)
    if "\0" in text[:4096]:
        raise InputError(f"{source} is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet")
    lines = list(itertools.islice(filter(str.strip, io.StringIO(text)), HEAD_ROWS))
    if not lines:
        raise _empty(source)

    separator = _separator(lines)
    width = max(_widths(lines, separator))
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has over the limit of {MAX_COLUMNS:,} columns")

    blank_lines_at_the_end = _blank_lines_at_the_end(file)
    chunks = pd.read_csv(
        file,
        sep=separator,
        header=None,
        names=range(width + 1),  # one to spare: pandas lets a row that is too long pass if it starts a chunk
        dtype=str,
        na_filter=False,
        skipinitialspace=any(f'{separator} "' in line for line in lines),
        skip_blank_lines=False,
        chunksize=max(10 * HEAD_ROWS, CHUNK_CELLS // width),
    )
    with chunks:
        last = next(chunks)
        for chunk in chunks:
            yield last.fillna("")
            last = chunk
        yield last.iloc[: max(len(last) - blank_lines_at_the_end, 0)].fillna("")


def _blank_lines_at_the_end(file: IO[bytes]) -> int:
    """They are no rows. Once read, they can't be told from a row whose cells are empty."""
    file.seek(max(file.seek(0, io.SEEK_END) - TAIL_BYTES, 0))
    tail = file.read()
    file.seek(0)
    return max(len(tail[len(tail.rstrip()) :].splitlines()) - 1, 0)


def _widths(lines: list[str], separator: str) -> list[int]:
    csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _separator(lines: list[str]) -> str:
    def fit(separator: str) -> int:
        """How many lines it splits into the same number of fields."""
        return max([count for width, count in Counter(_widths(lines, separator)).items() if width > 1], default=0)

    separator = max("\t;|,", key=fit)  # a tie goes to the first: commas also stand inside numbers
    return separator if fit(separator) > len(lines) / 3 and not _is_punctuation(lines, separator) else ","


def _is_punctuation(lines: list[str], separator: str) -> bool:
    """In one column of texts. Its header has no separator, but nor has a title above a table."""
    splits = [width > 1 for width in _widths(lines, separator)]
    if splits[0]:
        return False
    below, text = splits[splits.index(True) :], "".join(lines)
    return sum(below) < 0.75 * len(below) or text.count(separator) == text.count(separator + " ")


class OnlyAHeader(InputError):
    def __init__(self, message: str, names: list[str] | None = None) -> None:
        super().__init__(message)
        self.names = names or []


class Body:
    """The rows below a grid's header. After they have all been read, `used` names the columns that count."""

    def __init__(self, grid: Iterator[pd.DataFrame], source: str) -> None:
        self._grid, self._source = grid, source
        self.used: list[str] = []

    def __iter__(self) -> Iterator[pd.DataFrame]:
        first = next(self._grid)
        start = self._header_row(first)
        spelled = first.iloc[start]
        header = [name.strip() for name in spelled]
        names = self._names(header)
        is_used = np.array([bool(name) for name in header])
        last_named = int(np.flatnonzero(is_used)[-1])

        is_one_column = last_named == 0  # whose empty cell is an empty line
        held, count, blank = None, 0, 0  # a chunk waits for the next, since only the very last row may be a total
        for chunk in itertools.chain([first.iloc[start + 1 :]], self._grid):
            filled = _filled(chunk)
            self._refuse_extra_values(chunk, filled[:, last_named + 1 :])
            is_used |= filled.any(axis=0)
            is_row = filled.any(axis=1) | is_one_column
            blank += int((~is_row).sum())
            rows = chunk[is_row & ~_is_furniture(chunk, spelled)].iloc[:, : last_named + 1]
            if not len(rows):
                continue
            if held is not None:
                yield held
            elif _is_dashes(rows.iloc[0]):
                warn(f"the first row of {self._source} is only dashes, and counts as data; delete it if it is not")
            held, count = rows.set_axis(names[: last_named + 1], axis=1), count + len(rows)

        if blank:
            warn(f"{self._source} has {blank:,} blank row{'s' * (blank > 1)}, skipped")
        self.used = [name for name, used in zip(names, is_used, strict=True) if used]
        if held is not None and loosely(held[self.used[0]].iloc[-1]).rstrip(":") in TOTALS:
            warn(f"the last row of {self._source} is a total, and is left out")
            held, count = held.iloc[:-1], count - 1
        if held is None or not count:
            raise OnlyAHeader(f"{self._source} has a header but no rows", names)
        if len(held):
            yield held

    def _header_row(self, grid: pd.DataFrame) -> int:
        """The first row that is about as full as any: only an index column may lack a name."""
        counts = _filled(grid).sum(axis=1)
        if not counts.any():
            raise _empty(self._source)
        fullest = counts[counts > 0][:HEAD_ROWS].max()
        return int(np.argmax(counts >= max(fullest - 1, min(fullest, 2))))

    def _names(self, header: list[str]) -> list[str]:
        if all(re.fullmatch(POINT_NUMBER, name) for name in header if name) and any("." in name for name in header):
            raise InputError(
                f"{self._source} starts with numbers where the header should be; add a row of column names"
            )
        names = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
        if len(set(names)) < len(names):
            raise InputError(
                f"{self._source} has two columns called {max(names, key=names.count)!r}; rename or drop one"
            )
        return names

    def _refuse_extra_values(self, chunk: pd.DataFrame, extra: Array) -> None:
        if extra.any():
            start = chunk.iat[int(np.argwhere(extra)[0, 0]), 0]
            raise InputError(
                f"{self._source}: the row starting {start!r} has more values than "
                "the header has names; name the column, or quote values that contain the separator"
            )


def _filled(grid: pd.DataFrame) -> Array:
    return np.column_stack([_has_more_than_spaces(pa.array(cells, pa.large_string())) for _, cells in grid.items()])


def _has_more_than_spaces(cells: Any) -> Array:
    return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) > 0


def _is_furniture(chunk: pd.DataFrame, header: pd.Series) -> Array:
    """The header again, as where files were joined; or the fence of a Markdown block."""
    named = [index for index, name in enumerate(header) if name.strip()][:3]
    repeats = np.logical_and.reduce([(chunk.iloc[:, index] == header.iloc[index]).to_numpy(bool) for index in named])
    return np.asarray(repeats | chunk.iloc[:, 0].str.startswith("```").to_numpy(bool))


def _is_dashes(row: pd.Series) -> bool:
    """As in a row of units, or a rule under the header. But it could also be a row of gaps."""
    return len(row) > 1 and all(re.fullmatch(r"[-\s\N{EN DASH}\N{EM DASH}]*", cell) for cell in row)


def _empty(source: str) -> InputError:
    return InputError(f"{source} is empty; it needs a header and at least one row")
