"""`peerfuse join`, called in this process. docs/deploying.md runs it as a user would, to a first answer."""

import json
import tomllib
from pathlib import Path

import joblib
import pytest
import yaml
from helpers import Gaussian
from typer.testing import CliRunner

from peerfuse import InputError
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.setup import deployed_setup, relay_setup
from peerfuse.launcher.cli.main import app

SWARM = Path("swarm.toml")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(Gaussian(0), "model.joblib")


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_each_kind_of_member_can_start_from_what_it_wrote():
    run("join swarm.toml --name hub --relay --address hub.example.org:443")
    run("join swarm.toml --name app --asker")
    start = run("join swarm.toml --name north --model model.joblib --proxy http://me:hunter2@proxy.example.org:3128")
    assert start.strip().endswith("peerfuse agent swarm.toml --name north --site north.toml")
    setup = deployed_setup(SWARM, "north", Path("north.toml"))
    assert setup.listen is None and setup.site.allow == {"predict", "evaluate", "calibrate"}
    assert setup.roster.askers["app"].key == KeyPair.read(Path("app.key")).public
    assert relay_setup(SWARM, "hub", Path("hub.key"), None).listen == "*:443"
    assert "hunter2" not in SWARM.read_text() and "model" not in SWARM.read_text()
    assert {Path(name).stat().st_mode & 0o777 for name in ("north.key", "north.toml")} == {0o600}


def test_a_file_keeps_its_comments_and_line_ends_and_joining_twice_changes_nothing():
    before = '\ufeff# Ours\r\nname = "clinics"  # agreed in May\r\n'.encode()
    SWARM.write_bytes(before)
    run(line := "join swarm.toml --name north --model model.joblib --address north.example.org:7400")
    written = files()
    assert written[SWARM].startswith(before) and b"\n" not in written[SWARM].replace(b"\r\n", b"")
    run(line)
    assert files() == written


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--name south --model missing.joblib", "missing.joblib"),
        ("--name south --model north.toml", "north.toml"),
        ("--name NORTH --model model.joblib", "already has"),
        ("--name north --model model.joblib --key other.key", "whose key is not in"),
        ("--name south --model model.joblib --key north.key", "each member needs its own"),
        ("--name south --model model.joblib --address 0.0.0.0:7400", "what the others dial"),
        ("--name south --model model.joblib --allow everything", "everything"),
        ("--name south", "needs --model"),
        ("--name hub --relay", "needs --address"),
        ("--name app --asker --model model.joblib", "no use"),
        ("--name north --retire", "only one key"),
    ],
)
def test_a_join_that_fails_says_why_and_leaves_nothing(flags, message):
    run("join swarm.toml --name north --model model.joblib")
    before = files()
    with pytest.raises(InputError, match=message):
        run(f"join swarm.toml {flags}")
    assert files() == before


def test_a_key_is_rotated_in_two_steps():
    def join(flags):
        key = json.loads(run(f"join swarm.toml --name north --json {flags}"))["public_key"]
        in_use = deployed_setup(SWARM, "north", Path("north.toml")).keys.public
        return key, in_use, tomllib.loads(SWARM.read_text())["agents"]["north"]["public_key"]

    old, *_ = join("--model model.joblib")
    new, in_use, listed = join("--rotate")
    assert new != old == in_use and listed == [old, new]
    assert join("--retire") == (new, new, new)


def test_a_site_that_has_joined_is_deployed_with_a_gateway():
    run("join swarm.toml --name north --model model.joblib --address north.example.org:7411")
    run("join swarm.toml --name south --model model.joblib --address south.example.org:7400")
    run("join swarm.toml --name app --asker")
    with pytest.raises(InputError, match="listed asker"):
        run("deploy swarm.toml --name north --site north.toml --gateway --key south.key -o out")
    run("deploy swarm.toml --name north --site north.toml --gateway --key app.key -o out")
    services = yaml.safe_load(Path("out/docker-compose.yml").read_text())["services"]
    assert set(services) == {"north", "gateway"} and services["north"]["ports"] == ["7411:7400"]
    setup = deployed_setup(Path("out/shared/swarm.toml"), "north", Path("out/sites/north/site.toml"))
    assert setup.keys == KeyPair.read(Path("north.key")) and set(setup.roster.agents) == {"north", "south"}
