"""Tables and settings as people really save them."""

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from peerfuse import InputError, PeerfuseWarning
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.tables.files.read import read_table
from peerfuse.tables.files.write import write_table

CLEAN = pd.DataFrame({"id": ["007", "12"], "size": [1234.5, np.nan], "rate": [-0.25, 3.0], "job": ["cook", "?"]})


@pytest.mark.parametrize(
    "text",
    [
        "id,size,rate,job\n007,1234.5,-0.25,cook\n12,,3,?\n",
        "\ufeffid,size,rate,job\r\n007,1234.5,-0.25,cook\r\n12,NA,3,?",
        "id;size;rate;job\n007;1.234,5;-0,25;cook\n12;?;3;?\n",
        "id\tsize\trate\tjob\n007\t1 234.5\t\N{MINUS SIGN}0.25\tcook\n12\tn/a\t3.0e0\t?\n",
        'Sales, by region\n\nid , size , rate,job,\n007,"1,234.5", -.25,cook,\n,,,,\n12,,+3,?,\n\n',
        "```\nid,size,rate,job\n007,\N{FULLWIDTH DIGIT ONE}234.5,(0.25),cook\n12,,3,?\n```\n",
        "sep=|\nid|size|rate|job\n007|1234.5|-0.25|cook\nid|size|rate|job\n12||3|?\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*blank row")
def test_spellings_of_one_table(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv").frame, CLEAN, check_dtype=False)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet", "t.XLSX"])
def test_each_format_reads_back(name, tmp_path):
    write_table(CLEAN, tmp_path / name)
    frame = read_table(tmp_path / name).frame
    assert list(frame.id) == ["007", "12"] and frame["size"].isna().tolist() == [False, True]
    assert list(frame.rate) == [-0.25, 3] and [entry.name for entry in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b"1.5,2\n3,4\n", "header"),
        (b"a,a\n1,2\n", "two columns called 'a'"),
        (b"a,b\n1,2\n1,2,3\n", "more values"),
        (b"a;b\n1,234;5\n", "decimals or thousands"),
        (b"a;b\n1,5;2.5\n", "mixes"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_explained(data, complaint, tmp_path):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(InputError, match=complaint):
        read_table(tmp_path / "t.csv")


def test_blank_rows_are_counted_aloud_but_not_the_empty_lines_at_the_end(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n,\n\n3,4\n\n\n")
    with pytest.warns(PeerfuseWarning, match="2 blank rows"):
        assert list(read_table(tmp_path / "t.csv").frame.a) == [1, 3]


@pytest.mark.parametrize("texts", [["a", "", "b", ""], ["a b", "c; d", "e; f"], ["a;b", "c;d", "e"]], ids=str)
def test_each_line_of_one_column_of_texts_is_a_row(texts, tmp_path):
    (tmp_path / "t.csv").write_text(pd.DataFrame({"text": texts}).to_csv(index=False) + "\n")
    assert list(read_table(tmp_path / "t.csv").cells.text) == texts


def test_a_total_is_not_a_row(tmp_path):
    (tmp_path / "t.csv").write_text("id,a\nx,1\nTotal,1\n")
    with pytest.warns(PeerfuseWarning, match="total"):
        assert list(read_table(tmp_path / "t.csv").frame.id) == ["x"]


def test_dashes_under_the_header_are_kept_with_a_warning(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n-,-\n1,2\n")
    with pytest.warns(PeerfuseWarning, match="only dashes"):
        assert read_table(tmp_path / "t.csv").frame.a.isna().tolist() == [True, False]


def test_text_is_never_written_as_a_formula(tmp_path):
    frame = pd.DataFrame({"id": ["=1+1", "-3", "+cmd|x"]})
    with pytest.warns(PeerfuseWarning, match="formula"):
        write_table(frame, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "id\n'=1+1\n-3\n'+cmd|x\n"
    write_table(frame, tmp_path / "t.xlsx")
    assert load_workbook(tmp_path / "t.xlsx").active["A2"].data_type == "s"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('topolgy = "ring"\n[agents.a]', "did you mean topology"),
        ('[agents.a]\nmodle = "m"', r"agents\.a\.modle; did you mean model"),
        ("[agents.a]\nquorum = 1", "top of the file"),
        ('[agents.a]\naddress = "north"', "a host and a port"),
        ('[agents.a]\npublic_key = "abc"', "keygen"),
        ('[agents.a]\nmodel = "C:\\users\\m.joblib"', "in place of"),
        ("peer_timeout = 0\n[agents.a]", "peer_timeout"),
        ("version = 99\n[agents.a]", "newer peerfuse"),
        ('name = "x"', "agents is missing"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=range(10),
)
def test_a_mistake_in_a_swarm_file_is_explained(text, complaint, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_settings(SwarmFile, tmp_path / "s.toml")
