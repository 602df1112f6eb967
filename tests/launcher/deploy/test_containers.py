"""The Dockerfile, the top-level Compose file and generated projects, on a real engine and their own networks."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess

import joblib
import numpy as np
import pandas as pd
import pytest
import urllib3
from helpers import ROOT, cli, product, wait_for

import peerfuse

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
    with socket.create_server(("127.0.0.1", 0)) as unused:
        env["PEERFUSE_PORT"] = str(unused.getsockname()[1])
    run(*command, "build", cwd=ROOT, env=env)

    @contextlib.contextmanager
    def project(folder):
        def call(*args, **options):
            return run(*command, "-p", f"peerfuse-test-{os.getpid()}", *args, cwd=folder, env=env, **options)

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


def ask_gateway(call, csv):
    wait_for(lambda: health(call("ps", "-q", "gateway")) == "healthy", 120)
    token = call("exec", "-T", "gateway", "cat", "/gateway/token")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "text/csv"}
    assert urllib3.request("POST", f"{call.gateway}/predict", body=csv).status == 401
    return pd.read_csv(io.BytesIO(urllib3.request("POST", f"{call.gateway}/predict", body=csv, headers=headers).data))


@pytest.mark.containers
@pytest.mark.timeout(900)
def test_the_compose_file_stays_right_through_faults(compose, tmp_path):
    with compose(ROOT) as call:
        sites = {f"site{index}": call("ps", "-q", f"site{index}") for index in range(5)}
        assert set(map(health, sites.values())) == {"healthy"}  # as soon as `up` returns
        for name, container in sites.items():
            run("docker", "cp", f"{container}:/site/model.joblib", tmp_path / f"{name}.joblib")
            assert sorted(mount["Destination"] for mount in inspect(container)["Mounts"]) == ["/site", "/swarm"]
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

        run("docker", "kill", sites["site0"])
        run("docker", "pause", sites["site1"])
        expect("site0", "site1")
        run("docker", "unpause", sites["site1"])
        run("docker", "start", sites["site0"])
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
        run("docker", "stop", "-t", "2", sites["site3"])
        assert inspect(sites["site3"])["State"]["ExitCode"] == 0  # it was not killed at the end of the 2 s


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
        ensemble = call("run", "--rm", "-T", "ask", "ensemble", "/swarm/swarm.toml", "-o", "/tmp/e.npz", "--json")
    # The converted graph of site2's nearest neighbours fails the check against its model.
    assert set(json.loads(ensemble)["contributors"]) >= {"site0", "site1", "site3", "site4"}
    local = cli("predict", trial_swarm / "swarm.toml", trial_swarm / "rows.csv").stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), pd.read_csv(io.StringIO(local)), rtol=1e-9)
    np.testing.assert_allclose(served.prediction, pd.read_csv(io.StringIO(local)).prediction, 1e-9)
