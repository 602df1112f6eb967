"""A site's folder in a deployment: copies of its files, its key, and a site file that names them."""

import re
import shutil
from pathlib import Path
from typing import Any

import tomli_w

from peerfuse.agents.config import policy
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import SiteFile, SwarmFile
from peerfuse.agents.config.setup import PATH_KEYS, names_a_file
from peerfuse.errors import InputError, warn
from peerfuse.experts.encoders.files import GRAPHS
from peerfuse.experts.opening.loading import IMPORT_PATH, extra_files
from peerfuse.experts.permissions import PERMISSIONS
from peerfuse.launcher.deploy.compose import METRICS_PORT, PORT

COPIED = sorted(PATH_KEYS - {"secret_key", "state_dir"})
EXTRA_OF_MODEL = {".onnx": "onnx", ".pt": "torch", ".pth": "torch", ".pt2": "torch"}


def site_sources(name: str, agent: SiteFile, folder: Path, deployed: bool) -> dict[str, Path]:
    """The site's files, by the key that names each."""
    agent.site(name, deployed)
    if deployed and not agent.secret_key:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    sources = {key: folder / value for key in COPIED if (value := getattr(agent, key)) and names_a_file(key, value)}
    if IMPORT_PATH.fullmatch(str(agent.model)):
        top = re.split(r"[.:]", str(agent.model))[0]
        if places := [place for place in (folder / f"{top}.py", folder / top) if place.exists()]:
            sources["module"] = places[0]  # or else it is installed in the image
    if agent.encoder:
        sources["encoder"] = folder / agent.encoder
        if not sources["encoder"].is_dir():
            raise InputError(
                f"site {name}: a container fetches nothing, so `encoder` must be a folder; "
                "for one on the hub, run `hf download NAME --local-dir FOLDER`"
            )
    for key, source in sources.items():
        if not source.exists():
            raise InputError(f"site {name}: there is no file {source}; check `{key}`")
    for extra in extra_files(sources["model"]) if "model" in sources else ():
        if not extra.is_file() or not extra.resolve().is_relative_to(sources["model"].resolve().parent):
            raise InputError(f"site {name}: its model keeps weights in {extra}, which is not in the model's folder")
    if any(url.startswith("sqlite") for url in _databases(agent)):
        raise InputError(f"site {name}: a container can't reach an SQLite file; save the query's rows as Parquet")
    if agent.privacy_budget:
        warn(f"site {name} starts a new ledger in its volume /state; copy its old one there, if it has spent anything")
    return sources


def extras_of(name: str, agent: SiteFile, sources: dict[str, Path], deployed: bool) -> set[str]:
    """Those of peerfuse's extras that the site's settings show a need for."""
    site = agent.site(name, deployed)
    allows_all = site.allow is None and not site.privacy_budget
    has_graph = "encoder" in sources and any((sources["encoder"] / graph).is_file() for graph in GRAPHS)
    is_pipeline = "model" in sources and (sources["model"] / "config.json").is_file()
    needs = {
        "encoders": "encoder" in sources,
        "transformers": is_pipeline or ("encoder" in sources and not (has_graph and agent.device in (None, "cpu"))),
        "onnx": allows_all or not {"ensemble", "share_rows"}.isdisjoint(site.allow or ()),
        "privacy": bool(site.privacy_budget),
        "sql": bool(_databases(agent)),
    }
    of_model = EXTRA_OF_MODEL.get(Path(str(site.model)).suffix.lower())
    return {extra for extra, is_needed in needs.items() if is_needed} | ({of_model} if of_model else set())


def write_site(
    place: Path, name: str, agent: SiteFile, swarm: SwarmFile, sources: dict[str, Path], keys: KeyPair
) -> None:
    """Its site file states its policy in full, so that the shared folder has no say in it."""
    keys.write(place / "secret.key")
    settings: dict[str, Any] = agent.model_dump(exclude_none=True)
    for key, source in sources.items():
        suffix = "" if source.is_dir() else source.suffix.lower()
        copy = place / (source.name if key == "module" else key.removesuffix("_data") + suffix)
        _copy(source, copy)
        if key != "module":
            settings[key] = copy.name
    for extra in extra_files(sources["model"]) if "model" in sources else ():
        _copy(extra, place / extra.relative_to(sources["model"].parent))  # the graph knows it by that name

    if (
        not swarm.deployed and agent.privacy_budget is None
    ):  # as in the local swarm; written out, so that it can be narrowed
        settings.setdefault("allow", list(PERMISSIONS))
    settings |= policy.stated_in_full(SiteFile(**settings), swarm)
    settings |= {"secret_key": "secret.key", "listen": f"*:{PORT}", "state_dir": "/state"}
    if swarm.deployed and not swarm.agents[name].address:
        del settings["listen"]
    if agent.metrics:  # a container's loopback is out of everyone's reach
        settings["metrics"] = f"*:{METRICS_PORT}"
    (place / "site.toml").write_text(tomli_w.dumps(settings))
    for secret in ("site.toml" if agent.proxy or _databases(agent) else None, settings.get("model_token_file")):
        if secret:
            (place / secret).chmod(0o600)


def _databases(agent: SiteFile) -> list[str]:
    """Their URLs, which may hold passwords."""
    return [data["url"] for data in (agent.train_data, agent.holdout_data) if isinstance(data, dict)]


def _copy(source: Path, copy: Path) -> None:
    if copy.exists():
        raise InputError(f"{source} would overwrite {copy}; give it another name")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, copy)
    else:
        shutil.copyfile(source, copy)
