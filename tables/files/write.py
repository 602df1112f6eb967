"""Writing a result table, in the format that the file's name asks for."""

import contextlib
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from peerfuse._files import whole_file
from peerfuse.errors import InputError, warn
from peerfuse.tables.files.read import IN_MEMORY, Spool

Write = Callable[[pd.DataFrame], None]
FORMULA = re.compile(r"\s*(?:[=@].|[+-].*[(|!])", re.DOTALL)  # but not a plain "-3" or "+44 20 7946"
EXCEL_ROWS = 1_048_575
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # XML can't hold these


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    with table_writer(path) as write:
        write(frame)


@contextlib.contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """Gives a function that appends a frame. The table appears whole at the end, or after an error not at all.

    With no path, or "-", it is CSV on standard output.
    """
    suffix = path.suffix.lower() if path else ""
    writers = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook, ".json": _json, ".jsonl": _json}
    with (
        _whole_output() if path is None or str(path) == "-" else whole_file(path) as file,
        writers.get(suffix, _delimited)(file, suffix) as write,
    ):
        yield write


def csv_bytes(frame: pd.DataFrame, separator: str = ",", header: bool = True) -> bytes:
    text: str = _defused(frame).to_csv(sep=separator, header=header, index=False, lineterminator="\n")
    return text.encode()


@contextlib.contextmanager
def _whole_output() -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(IN_MEMORY) as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()


@contextlib.contextmanager
def _delimited(file: IO[bytes], suffix: str) -> Iterator[Write]:
    is_first = True

    def write(frame: pd.DataFrame) -> None:
        nonlocal is_first
        file.write(csv_bytes(frame, "\t" if suffix == ".tsv" else ",", header=is_first))
        is_first = False

    yield write


@contextlib.contextmanager
def _json(file: IO[bytes], suffix: str) -> Iterator[Write]:
    """An object for each row: in one array, or in .jsonl one to a line. What is missing or infinite is null."""
    opening, between, closing = ("", "\n", "\n") if suffix == ".jsonl" else ("[\n", ",\n", "\n]\n")
    encode = json.JSONEncoder(ensure_ascii=False, default=_as_json).encode
    before = ""

    def write(frame: pd.DataFrame) -> None:
        nonlocal before
        given = frame.notna() & ~frame.isin([np.inf, -np.inf])
        if records := frame.astype(object).where(given, None).to_dict("records"):
            file.write((before + between.join(map(encode, records))).encode())
            before = between

    file.write(opening.encode())
    yield write
    file.write(closing.encode())


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


@contextlib.contextmanager
def _parquet(file: IO[bytes], suffix: str) -> Iterator[Write]:
    """The schema waits for the last frame, since a column may be all gaps in the first."""
    import pyarrow.parquet

    with Spool() as spool:
        yield lambda frame: spool.add(pa.Table.from_pandas(frame, preserve_index=False))
        schemas = [part.schema for part in spool]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        if not schema.equals(schemas[0]):
            schema = schema.remove_metadata()  # it has pandas' types for the first frame
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for part in spool:
                writer.write_table(part.cast(schema))


@contextlib.contextmanager
def _workbook(file: IO[bytes], suffix: str) -> Iterator[Write]:
    frames: list[pd.DataFrame] = []

    def write(frame: pd.DataFrame) -> None:
        frames.append(frame.astype(object).map(_for_a_cell).rename(columns=_for_a_cell))
        if sum(map(len, frames)) > EXCEL_ROWS:
            raise InputError(f"a workbook holds {EXCEL_ROWS:,} rows at most; write .csv or .parquet")

    yield write
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        pd.concat(frames).to_excel(writer, index=False)
        _keep_text(writer.book.active)


def workbook_bytes(sheets: Mapping[str, Sequence[Sequence[Any]]]) -> bytes:
    """A sheet for each list of rows, which may differ in length."""
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, rows in sheets.items():
            frame = pd.DataFrame([dict(enumerate(map(_for_a_cell, row))) for row in rows], dtype=object)
            frame.to_excel(writer, sheet_name=name, index=False, header=False)
            writer.sheets[name].column_dimensions["A"].width = 30
            _keep_text(writer.sheets[name])
    return buffer.getvalue()


def _keep_text(sheet: Any) -> None:
    for row in sheet.iter_rows():
        for cell in row:
            if cell.data_type in ("f", "e"):  # text that looks like a formula, or like an error such as #REF!
                cell.data_type = "s"


def _for_a_cell(value: Any) -> Any:
    """A workbook has its own escape for control characters. It has no time zones, and only floats for numbers."""
    if isinstance(value, str):
        return UNPRINTABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
    if getattr(value, "tzinfo", None) or (isinstance(value, int) and abs(value) >= 10**15):
        return str(value)
    return value


def _defused(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet runs a CSV cell that looks like a formula. An apostrophe in front keeps it text."""

    def defuse(value: Any) -> Any:
        if not isinstance(value, str) or not FORMULA.match(value):
            return value
        warn(
            "text that a spreadsheet would run as a formula has an apostrophe in front; "
            ".xlsx and .parquet keep it as it is"
        )
        return f"'{value}"

    texts = [name for name in frame if frame[name].dtype.kind not in "fiubM"]
    risky = [name for name in texts if any(isinstance(v, str) and FORMULA.match(v) for v in frame[name].unique())]
    return frame.assign(**{name: frame[name].map(defuse) for name in risky}).rename(columns=defuse)
