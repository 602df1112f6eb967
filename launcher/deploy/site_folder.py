"""A site's folder in a deployment: copies of its files, its key, and a site file that names them."""

import re
import shutil
from pathlib import Path
from typing import Any

import tomli_w

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import SETTINGS_VERSION, AgentSettings, SiteSettings
from peerfuse.agents.config.setup import names_a_file
from peerfuse.errors import InputError, warn
from peerfuse.experts.loading import IMPORT_PATH, extra_files
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.launcher.deploy.containers import PORT

COPIED = ("model", "model_token_file", "train_data", "holdout_data")


def site_sources(name: str, agent: AgentSettings, folder: Path, deployed: bool) -> dict[str, Path]:
    """The site's files, by the key that names each."""
    agent.site(name, deployed)
    if deployed and not agent.secret_key:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    sources = {key: folder / value for key in COPIED if (value := getattr(agent, key)) and names_a_file(key, value)}
    if IMPORT_PATH.fullmatch(str(agent.model)):
        top = re.split(r"[.:]", str(agent.model))[0]
        if places := [place for place in (folder / f"{top}.py", folder / top) if place.exists()]:
            sources["module"] = places[0]  # or else it is installed in the image
    for key, source in sources.items():
        if not source.exists():
            raise InputError(f"site {name}: there is no file {source}; check `{key}`")
    for extra in extra_files(sources["model"]) if "model" in sources else ():
        if not extra.is_file() or not extra.resolve().is_relative_to(sources["model"].resolve().parent):
            raise InputError(f"site {name}: its model keeps weights in {extra}, which is not in the model's folder")
    if agent.privacy_budget:
        warn(f"site {name} starts a new ledger in its volume /state; copy its old one there, if it has spent anything")
    return sources


def write_site(place: Path, agent: AgentSettings, sources: dict[str, Path], keys: KeyPair, deployed: bool) -> None:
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

    if not deployed and agent.privacy_budget is None:  # as in the local swarm; written out, so that it can be narrowed
        settings.setdefault("allow", list(PERMISSIONS))
    settings |= {"version": SETTINGS_VERSION, "secret_key": "secret.key", "listen": f"*:{PORT}", "state_dir": "/state"}
    if deployed and not agent.address:
        del settings["listen"]
    (place / "site.toml").write_text(tomli_w.dumps(settings))
    for secret in ("site.toml" if agent.proxy else None, settings.get("model_token_file")):
        if secret:
            (place / secret).chmod(0o600)


def _copy(source: Path, copy: Path) -> None:
    if copy.exists():
        raise InputError(f"{source} would overwrite {copy}; give it another name")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, copy)
    else:
        shutil.copyfile(source, copy)
