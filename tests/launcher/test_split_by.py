"""Splitting a table by its centres, and into sites with no models."""

import tomllib

import pandas as pd
import pytest
from trials import trial

from peerfuse.errors import InputError, PeerfuseWarning
from peerfuse.launcher.local.split import lend_rows, split_table
from peerfuse.tables.files.read import read_table


def table_of(frame, folder):
    frame.to_csv(folder / "table.csv", index=False)
    return read_table(folder / "table.csv")


def sites_in(folder):
    agents = tomllib.loads((folder / "swarm.toml").read_text())["agents"]
    return {name: pd.read_csv(folder / own["train_data"], dtype=str) for name, own in agents.items()}


def test_each_centre_gets_its_own_rows_as_they_were_spelled(tmp_path):
    frame = pd.DataFrame({"centre": ["St. Mary's", "../x", None, "St Mary/s", "../x"], "code": ["007", *"abcd"]})
    with pytest.warns(PeerfuseWarning, match="1 of 5 rows are left out"):
        lend_rows(table_of(frame, tmp_path), None, tmp_path / "out", 5, False, 0, by="Centre")
    codes = {name: list(own.code) for name, own in sites_in(tmp_path / "out").items()}
    assert codes == {"x": ["a", "d"], "St-Mary-s": ["c"], "St-Mary-s-2": ["007"]}


@pytest.mark.parametrize("skewed", [False, True])
def test_sites_with_no_models_have_every_row_between_them(tmp_path, skewed):
    lend_rows(table_of(trial(90).reset_index(), tmp_path), None, tmp_path / "out", 3, skewed, 0)
    sites = sites_in(tmp_path / "out")
    assert len(sites) == 3
    assert sorted(pd.concat(sites.values())["index"].astype(int)) == list(range(90))


def test_a_centres_model_is_trained_on_its_own_rows(tmp_path):
    frame = trial(160)[["site", "age", "y"]].query("site in ['east', 'west']")
    split_table(table_of(frame, tmp_path), "y", tmp_path / "out", 5, False, None, 0, by="site")
    assert {name: set(own.site) for name, own in sites_in(tmp_path / "out").items()} == {
        "east": {"east"},
        "west": {"west"},
    }


@pytest.mark.parametrize(
    ("centres", "message"), [("aaa", "1 different values"), ("aAb", "spell each centre in one way")]
)
def test_centres_that_make_no_sites_are_refused(tmp_path, centres, message):
    table = table_of(pd.DataFrame({"centre": list(centres), "x": [1, 2, 3]}), tmp_path)
    with pytest.raises(InputError, match=message):
        lend_rows(table, None, tmp_path / "out", 5, False, 0, by="centre")
