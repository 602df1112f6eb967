"""A real agent and a real asker of the last release, among today's. They are taken from the repository's history."""

import io
import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from helpers import ROOT, product, wait_for
from organisations import Organisations, X
from sklearn.linear_model import BayesianRidge

from peerfuse import NoQuorum

pytestmark = pytest.mark.slow
LAST_RELEASE = "b63655f"
PACKAGES = ["agents", "client", "experiments", "experts", "fusion", "launcher", "tables", "topology"]
NAMES = ["east", "old", "west"]  # on a line, so that the old one passes on what the others say
ASKING = """
import json, sys, numpy, peerfuse
assert hasattr(peerfuse.LocalSwarm, "predicting")
with peerfuse.connect("swarm.toml", key="asker.key") as swarm:
    said = {}
    for via in ("east", "old"):
        results = [swarm.predict(numpy.array(json.loads(sys.argv[1])), "poe", via=via) for _ in range(3)]
        said[via] = [results[-1].prediction.tolist(), results[-1].contributors, swarm.status(via)["can_predict"]]
    try:
        swarm.describe(via="east")
    except peerfuse.InputError as error:
        said["describe"] = str(error)
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", LAST_RELEASE, "api", *PACKAGES], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout doesn't have the last release in its history")
    folder = tmp_path_factory.mktemp("last-release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    package = (folder / "api").rename(folder / "peerfuse")
    for name in PACKAGES:
        (folder / name).rename(package / name)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "masked"])
def mixed(request, old_python, tmp_path_factory):
    with Organisations(tmp_path_factory.mktemp("mixed"), topology="line", masked=request.param, target="y") as group:
        for seed, name in enumerate(NAMES):
            x = np.random.default_rng(seed).normal(size=(60, 2))
            y = x.sum(axis=1) + seed + np.sin(9 * x[:, 0])
            group.enrol(name, train_data="train.csv", features=["a", "b"], allow=["predict", "describe"])
            np.savetxt(group.folder / name / "train.csv", np.c_[x, y], delimiter=",", header="a,b,y", comments="")
            group.set_model(name, BayesianRidge().fit(x, y))
        group.commands["old"] = [*old_python, "-m", "peerfuse"]
        group.publish(*NAMES)
        group.start(*NAMES)
        with group.connect() as swarm:
            wait_for(lambda: swarm.status("east")["up"] == NAMES)
        yield group


@pytest.mark.parametrize("via", ["east", "old"])
def test_today_s_asker_gets_every_vote_through_either(mixed, via):
    with mixed.connect() as swarm:
        for _ in range(3):
            result = swarm.predict(X, "poe", via=via)
            assert result.contributors == NAMES
            np.testing.assert_allclose(result.prediction, product(mixed.models.values(), X)[0])
        assert swarm.predict(np.tile(X, (4000, 1)), via=via).contributors == NAMES
        assert swarm.status(via)["can_predict"]


def test_the_old_asker_gets_every_vote_through_either_and_is_told_to_upgrade_for_more(mixed, old_python):
    said = json.loads(subprocess.check_output([*old_python, "-c", ASKING, json.dumps(X.tolist())], cwd=mixed.folder))
    for via in ("east", "old"):
        assert said[via] == [pytest.approx(product(mixed.models.values(), X)[0]), NAMES, True]
    assert "must upgrade" in said["describe"]


def test_any_other_job_names_the_agent_that_must_upgrade(mixed):
    with mixed.connect() as swarm, pytest.raises(NoQuorum, match=r"old: it runs an older peerfuse"):
        swarm.describe()
