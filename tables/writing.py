"""Writing a result table, in the format that the file's name asks for."""

import io
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from peerfuse._files import write_whole
from peerfuse.errors import InputError, warn

FORMULA = re.compile(r"\s*(?:[=@].|[+-].*[(|!])", re.DOTALL)  # but not a plain "-3" or "+44 20 7946"
EXCEL_ROWS = 1_048_575


def write_table(frame: pd.DataFrame, path: Path | None) -> None:
    suffix, buffer = path.suffix.lower() if path else "", io.BytesIO()
    if suffix in (".parquet", ".pq"):
        frame.to_parquet(buffer, index=False)
    elif suffix == ".xlsx":
        _write_workbook(frame, buffer)
    else:
        _defused(frame).to_csv(buffer, sep="\t" if suffix == ".tsv" else ",", index=False, lineterminator="\n")
    if path is None or str(path) == "-":
        sys.stdout.buffer.write(buffer.getvalue())
        sys.stdout.flush()
    else:
        write_whole(path, buffer.getvalue())


def _write_workbook(frame: pd.DataFrame, buffer: io.BytesIO) -> None:
    if len(frame) > EXCEL_ROWS:
        raise InputError(f"a workbook holds {EXCEL_ROWS:,} rows at most; write .csv or .parquet")
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    cell.data_type = "s"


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
