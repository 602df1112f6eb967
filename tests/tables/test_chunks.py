"""Files that are read and written a part at a time, and rows that are joined."""

import json

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from peerfuse import InputError, PeerfuseWarning
from peerfuse.tables.files import grid
from peerfuse.tables.files import read as reading
from peerfuse.tables.files.read import read_chunks, read_table
from peerfuse.tables.files.write import table_writer, write_table
from peerfuse.tables.rows import Rows


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(grid, "CHUNK_CELLS", 1)
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)


def in_parts(path):
    parts = list(read_chunks(path))
    assert len(parts) > 1
    return pd.concat([part.frame for part in parts], ignore_index=True)


def test_the_last_row_decides_what_the_first_means(tmp_path):
    (tmp_path / "t.csv").write_text("Title\n\n;size;code;flag\n" + ";1.234;11;true\n" * 1500 + "x;0,5;A1;\nTotal;;;\n")
    with pytest.warns(PeerfuseWarning, match="total"):
        frame, whole = in_parts(tmp_path / "t.csv"), read_table(tmp_path / "t.csv").frame
    pd.testing.assert_frame_equal(frame, whole)
    assert frame.iloc[0, 1:].tolist() == [1234, "11", True] and len(frame) == 1501


@pytest.mark.parametrize("row", [598, 599, 600])
def test_a_row_that_is_too_long_is_refused_wherever_a_chunk_starts(row, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * row + "1,2,3\n" + "1,2\n" * 9)
    with pytest.raises(InputError, match="more values"):
        list(read_chunks(tmp_path / "t.csv"))


def test_parquet_keeps_its_types_and_its_named_index(tmp_path):
    frame = pd.DataFrame({"big": pd.array([2**60 + 1, None] * 1200), "grade": pd.Categorical(["b"] * 2400, ["b", "a"])})
    frame.rename_axis("id").to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(in_parts(tmp_path / "t.parquet"), frame.rename_axis("id").reset_index())


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx", "t.json", "t.jsonl"])
def test_frames_are_appended_and_a_failure_leaves_the_old_file(name, tmp_path):
    path = tmp_path / name
    with table_writer(path) as write:
        write(pd.DataFrame({"said": [None], "p": [0.25]}))
        write(pd.DataFrame({"said": ["né"], "p": [np.nan]}))
    with pytest.raises(ZeroDivisionError), table_writer(path) as write:
        write(pd.DataFrame({"said": [1 / 0]}))

    if "json" in name:
        rows = (
            json.loads(path.read_text()) if name == "t.json" else list(map(json.loads, path.read_text().splitlines()))
        )
    else:
        frame = read_table(path).frame
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert rows == [{"said": None, "p": 0.25}, {"said": "né", "p": None}]
    assert list(tmp_path.iterdir()) == [path]


def test_a_workbook_keeps_odd_text_as_text(tmp_path):
    write_table(pd.DataFrame({"id": ["#REF!", "line\x0bbreak", 2**60 + 1]}), tmp_path / "t.xlsx")
    cells = load_workbook(tmp_path / "t.xlsx").active["A"][1:]
    assert [cell.data_type for cell in cells] == ["s"] * 3 and cells[2].value == str(2**60 + 1)


def test_rows_of_one_layout_join():
    frames = [pd.DataFrame({"job": [job, None], "id": [2**60 + n, n]}) for n, job in enumerate(["cook", "clerk"])]
    parts = [Rows.of(frame) for frame in frames]
    assert parts[0].layout == parts[1].layout != Rows.of(frames[0].assign(id=1.5)).layout
    pd.testing.assert_frame_equal(Rows.joined(parts).frame(), Rows.of(pd.concat(frames)).frame())
