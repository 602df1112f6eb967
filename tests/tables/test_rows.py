"""Typed columns: into Rows, over the wire, and out again."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from peerfuse import InputError
from peerfuse._types import Frozen
from peerfuse.fusion.runtime import packing
from peerfuse.tables.convert import convert
from peerfuse.tables.files.read import parse_table, read_table
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import INTEGER, NUMBER, ColumnType, named_type

TYPED = pd.DataFrame(
    {
        "float": [0.1, np.nan, -1e300],
        "int": [1, -2, 3],
        "large": [2**63 - 1, 2**53 + 1, 0],
        "huge": [2**100 + 1, 1, -(2**70)],
        "bool": [True, False, True],
        "word": ["None", "", "né"],
        "grade": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
        "ward": pd.Categorical([7, 1, 7], [7, 3, 1]),
        "day": pd.to_datetime(["1066-10-14", None, "2024-02-29"]).as_unit("s") if pd.__version__ >= "3" else 0.0,
        "fine": pd.to_datetime([1711846799999999999, 0, -1], utc=True).tz_convert("Europe/Paris"),
        "stay": pd.to_timedelta(["2 days", None, "1ms"]),
    }
)


class Asking(Frozen):
    rows: Rows


def travelled(rows):
    return Asking(**packing.unpack(packing.pack({"rows": rows.pack()}))).rows


def csv(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    return travelled(Rows.of(read_table(tmp_path / "t.csv")))


@pytest.mark.parametrize("index", [slice(None), slice(1, None), np.array([2, 0]), np.array([True, False, True])])
def test_every_type_survives_the_wire(index):
    frame = travelled(Rows.of(TYPED).take(index)).frame()
    expected = TYPED.iloc[index].reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)


def test_times_and_booleans_as_numbers():
    rows = Rows.of(TYPED)
    assert rows.numbers("fine")[0] == pytest.approx(1711846800) and list(rows.numbers("bool")) == [1, 0, 1]
    assert Rows.of([["1970-01-02", "TRUE"]]).numbers("0")[0] == 86400
    assert set(rows.texts) == {"word", "grade"} and rows.has(["FLOAT", "int"]) and not rows.has(["other"])


def test_a_cell_is_not_retyped_before_a_site_reads_it(tmp_path):
    rows = csv(tmp_path, "code,flag,grade,id\n1.50,TRUE,None,9007199254740993\n2,FALSE,NA,7\n")
    spelled = [list(convert(rows.column(name), named_type("text")).column.words()) for name in rows.names[:3]]
    assert spelled == [["1.50", "2"], ["TRUE", "FALSE"], ["None", "NA"]]
    assert list(convert(rows.column("id"), INTEGER).column.to_pandas()) == [2**53 + 1, 7]
    assert pd.isna(convert(rows.column("grade"), ColumnType("label", ("None",))).column.words()).tolist() == [0, 1]


def test_one_stray_word_leaves_the_other_numbers_readable(tmp_path):
    read = convert(csv(tmp_path, "a;b\n1,5;1\ntwelve;2\n?;3\n1.234,5;4\n").column("a"), NUMBER)
    np.testing.assert_array_equal(read.column.values, [1.5, np.nan, np.nan, 1234.5])
    assert read.unreadable.tolist() == [False, True, False, False]


def test_a_date_is_read_in_any_spelling_that_leaves_no_doubt():
    words = ["2024-03-31", "2024/3/31", "31.03.2024", "3/31/2024", "31 Mar 2024", "03/04/2024", "12", "NA"]
    read = convert(Rows.of(words).column("0"), named_type("datetime"))
    assert (read.column.times()[:5] == "2024-03-31").all()
    assert read.unreadable.tolist() == [False] * 5 + [True, True, False]


@pytest.mark.parametrize(("other", "month"), [("31/03/2024", 4), ("03/31/2024", 3)])
def test_only_in_a_file_does_one_date_show_the_order_of_another(other, month):
    in_a_file = Rows.of(parse_table(f"day\n03/04/2024 10:30\n{other}\n".encode(), "")).column("day")
    assert convert(in_a_file, named_type("date")).column.times()[0] == pd.Timestamp(2024, month, 7 - month, 10, 30)
    assert convert(Rows.of(["03/04/2024", other]).column("0"), named_type("date")).unreadable.tolist() == [True, False]


def test_a_time_without_a_zone_is_placed_only_where_the_site_says_so():
    column = Rows.of(["2024-07-01T10:00Z", "2024-07-01 12:00"]).column("0")
    assert convert(column, named_type("datetime[Europe/Paris]")).column.times().hour.tolist() == [12, 12]
    assert convert(column, ColumnType("datetime", zone="Europe/Paris")).unreadable.tolist() == [False, True]


def test_texts_and_images():
    assert list(travelled(Rows.of(["a b", None, "c"])).words("0")[::2]) == ["a b", "c"]
    images = np.arange(2 * 3 * 224 * 224).astype(np.uint8).reshape(2, 3, 224, 224)
    rows = travelled(Rows.of(images).take(slice(1, 2)))
    assert rows.shape == (3, 224, 224) and rows.nbytes == 3 * 224 * 224 and (rows.values == images[1]).all()
    with pytest.raises(InputError, match=r"use \[row\]"):
        Rows.of([1.0, 2.0])


@pytest.mark.parametrize(
    "damage",
    [
        {"values": np.full((1, 1), 5.0)},
        {"texts": {"0": {"offsets": np.array([0, 99]), "utf8": np.zeros(3, np.uint8)}}},
        {"texts": {"0": {"offsets": np.array([0, 1]), "utf8": np.full(1, 255, np.uint8)}}},
        {"texts": {"0": ["a"]}},
        {"types": {"other": {"kind": "integer"}}},
        {"types": {"0": {"kind": "integer"}}},
        {"texts": {}, "types": {"0": {"kind": "datetime", "zone": "Nowhere/Land"}}},
        {"cells": {"0": {"offsets": np.array([0]), "utf8": np.zeros(0, np.uint8)}}},
    ],
)
def test_damaged_rows_are_refused(damage):
    with pytest.raises(ValidationError):
        Asking(rows=Rows.of(["a"]).pack() | damage)
