"""What `pin.py` stored of each release since 0.2: a pickle of each public object, and the files of a swarm's life."""

import gzip
import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pin
import pytest
from helpers import FORMATS
from sklearn.linear_model import BayesianRidge, SGDRegressor

import peerfuse
from peerfuse.agents.config.setup import deployed_setup

RELEASES = sorted(FORMATS.glob("release-*"))
EXPECTED, PICKLES = {}, {}
for release in RELEASES:
    expected = json.loads((release / "expected.json").read_text())
    for name, data in pickle.loads(gzip.decompress((release / "pickles.gz").read_bytes())).items():
        EXPECTED[f"{release.name}, {name}"], PICKLES[f"{release.name}, {name}"] = expected[name], data
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def flat(shown):
    entries = pd.json_normalize(shown).iloc[0].to_dict()
    return {key: str(value) if isinstance(value, list) else unsigned(value) for key, value in entries.items()}


def unsigned(value):
    """0.2 gave an interval round zero with a minus sign, where today each end says "lower" or "higher"."""
    if not isinstance(value, str):
        return value
    return re.sub(r"\(-?([\d.%]+)\D* to ([\d.%]+)\D*?\)", lambda ends: str(sorted(ends.groups())), value)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_shows_what_it_did_and_pickles_again(name):
    expected, thing = flat(EXPECTED[name]), pickle.loads(PICKLES[name])
    for same in (thing, pickle.loads(pickle.dumps(thing))):
        shown = flat(pin.shown(same))
        assert {key: shown[key] for key in expected} == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("name", [name for name in PICKLES if "result" in name or "evaluation" in name])
def test_an_old_answer_has_all_that_a_new_one_has(name):
    thing = pickle.loads(PICKLES[name])
    for attribute in dir(thing):
        getattr(thing, attribute)
    assert "<table" in thing._repr_html_()
    if hasattr(thing, "to_dict"):
        assert unsigned(thing.to_dict()["verdict"]) == unsigned(EXPECTED[name]["verdict"])


@each_release
def test_the_files_of_join_start_a_site(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "north-key.toml").chmod(0o600)
    setup = deployed_setup(tmp_path / "swarm.toml", "north", tmp_path / "north.toml")
    assert setup.site.allow == {"describe"}
    assert len(setup.site.train.rows) == 60


@pytest.mark.slow
@each_release
def test_a_checkpoint_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where the sites keep their records
    shutil.copy(folder / "checkpoint.npz", tmp_path)
    with peerfuse.LocalSwarm(pin.sites(lambda _: SGDRegressor()), target="y") as swarm:
        model = swarm.train("average", iterations=2, checkpoint=tmp_path / "checkpoint.npz")
    np.testing.assert_allclose(model.predict(pin.ROWS), peerfuse.load(folder / "trained.npz").predict(pin.ROWS))


@pytest.mark.slow
@each_release
def test_a_server_s_state_grows(folder, tmp_path):
    shutil.copy(folder / "ensemble-s0.npz", tmp_path)
    data = pin.table(80, 0)
    site = peerfuse.Site(BayesianRidge().fit(data[pin.COLUMNS], data.y), holdout_data=data, state_dir=tmp_path)
    with peerfuse.LocalSwarm({"s0": site, "new": site}, target="y") as swarm:
        assert swarm.ensemble("s0").contributors == ["new", "s0", "s1", "s2"]
