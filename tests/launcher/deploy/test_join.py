"""`peerfuse join`, called in this process. docs/guides/deploying.md runs it as a user would, to a first answer."""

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
        ("--name hub --relay --address NORTH.example.org:7400", "already at"),
        ("--name app --asker --swarm-name other", "leave --swarm-name out"),
        ("--name south --model model.joblib --metrics 9400", "a host and a port"),
        ("--name south --model model.joblib --proxy http://me:12#34@proxy.example.org:3128", "percent-encoded"),
    ],
)
def test_a_join_that_fails_says_why_and_leaves_nothing(flags, message):
    run("join swarm.toml --name north --model model.joblib --address north.example.org:7400 --swarm-name heart")
    before = files()
    with pytest.raises(InputError, match=message):
        run(f"join swarm.toml {flags}")
    assert files() == before


def test_a_second_swarm_never_repoints_the_site_of_the_first():
    joblib.dump(Gaussian(1), "other.joblib")
    run("join swarm.toml --name north --model model.joblib --metrics 127.0.0.1:9400")
    before = files()
    with pytest.raises(InputError, match=r"serves model\.joblib.*--site"):
        run("join second.toml --name north --model other.joblib")
    assert files() == before

    run("join second.toml --name north --model other.joblib --site north-2.toml --swarm-name kidney")
    first = deployed_setup(SWARM, "north", Path("north.toml"))
    second = deployed_setup(Path("second.toml"), "north", Path("north-2.toml"))
    assert (first.metrics, second.roster.name) == ("127.0.0.1:9400", "kidney")
    assert first.site.fingerprint != second.site.fingerprint


@pytest.mark.parametrize("flags", ["--model model.joblib", "--asker", "--relay --address hub.example.org:443"])
def test_leaving_undoes_joining(flags):
    run("join swarm.toml --name north --model model.joblib")
    before = SWARM.read_text()
    run(f"join swarm.toml --name other {flags}")
    run("leave swarm.toml --name other")
    assert SWARM.read_text().strip() == before.strip()
    with pytest.raises(InputError, match="its members are north"):
        run("leave swarm.toml --name other")


def test_leaving_keeps_the_comment_on_the_next_member_and_says_what_the_rest_lack():
    for name in ("north", "south", "west"):
        run(f"join swarm.toml --name {name} --model model.joblib --address {name}.example.org:7400")
    SWARM.write_text("quorum = 3\n" + SWARM.read_text().replace("[agents.west]", "# Ring Ann\n[agents.west]"))
    said = CliRunner().invoke(app, ["leave", "swarm.toml", "--name", "south"]).output
    assert "quorum is 3, but there are only 2 agents" in said
    assert "\n# Ring Ann\n[agents.west]" in SWARM.read_text()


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


def compose_file(folder):
    return yaml.safe_load(Path(folder, "docker-compose.yml").read_text())


def test_a_relay_is_deployed_as_a_project_of_its_own():
    run("join swarm.toml --name north --model model.joblib --metrics 127.0.0.1:9411")
    run("join swarm.toml --name hub --relay --address hub.example.org:443")
    assert "EXTRAS='' " in run("deploy swarm.toml --name hub -o hub")
    run("deploy swarm.toml --name north --site north.toml --allow-faults -o north")

    hub, north = compose_file("hub"), compose_file("north")
    assert hub["name"] != north["name"]
    assert hub["services"]["hub"]["ports"] == ["443:7400"]
    assert relay_setup(Path("hub/shared/swarm.toml"), "hub", Path("hub/sites/hub/secret.key"), None).listen == "*:443"
    assert "--allow-faults" in north["services"]["north"]["command"]
    assert north["services"]["north"]["ports"] == ["127.0.0.1:9411:9400"]
    assert tomllib.loads(Path("north/sites/north/site.toml").read_text())["metrics"] == "*:9400"


def test_deploy_names_the_extras_that_are_needed_and_allows_no_faults_unasked():
    SWARM.write_text('[agents.north]\nmodel = "model.joblib"\nallow = ["predict"]\nprivacy_budget = 1.0')
    with pytest.warns(match="new ledger"):
        assert "EXTRAS='[privacy,serve]' " in run("deploy swarm.toml --gateway")
    assert "--allow-faults" not in compose_file("deployment")["services"]["north"]["command"]
