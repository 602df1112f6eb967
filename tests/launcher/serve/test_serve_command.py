"""Starting and stopping `peerfuse serve`, and serving a model file."""

import contextlib
import json
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from gateways import ROWS, TOKEN, records, serving, swarm_up, write_certificate, write_swarm
from helpers import COMMAND, FORMATS, alive, free_port, wait_for
from psutil import Process
from sklearn.linear_model import BayesianRidge

import peerfuse
from peerfuse.agents.config.keys import KeyPair
from peerfuse.errors import InputError
from peerfuse.launcher.serve.guards import read_tokens
from peerfuse.launcher.serve.server import Listener

MODEL = FORMATS / "2/classes.npz"


def test_a_model_file_over_tls(tmp_path):
    model = peerfuse.load(MODEL)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(5, model.n_features_in_)), columns=model.info["columns"])
    expected = model.to_frame(rows)
    cert, key = write_certificate(tmp_path)
    with serving(MODEL, "--tls-cert", cert, "--tls-key", key, ca_certs=cert) as gateway:
        assert gateway.url.startswith("https://127.0.0.1:") and gateway.get("/ready").status == 200
        for given in (records(rows), rows.to_numpy().tolist()):
            pd.testing.assert_frame_equal(
                pd.DataFrame(gateway.post("/predict", {"rows": given}).json()["rows"]), expected
            )

        matrix = {"name": "x", "datatype": "FP64", "shape": rows.shape, "data": rows.to_numpy().ravel().tolist()}
        outputs = gateway.post("/v2/models/classes/infer", {"inputs": [matrix]}).json()["outputs"]
        pd.testing.assert_frame_equal(pd.DataFrame({each["name"]: each["data"] for each in outputs}), expected)
        listed = gateway.get("/v2/models/classes").json()["outputs"]
        assert [(each["name"], each["datatype"]) for each in listed] == [(e["name"], e["datatype"]) for e in outputs]

        rare = model.classes_.tolist()[-1]
        eager = gateway.post("/predict", {"rows": records(rows), "threshold": 0, "positive": rare}).json()
        assert {row["prediction"] for row in eager["rows"]} == {rare}
        assert "for a swarm" in gateway.post("/predict", {"rows": records(rows), "rule": "poe"}).json()["error"]

        # With no token, the pages of other sites are kept out.
        assert gateway.get("/status", {"Origin": gateway.url}).status == 200
        assert gateway.get("/status", {"Origin": "https://other.invalid"}).status == 403
        assert gateway.get("/status", {"Host": "localhost.invalid"}).status == 403


def test_wrong_flags_say_what_to_do(tmp_path):
    cert, key = write_certificate(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (("0.0.0.0", 0, None, None), "needs --token-file"),
            (("127.0.0.1", taken.getsockname()[1], None, None), "already in use; choose another"),
            (("127.0.0.1", 0, None, key), "needs --tls-cert"),
            (("127.0.0.1", 0, key, cert), "its own private key"),
            (("127.0.0.1", 0, tmp_path / "none", key), "can't read"),
        ]:
            with pytest.raises(InputError, match=words):
                Listener.open(*arguments, has_tokens=False)

    (tmp_path / "tokens").write_bytes(f"\ufeff{TOKEN}\r\n\r\n{TOKEN}2 \r\n".encode())
    assert read_tokens(tmp_path / "tokens") == (TOKEN.encode(), f"{TOKEN}2".encode())
    for text in ("", "short", f"{TOKEN} {TOKEN}"):
        (tmp_path / "tokens").write_text(text)
        with pytest.raises(InputError, match="a token a line"):
            read_tokens(tmp_path / "tokens")


def test_without_the_extra():
    code = "import sys; sys.modules['uvicorn'] = None; from peerfuse.launcher.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-P", "-c", code, "serve", MODEL], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, 'error: `serve` needs an extra: pip install "peerfuse[serve]"\n')


@pytest.mark.slow
def test_it_starts_a_local_swarm_and_at_a_stop_finishes_what_is_under_way(tmp_path):
    path, _ = write_swarm(tmp_path, BayesianRidge)
    body = json.dumps({"rows": records(ROWS)}).encode()

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", gateway.port)) != 0

    with serving(path) as gateway, socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as caller:
        children = [child.pid for child in Process(gateway.process.pid).children(recursive=True)]
        caller.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
        wait_for(lambda: gateway.metric("requests_under_way") == 1)
        gateway.process.terminate()
        wait_for(is_closed)
        caller.sendall(body)
        assert caller.recv(100).startswith(b"HTTP/1.1 200")
        gateway.process.wait()
    assert len(children) > 3 and wait_for(lambda: not any(map(alive, children)))


@pytest.mark.slow
def test_it_waits_for_a_deployed_swarm(tmp_path):
    _, models = write_swarm(tmp_path, BayesianRidge)
    keys = {name: KeyPair.generate() for name in ("east", "app")}
    for name, pair in keys.items():
        pair.write(tmp_path / f"{name}.key")
    (path := tmp_path / "deployed.toml").write_text(f"""
        deadline = 5
        [agents.east]
        model = "east.joblib"
        address = "127.0.0.1:{free_port()}"
        public_key = "{keys["east"].public}"
        secret_key = "east.key"
        [askers.app]
        public_key = "{keys["app"].public}"
    """)
    with serving(path, "--key", tmp_path / "app.key") as gateway:
        assert [gateway.get(route).status for route in ("/live", "/ready", "/v2/models/peerfuse")] == [200, 503, 503]
        assert gateway.post("/predict", {"rows": records(ROWS)}).status == 503
        with subprocess.Popen([*COMMAND, "agent", path, "--name", "east"]) as agent:
            try:
                wait_for(lambda: gateway.get("/ready").status == 200)
                said = [row["prediction"] for row in gateway.post("/predict", {"rows": records(ROWS)}).json()["rows"]]
            finally:
                agent.terminate()
    np.testing.assert_allclose(said, models["east"].predict(ROWS.fillna(np.nan)), 1e-9)


@pytest.mark.slow
def test_it_follows_a_local_swarm_that_is_started_again_and_gives_504_past_the_deadline(tmp_path):
    path, _ = write_swarm(tmp_path, BayesianRidge, settings="deadline = 3")
    with contextlib.ExitStack() as first_run:
        first_run.enter_context(swarm_up(path))
        with serving(path) as gateway:
            first_run.close()
            wait_for(lambda: gateway.get("/ready").status == 503)
            with swarm_up(path) as swarm:
                wait_for(lambda: gateway.get("/ready").status == 200)
                for name in swarm.pids:
                    swarm.slow_model(name, 30)
                assert gateway.post("/predict", {"rows": records(ROWS)}).status == 504
