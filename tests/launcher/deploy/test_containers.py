"""The Dockerfile, the top-level Compose file and generated projects, on a real engine and their own networks."""

import contextlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess

import joblib
import numpy as np
import pandas as pd
import pytest
import tomli_w
import urllib3
import yaml
from helpers import COMMAND, ROOT, cli, product, regression_table, wait_for
from pages import check_page
from sklearn.linear_model import BayesianRidge
from typer.testing import CliRunner

import peerfuse
from peerfuse.launcher.cli.main import app

BASE, IMAGE = os.environ.get("PEERFUSE_BASE"), "peerfuse-test:latest"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


@pytest.fixture(scope="module")
def compose():
    if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
        pytest.skip("there is no Docker engine")
    if not BASE:
        pytest.skip("set PEERFUSE_BASE to a Python image to build on, as .ci/run does")
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    command = ["docker", "compose"] if plugin else ["docker-compose"]
    env = os.environ | {"PEERFUSE_IMAGE": IMAGE, "PIP_NO_INDEX": "1" if (ROOT / ".cache/wheels").exists() else "0"}
    env |= {"COMPOSE_PROJECT_NAME": f"peerfuse-test-{os.getpid()}", "PEERFUSE_EXTRAS": "[onnx,serve]"}
    with socket.create_server(("127.0.0.1", 0)) as unused:
        env["PEERFUSE_PORT"] = str(unused.getsockname()[1])
    run(*command, "build", cwd=ROOT, env=env)

    @contextlib.contextmanager
    def project(folder, **variables):
        def call(*args, **options):
            return run(*command, *args, cwd=folder, env=env | variables, **options)

        call.env = env

        try:
            call("up", "-d")
            call.gateway = f"http://127.0.0.1:{env['PEERFUSE_PORT']}"
            yield call
        finally:
            call("down", "-v", "-t", "2")

    return project


def inspect(container):
    return json.loads(run("docker", "inspect", container))[0]


def health(container):
    return inspect(container)["State"]["Health"]["Status"]


def scenario(folder, steps, every=3):
    """Each step is an action, and perhaps whom it strikes."""
    listed = [{"at": 1 + every * n, "do": do, "agents": names} for n, (do, *names) in enumerate(map(str.split, steps))]
    (folder / "faults.toml").write_text(tomli_w.dumps({"seconds": every * (len(steps) + 1), "step": listed}))
    return folder / "faults.toml"


def ask_gateway(call, csv):
    wait_for(lambda: health(call("ps", "-q", "gateway")) == "healthy", 120)
    token = call("exec", "-T", "gateway", "cat", "/gateway/token")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "text/csv"}
    assert urllib3.request("POST", f"{call.gateway}/predict", body=csv).status == 401
    return pd.read_csv(io.BytesIO(urllib3.request("POST", f"{call.gateway}/predict", body=csv, headers=headers).data))


@pytest.mark.containers
@pytest.mark.timeout(900)
def test_the_compose_file_stays_right_through_faults(compose, tmp_path):
    with compose(ROOT, PEERFUSE_ALLOW_FAULTS="1") as call:
        sites = {f"site{index}": call("ps", "-q", f"site{index}") for index in range(5)}
        assert set(map(health, sites.values())) == {"healthy"}  # as soon as `up` returns
        for name, container in sites.items():
            run("docker", "cp", f"{container}:/site/model.joblib", tmp_path / f"{name}.joblib")
            assert sorted(mount["Destination"] for mount in inspect(container)["Mounts"]) == [
                "/site",
                "/state",
                "/swarm",
            ]
            assert run("docker", "exec", container, "id", "-u") == "10001"
        rows = pd.read_csv(io.StringIO(call("run", "--rm", "-T", "--entrypoint", "cat", "ask", "/asker/rows.csv")))
        models = {name: joblib.load(tmp_path / f"{name}.joblib") for name in sites}

        def ask():
            return pd.read_csv(io.StringIO(call("run", "--rm", "-T", "ask")))

        def expect(*without):
            answer = wait_for(lambda: [a for a in [ask()] if set(a.voters) == {5 - len(without)}])[0]
            expected = product([model for name, model in models.items() if name not in without], rows)[0]
            np.testing.assert_allclose(answer.prediction, expected, 1e-9)
            return answer

        with peerfuse.LocalSwarm(models) as local:
            np.testing.assert_allclose(expect().prediction, local.predict(rows).prediction, 1e-9)
        np.testing.assert_allclose(ask_gateway(call, rows.to_csv(index=False)).prediction, ask().prediction, 1e-9)
        (network,) = inspect(sites["site2"])["NetworkSettings"]["Networks"]

        def address():
            return inspect(sites["site2"])["NetworkSettings"]["Networks"][network]["IPAddress"]

        steps = ["kill site0", "freeze site1", "thaw", "disconnect site2", "wrong_model site3", "restart", "heal"]
        options = ["--compose", ROOT / "docker-compose.yml", "--scenario", scenario(tmp_path, steps), "--json"]
        summary = json.loads(cli("chaos", *options, env=call.env).stdout)
        assert [entry["fault"].split()[0] for entry in summary["timeline"]] == [step.split()[0] for step in steps]
        assert set(summary["right_by_job"]) == {"predict", "predict over HTTP"}

        before = address()
        run("docker", "network", "disconnect", network, sites["site2"])
        squatter = run("docker", "run", "-d", "--rm", "--network", network, "--entrypoint", "sleep", IMAGE, "200")
        try:
            expect("site2")
            wait_for(lambda: health(sites["site2"]) == "unhealthy", 120)
            run("docker", "network", "connect", "--alias", "site2", network, sites["site2"])
            assert address() != before
            expect()
        finally:
            run("docker", "rm", "-f", squatter)
        run("docker", "stop", "-t", "20", sites["site3"])
        assert inspect(sites["site3"])["State"]["ExitCode"] == 0  # it was not killed at the end of the 20 s


