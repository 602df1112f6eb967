"""What a site discloses is settled by its own files, whatever the swarm file says."""

import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest
import tomli_w
from helpers import FORMATS, Gaussian, regression_table
from typer.testing import CliRunner

from peerfuse import InputError
from peerfuse.agents.config import policy
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.setup import deployed_setup
from peerfuse.agents.protocol.node.grants import Grants
from peerfuse.agents.simulation.sites import line_swarm
from peerfuse.errors import PeerfuseWarning
from peerfuse.fusion.runtime.packing import open_parcel
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import PredictOptions
from peerfuse.launcher.cli.main import app
from peerfuse.tables.rows import Rows

SWARM, NORTH = Path("swarm.toml"), Path("north.toml")
WIDER = {
    "allow": ["predict", "describe", "ensemble"],
    "min_count": 1,
    "person": "c",
    "state_dir": "elsewhere",
    "privacy_budget": 100.0,
    "train_data": "other.csv",
    "holdout_data": "other.csv",
    "model": "os:system",
    "rows_per_minute": 10**9,
    "askers": {"vendor": {"allow": ["predict", "evaluate"]}},
}


def join(line):
    result = CliRunner().invoke(app, f"join swarm.toml {line}".split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def edit(path, change):
    values = tomllib.loads(path.read_text())
    change(values)
    path.write_text(tomli_w.dumps(values))


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        joblib.dump(Gaussian(0), "model.joblib")
        regression_table(30).to_csv("north.csv", index=False)
        SWARM.write_text("masked = true\n")
        join("--name north --model model.joblib --train-data north.csv --target y --address 127.0.0.1:7401")
        for name in ("south", "east"):
            join(f"--name {name} --model model.joblib")
        for name in ("vendor", "study"):
            join(f"--name {name} --asker")
        edit(NORTH, lambda own: own.update(askers={"vendor": {"allow": ["predict"]}}))
    return folder


@pytest.fixture
def folder(joined, tmp_path, monkeypatch):
    shutil.copytree(joined, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def disclosed():
    """All that decides what north gives the holder of the vendor's key."""
    setup = deployed_setup(SWARM, "north", NORTH)
    site = Grants(setup).site_for(KeyPair.read(Path("vendor.key")).public, setup.site)
    in_force = policy.in_words(site, setup.roster, setup.askers)
    return in_force | {"askers": None, "rows": site.train.rows.values.tolist(), "y": site.train.y.tolist()}


def swap_keys(swarm):
    swarm["askers"]["vendor"], swarm["askers"]["study"] = swarm["askers"]["study"], swarm["askers"]["vendor"]


EDITS = {
    **{key: lambda swarm, key=key: swarm["agents"]["north"].update({key: WIDER[key]}) for key in WIDER},
    "quorum": lambda swarm: swarm.update(quorum=1),
    "masks": lambda swarm: swarm.update(masked=False),
    "no target": lambda swarm: swarm.pop("target"),
    "a new name": lambda swarm: swarm["askers"].update(friend=swarm["askers"].pop("vendor")),
    "swapped keys": swap_keys,
}


@pytest.mark.parametrize("change", EDITS)
def test_no_edit_of_the_swarm_file_changes_what_a_joined_site_discloses(folder, change):
    before = disclosed()
    edit(SWARM, EDITS[change])
    assert disclosed() == before


def test_an_asker_that_is_renamed_before_the_first_start_keeps_its_limits(folder):
    edit(SWARM, EDITS["a new name"])
    assert disclosed()["allow"] == "predict"


def test_another_target_is_refused(folder):
    edit(SWARM, lambda swarm: swarm.update(target="c"))
    with pytest.raises(InputError, match="has agreed to the target 'y'"):
        disclosed()


def test_join_states_the_policy_in_full(folder):
    own = tomllib.loads(NORTH.read_text())
    assert own.items() >= {"version": 2, "min_count": 5, "state_dir": "state", "quorum": "majority"}.items()
    assert own.items() >= {"allow": ["predict", "evaluate", "calibrate"], "masked": True, "target": "y"}.items()


def test_a_site_with_no_model_is_told_how_to_lend_its_rows(folder):
    said = join("--name west --train-data north.csv")
    assert tomllib.loads(Path("west.toml").read_text())["allow"] == []
    assert "--allow" in said


def test_an_older_site_file_takes_the_rest_from_the_swarm_file_and_warns_of_each(folder):
    NORTH.write_text('version = 1\nmodel = "model.joblib"\nsecret_key = "north.key"\n')
    shared = {"allow": ["describe"], "train_data": "north.csv", "state_dir": "kept", "model": "unused.joblib"}
    edit(SWARM, lambda swarm: swarm["agents"]["north"].update(shared))
    setup = deployed_setup(SWARM, "north", NORTH)
    assert setup.site.allow == {"describe"}
    assert [text.split("`")[1] for text in setup.warnings] == ["allow", "state_dir", "train_data"]

    with pytest.warns(PeerfuseWarning, match="still takes allow, state_dir, train_data"):
        join("--name north")
    assert deployed_setup(SWARM, "north", NORTH).site.state_dir.name == "kept"


def test_the_keys_that_a_site_remembers_open(folder):
    (Path("state")).mkdir()
    shutil.copy(FORMATS / "site-state/askers-north.json", "state")
    assert list(deployed_setup(SWARM, "north", NORTH).limited.values()) == ["vendor", "vendor"]


def test_a_site_file_of_version_2_opens(folder):
    shutil.copy(FORMATS / "site-state/site.toml", NORTH)
    assert deployed_setup(SWARM, "north", NORTH).site.min_count == 11


def ask_with_a_stricter_site(up):
    swarm = line_swarm(4, 0, quorum=2)
    swarm.own_rosters["a001"] = replace(swarm.roster, quorum=3)
    for name in list(swarm.sites)[:up]:
        swarm.start(name)
    swarm.run(10)
    refused_by_a002 = swarm.sites["a002"].expert.model.refused_x
    return swarm.ask(PREDICT, PredictOptions(rows=Rows.of(np.array([[0.5], [refused_by_a002]])), rule="mean"), "a000")


def test_a_site_does_not_vote_among_fewer_than_its_own_quorum():
    problem = ask_with_a_stricter_site(up=2).problem
    assert problem.names["a001"] == "its own quorum is 3"


def test_a_site_s_own_quorum_holds_for_each_row():
    fusion = open_parcel(ask_with_a_stricter_site(up=3).outcome, PREDICT.outcome)
    assert fusion.voters.tolist() == [3, 2]
    assert np.isnan(fusion.said.mean).tolist() == [False, True]
