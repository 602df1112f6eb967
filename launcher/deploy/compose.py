"""A Compose project, as plain data for a YAML library to quote, and the files that hold it."""

import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from peerfuse.agents.config.settings import split_address
from peerfuse.agents.transport.channel import is_number

COMPOSE_FILE, FOR_COMPOSE_1 = "docker-compose.yml", "compose-1.yml"
PORT = 7400
METRICS_PORT = 9400
GATEWAY_PORT = 8080
USER = 10001  # as in the Dockerfile
SERVE = [
    *("serve", "/swarm/swarm.toml", "--key=/gateway/secret.key", "--token-file=/gateway/token"),
    *("--host=0.0.0.0", f"--port={GATEWAY_PORT}"),
]


class Service(NamedTuple):
    """The container of one agent or relay."""

    host: str  # its name, as DNS accepts it
    folder: Path
    arguments: list[str]
    address: str | None  # in the swarm file
    published: int | None  # the port that other organisations dial
    metrics: str | None = None  # where the machine is to serve its metrics
    has_state: bool = True


def agent_arguments(name: str, allow_faults: bool) -> list[str]:
    flags = ["--allow-faults"] if allow_faults else []
    return ["agent", "/swarm/swarm.toml", f"--name={name}", "--site=/site/site.toml", *flags]


def relay_arguments(name: str) -> list[str]:
    return ["relay", "/swarm/swarm.toml", f"--name={name}", "--key=/site/secret.key", f"--listen=*:{PORT}"]


ASK_IF_READY = f"import urllib.request as web; web.urlopen('http://127.0.0.1:{GATEWAY_PORT}/ready')"


def project(services: list[Service], image: str, user: str, with_asker: bool, with_gateway: bool) -> dict[str, Any]:
    def container(*volumes: str) -> dict[str, Any]:
        locked = {"read_only": True, "tmpfs": ["/tmp"], "cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
        return {"image": image, "user": user, **locked, "volumes": ["./shared:/swarm:ro", *volumes]}

    entries = {}
    for service in services:
        state = [f"{service.host}-state:/state"] if service.has_state else []
        own = container(f"./sites/{service.host}:/site:ro", *state)
        ports = {"ports": published} if (published := _ports(service)) else {}
        entries[service.host] = own | {"command": service.arguments, "restart": "unless-stopped", **ports}

    # Neither depends on the agents: Compose would wait for all of them, and start again one that was stopped.
    if with_asker:
        entries["ask"] = container("./asker:/asker:ro") | {
            "profiles": ["ask"],
            "environment": {"PEERFUSE_KEY_FILE": "/asker/asker.key"},
            "command": ["status", "/swarm/swarm.toml", "--wait=120"],
            "healthcheck": {"disable": True},
        }
    if with_gateway:
        entries["gateway"] = container("./gateway:/gateway:ro") | {
            "command": SERVE,
            "restart": "unless-stopped",
            "ports": [f"127.0.0.1:${{PEERFUSE_PORT:-{GATEWAY_PORT}}}:{GATEWAY_PORT}"],
            "healthcheck": {"test": ["CMD", "python", "-c", ASK_IF_READY], "interval": "5s", "start_period": "120s"},
        }
    return {"services": entries, "volumes": {f"{service.host}-state": {} for service in services if service.has_state}}


def write_project(out: Path, name: str, content: dict[str, Any]) -> str:
    """Returns the command that runs it here. Without a name, two folders that are called alike would be one project."""
    (out / COMPOSE_FILE).write_text(yaml.safe_dump({"name": name, **content}, sort_keys=False))
    if not _has_compose_1():
        return "docker compose"
    note = "# This machine's Compose 1 refuses the `name` in docker-compose.yml, so .env has it read this copy.\n"
    (out / FOR_COMPOSE_1).write_text(note + yaml.safe_dump(content, sort_keys=False))
    (out / ".env").write_text(f"COMPOSE_PROJECT_NAME={name}\nCOMPOSE_FILE={FOR_COMPOSE_1}\n")
    return "docker-compose"


def _has_compose_1() -> bool:
    """It is the one in Debian 12 and Ubuntu 24.04."""
    program = shutil.which("docker-compose")
    return bool(program and subprocess.run([program, "version", "--short"], capture_output=True).stdout[:2] == b"1.")


def _ports(service: Service) -> list[str]:
    ports = [f"{service.published}:{PORT}"] if service.published else []
    if service.metrics:
        host, port = split_address(service.metrics)
        ip = "0.0.0.0" if host == "*" else host if is_number(host) else "127.0.0.1"  # Docker takes no name
        ports.append(f"{f'[{ip}]' if ':' in ip else ip}:{port}:{METRICS_PORT}")
    return ports
