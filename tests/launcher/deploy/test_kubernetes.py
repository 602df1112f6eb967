"""The manifests that `deploy --kubernetes` writes: against the schemas, and at a real API server."""

import os
import shlex
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from helpers import cli, free_port, wait_for

from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.launcher.deploy.folders import Parts, write_deployment


def deploy(folder, settings=""):
    """One site has a name that YAML takes for a boolean, one is too large for an annotation, and one for a Secret."""
    folder.mkdir()
    for name, size in {"y": 10, "large": 600_000, "huge": 2_000_000}.items():
        (folder / f"{name}.joblib").write_bytes(os.urandom(size))
        settings += f'\n[agents.{name}]\nmodel = "{name}.joblib"'
    (folder / "swarm.toml").write_text(settings)
    lines = write_deployment(folder / "swarm.toml", folder / "out", "peerfuse", True, Parts(gateway=True))
    return lines, list(yaml.safe_load_all((folder / "out/kubernetes.yaml").read_text()))


@pytest.mark.slow
def test_manifests_fit_the_schemas_and_keep_keys_and_swarms_apart(tmp_path):
    _, documents = deploy(tmp_path / "one")
    for document in {document["kind"]: document for document in documents}.values():
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    out = tmp_path / "one/out"
    assert "secret" not in (out / "shared/swarm.toml").read_text()
    private = [*out.rglob("*.key"), out / "kubernetes.yaml", out / "gateway/token"]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}
    assert "already has files" in cli("deploy", tmp_path / "one/swarm.toml", "-o", out, code=2).stderr

    services = {document["metadata"]["name"] for document in documents if document["kind"] == "Service"}
    agents = read_settings(SwarmFile, out / "shared/swarm.toml").agents
    assert {agent.address.removesuffix(":7400") for agent in agents.values()} < services

    others = [
        deploy(tmp_path / "two")[1],
        deploy(tmp_path / "a", 'name = "a b"')[1],
        deploy(tmp_path / "b", 'name = "a-b"')[1],
    ]
    names = [(each["kind"], each["metadata"]["name"]) for swarm in (documents, *others) for each in swarm]
    assert len(set(names)) == len(names)


@pytest.fixture
def kubectl(tmp_path):
    """An API server with no nodes, whose default namespace holds pods to the "restricted" profile."""
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl"))):
        pytest.skip("needs etcd, kube-apiserver and kubectl")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key = ec.generate_private_key(ec.SECP256R1())
    (tmp_path / "accounts.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    )
    (tmp_path / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    commands = [
        f"etcd --listen-client-urls {store} --advertise-client-urls {store} --listen-peer-urls {peers}",
        f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --secure-port {port} --cert-dir certs "
        "--advertise-address 192.0.2.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/16 "
        "--token-auth-file tokens.csv --service-account-issuer test --disable-admission-plugins ServiceAccount "
        "--service-account-key-file accounts.pem --service-account-signing-key-file accounts.pem",
    ]
    with (tmp_path / "log").open("w") as log:
        servers = [subprocess.Popen(line.split(), cwd=tmp_path, stdout=log, stderr=log) for line in commands]

    def call(*words, **options):
        access = f"--server https://127.0.0.1:{port} --token test-token --certificate-authority certs/apiserver.crt"
        command = ["kubectl", *access.split(), "--tls-server-name=kubernetes", "--cache-dir=cache", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    try:
        labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        wait_for(lambda: call("label", "namespace", "default", *labels).returncode == 0, 120)
        yield call
    finally:
        for server in servers:
            server.kill()
            server.wait()


@pytest.mark.slow
def test_an_api_server_takes_two_swarms_as_printed_under_the_restricted_profile(kubectl, tmp_path):
    for folder in ("one", "two"):
        lines, documents = deploy(tmp_path / folder)
        done = kubectl(*shlex.split(lines[0])[1:], "--warnings-as-errors")
        assert done.returncode == 0, done.stderr
    assert len(kubectl("get", "deployments", "-o", "name").stdout.split()) == 8

    def admits(pod):
        document = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod}
        return kubectl("create", "--dry-run=server", "-f", "-", input=yaml.safe_dump(document)).returncode == 0

    pods = [document["spec"]["template"]["spec"] for document in documents if document["kind"] == "Deployment"]
    assert all(map(admits, pods)) and not admits(pods[0] | {"securityContext": {}})
