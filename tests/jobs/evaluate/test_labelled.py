import numpy as np
import pandas as pd
import pytest

from peerfuse import InputError, PeerfuseWarning
from peerfuse.fusion.tasks import Regression, task_of
from peerfuse.jobs.evaluate.groups import groups_by
from peerfuse.jobs.evaluate.labelled import read_labelled
from peerfuse.tables.column import Column


def from_text(tmp_path, cells, classes):
    (tmp_path / "t.csv").write_text("x;Y\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))
    return read_labelled(tmp_path / "t.csv", "y", ["x"], task_of(classes))


@pytest.mark.parametrize(
    ("cells", "classes", "places"),
    [
        (["None", "mild", "NA"], ("NA", "None", "mild"), [1, 2, 0]),
        (["1.0", "0.0", "1"], ("0", "1"), [1, 0, 1]),
        (["TRUE", "false"], ("False", "True"), [1, 0]),
        (["007", "7"], ("007", "7"), [0, 1]),
        ([" Ill", "WELL"], ("ill", "well"), [0, 1]),
    ],
)
def test_labels_are_read_as_files_spell_them(tmp_path, cells, classes, places):
    asked, y = from_text(tmp_path, cells, classes)
    assert list(y) == places and asked.rows.names == ("x",)


def test_gaps_are_left_out_and_strange_labels_are_named(tmp_path):
    with pytest.warns(PeerfuseWarning) as caught:
        asked, y = from_text(tmp_path, ["ill", "", "NA", "well", "dead"], ("ill", "well"))
    assert list(y) == [0, 1, -1] and list(asked.rows.numbers("x")) == [0, 3, 4]
    said = [str(each.message) for each in caught if each.category is PeerfuseWarning]
    assert "'dead'" in said[0] and said[1].startswith("2 rows")

    with pytest.raises(InputError, match="use the same coding"):
        from_text(tmp_path, ["0", "1"], ("ill", "well"))
    with pytest.raises(InputError, match="should hold numbers, but has 'high'"):
        from_text(tmp_path, ["1", "high"], ())


def test_a_pair_may_hold_images_or_texts():
    asked, y = read_labelled((np.zeros((2, 4, 4), np.uint8), [True, False]), None, [], task_of(("False", "True")))
    assert asked.rows.shape == (4, 4) and list(y) == [1, 0]
    asked, y = read_labelled((["good", "bad"], pd.Series([1.5, 2], index=[7, 3])), None, [], Regression())
    assert list(asked.rows.words("0")) == ["good", "bad"] and list(y) == [1.5, 2]
    with pytest.raises(InputError, match="there are 2 rows, so give as many targets"):
        read_labelled((["good", "bad"], [1]), None, [], Regression())


def test_the_target_is_the_one_column_that_has_no_other_use():
    frame = pd.DataFrame({"x": [1, 2], "ward": ["a", "b"], "y": [5, 6]})
    assert list(read_labelled(frame, None, ["x"], Regression(), by="ward").y) == [5, 6]
    with pytest.raises(InputError, match="Give `target`"):
        read_labelled(frame, None, ["x"], Regression())


def test_groups_are_values_in_order_or_ranges():
    wards = groups_by("ward", Column.of(pd.Series([10, 2, None, 2])))
    assert {name: rows.sum() for name, rows in wards.items()} == {"2": 2, "10": 1, "(missing)": 1}
    assert list(wards)[:2] == ["2", "10"]

    regions = groups_by("region", Column.of(pd.Series(["west", "East", " east", "WEST "])))
    assert [(name, rows.sum()) for name, rows in regions.items()] == [("East", 2), ("west", 2)]

    years = groups_by("year", Column.of(pd.Series(np.arange(2000, 2026))))
    assert next(iter(years)) == "2000 to 2005" and (np.sum(list(years.values()), axis=0) == 1).all()
    with pytest.raises(InputError, match="the limit is 100 groups"):
        groups_by("id", Column.of(pd.Series([f"p{number}" for number in range(101)])))
