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
from peerfuse.agents.config.settings import SETTINGS_VERSION, SiteFile, SwarmFile, read_settings, split_address
from peerfuse.agents.config.setup import own_settings, relay_setup
from peerfuse.errors import InputError
from peerfuse.launcher.deploy import compose
from peerfuse.launcher.deploy.compose import PORT, USER, Service
from peerfuse.launcher.deploy.kubernetes import Manifests, name_prefix
from peerfuse.launcher.deploy.site_folder import extras_of, site_sources, write_site

RESERVED_HOSTS = ("ask", "gateway", "localhost")
ASKING = ["run --rm -T ask  # waits for a quorum", "run --rm -T ask predict /swarm/swarm.toml - < rows.csv"]


@dataclass(frozen=True)
class Parts:
    """Which containers a deployment has. By default, an agent for each site whose settings are in the swarm file."""

    name: str | None = None  # only this agent or relay
    site: Path | None = None  # that agent's site file
    gateway: bool = False
    key: Path | None = None  # the gateway's if there is one, or else the relay's
    allow_faults: bool = False


def write_deployment(path: Path, out: Path, image: str, kubernetes: bool, parts: Parts | None = None) -> list[str]:
    """Returns the commands that run it. A local swarm gets keys and addresses; a deployed one keeps its own."""
    swarm, parts = read_settings(SwarmFile, path), parts or Parts()
    if not re.fullmatch(r"[\w][\w./:@-]*", image):
        raise InputError(f"{image!r} is not an image name")
    if out.is_file() or any(entry.is_file() for entry in out.rglob("*")):
        raise InputError(f"{out} already has files, maybe keys that are in use; choose another folder with -o")
    relays = _our_relays(swarm, path, parts)
    ours, folder = {} if relays else _our_agents(swarm, path, parts), (parts.site or path).parent
    sources = {name: site_sources(name, agent, folder, swarm.deployed) for name, agent in ours.items()}
    gateway = _gateway_keys(swarm, parts, has_relay=bool(relays))
    hosts = _host_names([*swarm.agents, *relays])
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
    _write_shared(out / "shared", shared | {"version": SETTINGS_VERSION, "agents": entries}, path.parent)

    if not swarm.deployed:
        asker.write(out / "asker/asker.key")
    if gateway:
        gateway.write(out / "gateway/secret.key")
        write_whole(out / "gateway/token", f"{secrets.token_hex(32)}\n".encode(), 0o600)
    services = []
    for name, agent in ours.items():
        place, arguments = out / "sites" / hosts[name], compose.agent_arguments(name, parts.allow_faults)
        write_site(place, name, agent, swarm, sources[name], keys[name])
        listed = swarm.agents[name].address
        published = split_address(listed)[1] if swarm.deployed and listed else None
        services.append(Service(hosts[name], place, arguments, entries[name].get("address"), published, agent.metrics))
    for name, relay_keys in relays.items():
        place, address = out / "sites" / hosts[name], swarm.relays[name].address
        relay_keys.write(place / "secret.key")
        arguments, published = compose.relay_arguments(name), split_address(address)[1]
        services.append(Service(hosts[name], place, arguments, address, published, has_state=False))
    user = _hand_over(out)

    extras = {extra for name, agent in ours.items() for extra in extras_of(name, agent, sources[name], swarm.deployed)}
    notes = [f"# The gateway's bearer token is in {quote(str(out / 'gateway/token'))}."] if gateway else []
    notes.append(_how_to_build(image, extras | {"serve"} if gateway else extras))
    if kubernetes:
        return _write_manifests(out, Manifests(prefix, image), services, with_gateway=bool(gateway)) + notes
    project = compose.project(services, image, user, with_asker=not swarm.deployed, with_gateway=bool(gateway))
    program = compose.write_project(out, f"{prefix}-{hosts[parts.name]}" if parts.name else prefix, project)
    steps = ["up -d", *([] if swarm.deployed else ASKING)]
    return [f"cd {quote(str(out))}", *(f"{program} {step}" for step in steps), *notes]


def _write_shared(place: Path, settings: dict[str, Any], folder: Path) -> None:
    """`folder` is that of the swarm file that the settings came from."""
    calibration = SwarmFile.model_validate(settings).roster(folder).calibration
    place.mkdir(parents=True, exist_ok=True)
    if calibration:
        shutil.copyfile(calibration, place / "calibration.json")
        settings = settings | {"calibration": "calibration.json"}
    (place / "swarm.toml").write_text(tomli_w.dumps(settings))


def _how_to_build(image: str, extras: set[str]) -> str:
    listed = f"[{','.join(sorted(extras))}]" if extras else ""
    command = f"docker build -t {image} --build-arg EXTRAS={quote(listed)} ."
    return f"# To build the image with only the extras that this needs, in peerfuse's checkout: {command}"


def _our_relays(swarm: SwarmFile, path: Path, parts: Parts) -> dict[str, KeyPair]:
    """The one that `--name` names, if any."""
    if parts.name is None or parts.name not in swarm.relays or parts.name in swarm.agents:
        return {}
    if parts.site:
        raise InputError(f"{parts.name} is a relay, which has no site file; leave --site out")
    key = parts.key if parts.key and not parts.gateway else Path(f"{parts.name}.key")
    return {parts.name: relay_setup(path, parts.name, key, None).keys}


def _our_agents(swarm: SwarmFile, path: Path, parts: Parts) -> dict[str, SiteFile]:
    if parts.site and not parts.name:
        raise InputError("--site needs --name, to say which agent it is for")
    if parts.name:
        return {parts.name: own_settings(swarm, path, parts.name, parts.site)}
    ours = {name: own for name, own in swarm.agents.items() if own.model or own.train_data or not swarm.deployed}
    if not ours and not parts.gateway:
        raise InputError(f"{path} gives no agent a `model`; say which to deploy, with --name and --site")
    return {name: SiteFile(**own.model_dump(exclude={"address", "public_key"})) for name, own in ours.items()}


def _gateway_keys(swarm: SwarmFile, parts: Parts, has_relay: bool) -> KeyPair | None:
    if parts.key and not (swarm.deployed and (parts.gateway or has_relay)):
        raise InputError("--key is for a relay, or the --gateway of a swarm that already has keys; leave it out")
    if not parts.gateway:
        return None
    if not swarm.deployed:
        return KeyPair.generate()
    keys = KeyPair.read(parts.key) if parts.key else None
    if not keys or not any(keys.public in asker.keys for asker in swarm.roster(Path()).askers.values()):
        raise InputError("the gateway needs the --key of a listed asker; `peerfuse join --asker` makes one")
    return keys


def _write_manifests(out: Path, manifests: Manifests, services: list[Service], with_gateway: bool) -> list[str]:
    manifests.add_swarm_file(out / "shared")
    for service in services:
        manifests.add_service(service)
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
