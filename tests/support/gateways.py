"""Running `peerfuse serve` and other people's servers, and small swarms with words and gaps to put behind them."""

import contextlib
import os
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from helpers import COMMAND, ROOT
from prometheus_client.parser import text_string_to_metric_families
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import peerfuse
from peerfuse.client import local_registry as registry

SERVING_ENV = Path(os.environ.get("PEERFUSE_SERVING_ENV", ROOT / ".venv-serving")).absolute()
needs_serving_env = pytest.mark.skipif(
    not (SERVING_ENV / "bin/mlserver").exists(),
    reason="needs MLServer, tritonclient and schemathesis: make .venv-serving/installed",
)
SITES = ("east", "north", "west")
TOKEN = "0123456789abcdef-one"
ROWS = pd.DataFrame({"age": [61, 35, 48, 70], "dose": [1.5, np.nan, 0.25, 2.0], "ward": ["red", "blå", None, "green"]})


def patients(count, seed):
    draws = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": draws.integers(20, 90, count), "dose": draws.uniform(0, 3, count)})
    rows["ward"] = draws.choice(["red", "green", "blå"], count)
    days = rows.age / 10 + 2 * rows.dose + 3 * (rows.ward == "red") + draws.normal(size=count)
    return rows, days


def outcome(days):
    return np.select([days < 8, days < 11], ["home", "stay"], "acute")


def pipeline(last_step):
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    return make_pipeline(make_column_transformer((SimpleImputer(), ["age", "dose"]), (words, ["ward"])), last_step)


def write_swarm(folder, make_last_step, target=lambda days: days, settings=""):
    """The swarm file, and its models by name."""
    models, text = {}, f'name = "clinics"\nquorum = 2\n{settings}\n'
    for seed, name in enumerate(SITES):
        rows, days = patients(150, seed)
        models[name] = pipeline(make_last_step()).fit(rows, target(days))
        joblib.dump(models[name], folder / f"{name}.joblib")
        text += f'[agents.{name}]\nmodel = "{name}.joblib"\n'
    (folder / "swarm.toml").write_text(text)
    return folder / "swarm.toml", models


@contextlib.contextmanager
def swarm_up(path):
    """As `peerfuse up` does it, but with the swarm at hand."""
    with registry.claim(path) as publish, peerfuse.LocalSwarm(path) as swarm:
        publish(registry.Running(swarm.session.roster.agents, swarm.asker_keys))
        yield swarm


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


class Gateway:
    def __init__(self, process, log, token, ca_certs):
        self.process, self._log = process, log
        first_line = process.stdout.readline()
        assert first_line.startswith("ready http"), self.log
        self.url = first_line.split()[1]
        self.port = int(self.url.rpartition(":")[2])
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(maxsize=64, retries=False, timeout=60, ca_certs=ca_certs)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def get(self, path, headers=None):
        return self._pool.request("GET", self.url + path, headers=self._headers if headers is None else headers)

    def post(self, path, json=None, body=None, headers=None):
        return self._pool.request("POST", self.url + path, body, json=json, headers=self._headers | (headers or {}))

    def metric(self, name, **labels):
        samples = [
            each
            for family in text_string_to_metric_families(self.get("/metrics").data.decode())
            for each in family.samples
        ]
        name = f"peerfuse_gateway_{name}"
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@contextlib.contextmanager
def serving(source, *flags, token=None, ca_certs=None, env=None):
    with tempfile.NamedTemporaryFile("w") as log, tempfile.NamedTemporaryFile("w") as tokens:
        if token:
            print(token, file=tokens, flush=True)
            flags += ("--token-file", tokens.name)
        command = [*COMMAND, "serve", *map(str, (source, "--port", 0, *flags))]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env) as process:
            try:
                gateway = Gateway(process, log, token, ca_certs)
                yield gateway
            finally:
                process.terminate()
        assert process.returncode == 0 and "Traceback" not in gateway.log and "error" not in gateway.log.lower(), (
            gateway.log
        )


def write_certificate(folder):
    """One that 127.0.0.1 has signed for itself, and its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    (folder / "cert.pem").write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return folder / "cert.pem", folder / "key.pem"
