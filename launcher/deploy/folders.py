"""A swarm laid out for containers: one folder that all share, one for each site, and one for each asker."""

import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

import tomli_w
import yaml

from peerfuse._files import write_whole
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import SETTINGS_VERSION, AgentSettings, SwarmFile, read_settings, split_address
from peerfuse.agents.config.setup import own_settings
from peerfuse.errors import InputError
from peerfuse.launcher.deploy import compose
from peerfuse.launcher.deploy.containers import PORT, USER, Service
from peerfuse.launcher.deploy.kubernetes import Manifests, name_prefix
from peerfuse.launcher.deploy.site_folder import site_sources, write_site

RESERVED_HOSTS = ("ask", "gateway", "localhost")
ASKING = [
    "docker compose run --rm -T ask  # waits for a quorum",
    "docker compose run --rm -T ask predict /swarm/swarm.toml - < rows.csv",
]


@dataclass(frozen=True)
class Parts:
    """Which containers a deployment has. By default, an agent for each site whose settings are in the swarm file."""

    name: str | None = None  # only this agent
    site: Path | None = None  # its site file
    gateway: bool = False
    gateway_key: Path | None = None


def write_deployment(path: Path, out: Path, image: str, kubernetes: bool, parts: Parts | None = None) -> list[str]:
    """Returns the commands that run it. A local swarm gets keys and addresses; a deployed one keeps its own."""
    swarm, parts = read_settings(SwarmFile, path), parts or Parts()
    if not re.fullmatch(r"[\w][\w./:@-]*", image):
        raise InputError(f"{image!r} is not an image name")
    if out.is_file() or any(entry.is_file() for entry in out.rglob("*")):
        raise InputError(f"{out} already has files, maybe keys that are in use; choose another folder with -o")
    ours, folder = _our_agents(swarm, path, parts), (parts.site or path).parent
    sources = {name: site_sources(name, agent, folder, swarm.deployed) for name, agent in ours.items()}
    gateway = _gateway_keys(swarm, parts)
    hosts = _host_names(list(swarm.agents))
    prefix = name_prefix(swarm.name, swarm.name if "name" in swarm.model_fields_set else str(path.resolve()))

    shared = swarm.model_dump(exclude_unset=True, exclude_none=True, exclude={"agents"})
    entries: dict[str, dict[str, Any]]
    if swarm.deployed:
        keys = {name: KeyPair.read(folder / str(agent.secret_key)) for name, agent in ours.items()}
        public = {"address", "public_key"}
        entries = {name: agent.model_dump(include=public, exclude_none=True) for name, agent in swarm.agents.items()}
    else:
        keys, asker = {name: KeyPair.generate() for name in ours}, KeyPair.generate()
        dialled = {name: f"{prefix}-{host}" if kubernetes else host for name, host in hosts.items()}
        entries = {name: {"address": f"{dialled[name]}:{PORT}", "public_key": keys[name].public} for name in ours}
        askers = {"asker": asker, "gateway": gateway}
        shared["askers"] = {name: {"public_key": pair.public} for name, pair in askers.items() if pair}
    shared |= {"version": SETTINGS_VERSION, "agents": entries}
    SwarmFile.model_validate(shared).roster(path.parent)

    (out / "shared").mkdir(parents=True, exist_ok=True)
    if swarm.calibration:
        shutil.copyfile(path.parent / swarm.calibration, out / "shared/calibration.json")
        shared["calibration"] = "calibration.json"
    (out / "shared/swarm.toml").write_text(tomli_w.dumps(shared))
    if not swarm.deployed:
        asker.write(out / "asker/asker.key")
    if gateway:
        gateway.write(out / "gateway/secret.key")
        write_whole(out / "gateway/token", f"{secrets.token_hex(32)}\n".encode(), 0o600)
    services = []
    for name, agent in ours.items():
        place = out / "sites" / hosts[name]
        write_site(place, agent, sources[name], keys[name], swarm.deployed)
        published = split_address(agent.address)[1] if swarm.deployed and agent.address else None
        services.append(Service(name, hosts[name], place, entries[name].get("address"), published))
    user = _hand_over(out)

    token = [f"# The gateway's bearer token is in {quote(str(out / 'gateway/token'))}."] if gateway else []
    if kubernetes:
        return _write_manifests(out, Manifests(prefix, image), services, with_gateway=bool(gateway)) + token
    project = compose.project(services, image, user, with_asker=not swarm.deployed, with_gateway=bool(gateway))
    (out / "docker-compose.yml").write_text(yaml.safe_dump(project, sort_keys=False))
    return [f"cd {quote(str(out))}", "docker compose up -d", *([] if swarm.deployed else ASKING), *token]


def _our_agents(swarm: SwarmFile, path: Path, parts: Parts) -> dict[str, AgentSettings]:
    if parts.site and not parts.name:
        raise InputError("--site needs --name, to say which agent it is for")
    if parts.name:
        own = own_settings(swarm, path, parts.name, parts.site)
        return {parts.name: swarm.agents[parts.name].model_copy(update=dict(own))}
    ours = {name: own for name, own in swarm.agents.items() if own.model or own.train_data or not swarm.deployed}
    if not ours and not parts.gateway:
        raise InputError(f"{path} gives no agent a `model`; say which to deploy, with --name and --site")
    return ours


def _gateway_keys(swarm: SwarmFile, parts: Parts) -> KeyPair | None:
    if parts.gateway_key and not (parts.gateway and swarm.deployed):
        raise InputError("--key is for the --gateway of a swarm that already has keys; leave it out")
    if not parts.gateway:
        return None
    if not swarm.deployed:
        return KeyPair.generate()
    keys = KeyPair.read(parts.gateway_key) if parts.gateway_key else None
    if not keys or not any(keys.public in asker.keys for asker in swarm.roster(Path()).askers.values()):
        raise InputError("the gateway needs the --key of a listed asker; `peerfuse join --asker` makes one")
    return keys


def _write_manifests(out: Path, manifests: Manifests, services: list[Service], with_gateway: bool) -> list[str]:
    manifests.add_swarm_file(out / "shared")
    for service in services:
        manifests.add_agent(service)
    if with_gateway:
        manifests.add_gateway(out / "gateway")
    write_whole(out / "kubernetes.yaml", yaml.safe_dump_all(manifests.documents, sort_keys=False).encode(), 0o600)

    # Without --server-side, kubectl copies each object into an annotation, which holds only 256 KiB.
    lines = [f"kubectl apply --server-side -f {quote(str(out / 'kubernetes.yaml'))}"]
    for volume, source in manifests.to_copy.items():
        lines.append(f"# Too large for a Secret: copy the files of {quote(str(source))} to the volume {volume}.")
    return lines


def _host_names(names: list[str]) -> dict[str, str]:
    """Names that DNS, Compose and Kubernetes all accept, with room for a prefix."""
    hosts: dict[str, str] = {}
    for index, name in enumerate(names):
        host = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
        while not host[:1].isalpha() or host in (*RESERVED_HOSTS, *hosts.values()):
            host = f"agent-{index}-{host}"[:40].strip("-")
        hosts[name] = host
    return hosts


def _hand_over(out: Path) -> str:
    """Keys have mode 0600, so containers must run as their owner, and that must not be root."""
    if os.getuid() != 0:
        return f"{os.getuid()}:{os.getgid()}"
    for entry in out.rglob("*"):
        os.chown(entry, USER, USER)
    return f"{USER}:{USER}"
