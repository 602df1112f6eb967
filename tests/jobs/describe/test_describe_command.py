"""`describe`, over real agents and under masks."""

import json

import pandas as pd
import pytest
from helpers import cli, regression_table

import peerfuse


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("describe")
    lines = ['target = "y"', "masked = true"]
    for seed, name in enumerate(["east", "north", "west"]):
        table = regression_table(100, seed).assign(ward=["a", "b", "b", "b"] * 25)
        table.assign(b=table.b * (1000 if name == "north" else 1)).to_csv(folder / f"{name}.csv", index=False)
        lines += [f"[agents.{name}]", f'train_data = "{name}.csv"']
    (folder / "swarm.toml").write_text("\n".join(lines))
    return folder


def pooled(folder):
    return pd.concat(map(pd.read_csv, folder.glob("*.csv")))


def test_the_command_gives_json_and_a_report(folder):
    said = json.loads(cli("describe", folder / "swarm.toml", "--json", "--report", folder / "data.html").stdout)
    assert said["columns"]["y"]["mean"] == pytest.approx(pooled(folder).y.mean())
    assert said["columns"]["ward"]["shares"] == {"b": 0.75, "a": 0.25}
    assert [(each["site"], each["column"]) for each in said["out_of_line"]] == [("north", "b")]
    assert "Out of line: north." in (folder / "data.html").read_text()


@pytest.mark.slow
def test_the_method_gives_a_frame_and_the_command_a_table(folder):
    with peerfuse.LocalSwarm(folder / "swarm.toml") as swarm:
        assert swarm.describe().loc["a", "50%"] == pytest.approx(pooled(folder).a.median(), abs=1e-5)
    assert "At site north, the column 'b' is about 1,000 times" in cli("describe", folder / "swarm.toml").stdout
