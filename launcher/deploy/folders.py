"""A swarm laid out for containers: one folder that all share, one for each site, and one for an asker."""

import os
import re
import shutil
from pathlib import Path
from shlex import quote
from typing import Any

import tomli_w
import yaml

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import (
    SETTINGS_VERSION,
    AgentSettings,
    SiteSettings,
    SwarmFile,
    read_settings,
    split_address,
)
from peerfuse.errors import InputError
from peerfuse.experts.loading import IMPORT_PATH, extra_files
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.launcher.deploy import manifests
from peerfuse.launcher.deploy.manifests import PORT, USER, Service


def write_deployment(path: Path, out: Path, image: str, kubernetes: bool) -> list[str]:
    """Returns the commands that run it. A local swarm gets keys and addresses; a deployed one keeps its own."""
    swarm, folder = read_settings(SwarmFile, path), path.parent
    if not re.fullmatch(r"[\w][\w./:@-]*", image):
        raise InputError(f"{image!r} is not an image name")
    if out.is_file() or any(entry.is_file() for entry in out.rglob("*")):
        raise InputError(f"{out} already has files, maybe keys that are in use; choose another folder with -o")
    hosts = _host_names(list(swarm.agents))
    ours = {
        name: agent for name, agent in swarm.agents.items() if agent.model or agent.train_data or not swarm.deployed
    }
    if not ours:
        raise InputError(f"{path} gives no agent a `model`; add the site's own settings for those to deploy")
    sources = {name: _sources(name, agent, folder, swarm.deployed) for name, agent in ours.items()}
    shared = swarm.model_dump(exclude_unset=True, exclude_none=True, exclude={"agents"}, mode="json")
    if swarm.deployed:
        keys = {name: KeyPair.read(folder / str(agent.secret_key)) for name, agent in ours.items()}
        entries = {
            n: a.model_dump(include={"address", "public_key"}, exclude_none=True) for n, a in swarm.agents.items()
        }
    else:
        keys = {name: KeyPair.generate() for name in ours}
        entries = {name: {"address": f"{hosts[name]}:{PORT}", "public_key": keys[name].public} for name in ours}
        shared["askers"] = {"asker": {"public_key": (asker := KeyPair.generate()).public}}
    shared |= {"version": SETTINGS_VERSION, "agents": entries}
    SwarmFile.model_validate(shared).roster(folder)

    (out / "shared").mkdir(parents=True, exist_ok=True)
    if swarm.calibration:
        shared["calibration"] = Path(shutil.copy(folder / swarm.calibration, out / "shared/calibration.json")).name
    (out / "shared/swarm.toml").write_text(tomli_w.dumps(shared))
    if not swarm.deployed:
        asker.write(out / "asker/asker.key")
    services = []
    for name, agent in ours.items():
        _write_site(out / "sites" / hosts[name], agent, sources[name], keys[name], swarm.deployed)
        published = split_address(agent.address)[1] if swarm.deployed and agent.address else None
        services.append(Service(name, hosts[name], out / "sites" / hosts[name], published))
    user = _hand_over(out)

    if kubernetes:
        documents, to_copy = manifests.kubernetes(services, out / "shared", image)
        with open(os.open(out / "kubernetes.yaml", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            yaml.safe_dump_all(documents, file, sort_keys=False)
        notes = [
            f"# Too large for a Secret: copy the files of {quote(str(s.folder))} to the volume {s.host}-files."
            for s in to_copy
        ]
        return [f"kubectl apply -f {quote(str(out / 'kubernetes.yaml'))}", *notes]
    project = manifests.compose(services, image, user, with_asker=not swarm.deployed)
    (out / "docker-compose.yml").write_text(yaml.safe_dump(project, sort_keys=False))
    asking = [] if swarm.deployed else ["docker compose run --rm -T ask predict /swarm/swarm.toml - < rows.csv"]
    return [f"cd {quote(str(out))}", "docker compose up -d", *asking]


def _host_names(names: list[str]) -> dict[str, str]:
    """Names that DNS, Compose and Kubernetes all accept."""
    hosts: dict[str, str] = {}
    for index, name in enumerate(names):
        host = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
        while not host[:1].isalpha() or host in ("ask", "localhost", *hosts.values()):
            host = f"agent-{index}-{host}".strip("-")
        hosts[name] = host
    return hosts


def _sources(name: str, agent: AgentSettings, folder: Path, deployed: bool) -> dict[str, Path]:
    """The site's files, by the key that names each."""
    agent.site(name, deployed)
    if deployed and not agent.secret_key:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    sources = {key: folder / value for key in ("model", "train_data", "holdout_data") if (value := getattr(agent, key))}
    if IMPORT_PATH.fullmatch(str(agent.model)):
        top = re.split(r"[.:]", str(agent.model))[0]
        del sources["model"]  # it may be installed in the image instead
        if places := [place for place in (folder / f"{top}.py", folder / top) if place.exists()]:
            sources["module"] = places[0]
    for key, source in sources.items():
        if not source.exists():
            raise InputError(f"site {name}: there is no file {source}; check `{key}`")
    for extra in extra_files(sources["model"]) if "model" in sources else ():
        if not extra.is_file() or not extra.resolve().is_relative_to(sources["model"].resolve().parent):
            raise InputError(f"site {name}: its model keeps weights in {extra}, which is not in the model's folder")
    return sources


def _write_site(place: Path, agent: AgentSettings, sources: dict[str, Path], keys: KeyPair, deployed: bool) -> None:
    keys.write(place / "secret.key")
    settings: dict[str, Any] = agent.model_dump(include=set(SiteSettings.model_fields), exclude_none=True)
    for key, source in sources.items():
        suffix = "" if source.is_dir() else source.suffix.lower()
        copy = place / (source.name if key == "module" else key.removesuffix("_data") + suffix)
        _copy(source, copy)
        if key != "module":
            settings[key] = copy.name
    for extra in extra_files(sources["model"]) if "model" in sources else ():
        _copy(extra, place / extra.relative_to(sources["model"].parent))  # the graph knows it by that name
    if not deployed:  # as in the local swarm that it was; written out, so that the site can narrow it
        settings.setdefault("allow", list(PERMISSIONS))
    settings |= {"version": SETTINGS_VERSION, "secret_key": "secret.key", "listen": f"*:{PORT}", "state_dir": "/state"}
    if deployed and not agent.address:
        del settings["listen"]
    (place / "site.toml").write_text(tomli_w.dumps(settings))


def _copy(source: Path, copy: Path) -> None:
    if copy.exists():
        raise InputError(f"{source} would overwrite {copy}; give it another name")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, copy)
    else:
        shutil.copyfile(source, copy)


def _hand_over(out: Path) -> str:
    """Keys have mode 0600, so containers must run as their owner, and that must not be root."""
    if os.getuid() != 0:
        return f"{os.getuid()}:{os.getgid()}"
    for entry in out.rglob("*"):
        os.chown(entry, USER, USER)
    return f"{USER}:{USER}"
