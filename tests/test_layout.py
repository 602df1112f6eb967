"""A feature is one folder, and a swarm is one class."""

import inspect
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT, with_test_modules

import peerfuse
from peerfuse.async_swarm import AsyncSwarm
from peerfuse.client.status import looking
from peerfuse.jobs.predict.ask import predicting
from peerfuse.swarm import Swarm

PACKAGES = ("agents", "client", "experiments", "experts", "fusion", "jobs", "launcher", "tables", "topology")
FAULTS = {"partition", "cut", "disturb", "slow_model", "nan_model", "wrong_model", "heal"}
QUESTIONS = sorted(name for name in vars(Swarm) if not name.startswith("_") and name not in FAULTS)
WITHOUT_DESCRIBE = """
import peerfuse, sys
from helpers import gaussians, some_rows
from peerfuse.launcher.cli.main import PANELS

assert peerfuse.__file__.startswith(sys.argv[1])
assert "describe" not in [command.__name__ for commands in PANELS.values() for command in commands]
with peerfuse.LocalSwarm(gaussians(2)) as swarm:
    print(swarm.predict(some_rows()).contributors)
"""


def test_no_folder_has_over_sixteen_files_side_by_side():
    files = [path for top in ("api", "docs", "tests", *PACKAGES) for path in (ROOT / top).rglob("*.*")]
    counts = Counter(path.parent for path in files if path.is_file() and "__pycache__" not in path.parts)
    assert [str(folder.relative_to(ROOT)) for folder, count in counts.items() if count > 16] == []


@pytest.mark.slow
def test_a_feature_goes_with_its_folder_and_its_line(tmp_path):
    package = tmp_path / "peerfuse"
    shutil.copytree(ROOT / "api", package)
    for name in PACKAGES:
        shutil.copytree(ROOT / name, package / name)
    shutil.rmtree(package / "jobs/describe")
    table = package / "_features.py"
    table.write_text(table.read_text().replace('    "describe",\n', ""))

    env = with_test_modules()
    env["PYTHONPATH"] = f"{tmp_path}:{env['PYTHONPATH']}"
    said = subprocess.check_output([sys.executable, "-P", "-c", WITHOUT_DESCRIBE, tmp_path], env=env, text=True)
    assert said.strip() == "['s00', 's01']"


def test_the_protocol_imports_no_feature():
    loaded_features = "[name for name in sys.modules if name.count('.') > 2 and '.jobs.' in name]"
    program = f"import sys, peerfuse.agents.process.agent; print({loaded_features})"
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).strip() == "[]"


def test_a_swarm_that_only_predicts_imports_no_matplotlib():
    program = "import sys; from peerfuse import LocalSwarm; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("name", QUESTIONS)
def test_each_method_shows_itself_and_has_its_async_twin(name):
    method, twin = getattr(peerfuse.LocalSwarm, name), getattr(AsyncSwarm, name)
    assert method.__name__ == name
    assert Path(inspect.getsourcefile(method)).name == "swarm.py"
    assert list(inspect.signature(twin).parameters) == list(inspect.signature(method).parameters)
    for parameter in list(inspect.signature(method).parameters)[1:]:
        assert parameter in method.__doc__


@pytest.mark.parametrize(("method", "function"), [(Swarm.predict, predicting), (Swarm.status, looking)])
def test_what_the_async_swarm_calls_has_the_same_defaults(method, function):
    def defaults(of):
        return [(each.name, each.kind, each.default) for each in inspect.signature(of).parameters.values()][1:]

    assert defaults(function) == defaults(method)