@pytest.mark.containers
@pytest.mark.timeout(900)
def test_a_generated_project_answers_as_the_local_swarm_does(compose, trial_swarm, tmp_path):
    cli("deploy", trial_swarm / "swarm.toml", "-o", tmp_path / "project", "--image", IMAGE, "--gateway")
    with compose(tmp_path / "project") as call:
        assert "would succeed" in call("run", "--rm", "-T", "ask")  # straight after `up`
        wait_for(lambda: set(map(health, call("ps", "-q").split())) == {"healthy"}, 120)
        served = ask_gateway(call, (trial_swarm / "rows.csv").read_text())
        text = call(
            "run",
            "--rm",
            "-T",
            "ask",
            "predict",
            "/swarm/swarm.toml",
            "-",
            input=(trial_swarm / "rows.csv").read_text(),
        )
        chaos = ["chaos", "--compose", tmp_path / "project/docker-compose.yml", trial_swarm / "rows.csv"]
        refusal = cli(*chaos, env=call.env, code=2).stderr
        assert "--allow-faults" in refusal
        ensemble = call("run", "--rm", "-T", "ask", "ensemble", "/swarm/swarm.toml", "-o", "/tmp/e.npz", "--json")
    # The converted graph of site2's nearest neighbours fails the check against its model.
    assert set(json.loads(ensemble)["contributors"]) >= {"site0", "site1", "site3", "site4"}
    local = cli("predict", trial_swarm / "swarm.toml", trial_swarm / "rows.csv").stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), pd.read_csv(io.StringIO(local)), rtol=1e-9)
    np.testing.assert_allclose(served.prediction, pd.read_csv(io.StringIO(local)).prediction, 1e-9)


# An agent that is a thousandth off, in the sum of a prediction.
MISCOUNTING = """
from peerfuse.fusion.runtime import sums
from peerfuse.launcher.cli.main import main
add = sums.add
sums.add = lambda terms: add(terms) + [[0], [1e-3]] if terms[0].shape == (2, 16) else add(terms)
main()
"""


def behind_a_relay(folder):
    """Three sites with no port, their relay and a gateway: each is deployed as its owner would, into one project."""

    def command(line):
        assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0

    with contextlib.chdir(folder):
        regression_table(48).drop(columns="y").to_csv("rows.csv", index=False)
        command("join swarm.toml --name hub --relay --address hub:7400")
        command("join swarm.toml --name app --asker")
        for seed, name in enumerate("abc"):
            table = regression_table(100, seed)
            joblib.dump(BayesianRidge().fit(table.drop(columns="y"), table.y), f"{name}.joblib")
            command(f"join swarm.toml --name {name} --model {name}.joblib")
        owners = {name: f"--site {name}.toml --allow-faults" for name in "abc"} | {"hub": "--gateway --key app.key"}
        services, volumes = {}, {}
        for name, flags in owners.items():
            command(f"deploy swarm.toml --name {name} {flags} --image {IMAGE} -o {name}")
            own = yaml.safe_load((folder / name / "docker-compose.yml").read_text().replace("- ./", f"- ./{name}/"))
            services |= {key: service | {"ports": []} for key, service in own["services"].items()}
            volumes |= own["volumes"]
    return {"services": services, "volumes": volumes}


@pytest.mark.containers
@pytest.mark.timeout(900)
def test_ctrl_c_leaves_a_relay_and_a_gateway_healed_and_a_wrong_sum_is_caught(compose, tmp_path):
    project, file = behind_a_relay(tmp_path), tmp_path / "docker-compose.yml"
    file.write_text(yaml.safe_dump(project))
    chaos = ["chaos", "--compose", file, tmp_path / "rows.csv", "--rule", "poe", "--scenario"]
    with compose(tmp_path) as call:
        steps = ["nan_model c", "freeze gateway", "disconnect a", "kill hub", *["thaw b"] * 100]
        command = [*COMMAND, *chaos, scenario(tmp_path, steps, every=1)]
        with subprocess.Popen(command, env=call.env, stdout=subprocess.PIPE, text=True) as running:
            assert any("thaw b" in line for line in running.stdout)
            running.send_signal(signal.SIGINT)
            running.stdout.read()
        assert running.returncode == 130
        states = [inspect(container) for container in call("ps", "-q").split()]
        assert [state["State"]["Status"] for state in states] == ["running"] * 5
        status = ["status", "/swarm/swarm.toml", "--key=/site/secret.key", "--json"]
        sites = json.loads(call("exec", "-T", "a", "peerfuse", *status))["sites"]
        assert {name: site["no_vote"] for name, site in sites.items()} == dict.fromkeys("abc")

        for name in "abc":
            project["services"][name]["entrypoint"] = ["python", "-c", MISCOUNTING]
        file.write_text(yaml.safe_dump(project))
        call("up", "-d")
        assert "wrong = " in cli(*chaos, scenario(tmp_path, ["heal"], every=1), env=call.env, code=1).stderr


@pytest.mark.containers
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("compose")  # which builds the image
def test_the_tutorial(tmp_path):
    check_page(ROOT / "docs/tutorials/break.md", tmp_path)
