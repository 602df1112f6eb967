"""All that one agent needs to start, put together from its files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from peerfuse.agents.config import policy
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.known_askers import limited_keys
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import (
    OWN_POLICY_VERSION,
    AskerLimits,
    SiteFile,
    SiteSettings,
    SwarmFile,
    read_settings,
    split_address,
)
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite, load_site
from peerfuse.tables.sources import URL

PATH_KEYS = frozenset(
    {"model", "model_token_file", "train_data", "holdout_data", "opt_outs", "secret_key", "state_dir"}
)


@dataclass(frozen=True)
class Setup:
    site: LoadedSite
    roster: Roster
    keys: KeyPair
    listen: str | None
    metrics: str | None = None  # the address of /metrics and /ready
    askers: dict[str, AskerLimits] = field(default_factory=dict)
    proxy: str | None = field(default=None, repr=False)
    limited: dict[str, str] | None = None  # by key, its name in `askers`; None goes by the swarm file's names
    warnings: tuple[str, ...] = ()  # about its files, for its own log
    records: Literal["never", "if it can", "always"] = "never"  # what leaves it, in its `state_dir`
    local: bool = False  # the one asker's key was made on the spot, and will be another next time


@dataclass(frozen=True)
class RelaySetup:
    roster: Roster
    keys: KeyPair
    listen: str


def own_settings(
    swarm: SwarmFile, swarm_path: Path, name: str, site_path: Path | None, warnings: list[str] | None = None
) -> SiteFile:
    """An older site file, or none, leaves the rest to the swarm file. Paths are relative to the site file, if any."""
    warnings = [] if warnings is None else warnings
    if name not in swarm.agents:
        raise InputError(f"{swarm_path} has no agent {name!r}; its agents are {', '.join(swarm.agents)}")
    if not swarm.deployed:
        raise InputError(f"{swarm_path} has no public keys; run it with `peerfuse up`, or use `peerfuse join`")
    values = swarm.agents[name].model_dump(include=set(SiteSettings.model_fields), exclude_none=True)
    if values.pop("plugins", None):
        warnings.append(f"`plugins` under [agents.{name}] in {swarm_path} is ignored: only a site file can list them")
    if values.pop("encoder", None):
        warnings.append(f"`encoder` under [agents.{name}] in {swarm_path} is ignored: only a site file can name one")
    if site_path is None:
        warnings.append(f"its settings are in {swarm_path}, which others may edit; move them to a file for --site")
        return SiteFile(**values)

    own = read_settings(SiteFile, site_path)
    if own.version >= OWN_POLICY_VERSION:
        warnings += [
            f"`{key}` under [agents.{name}] in {swarm_path} is ignored: only {site_path} counts" for key in values
        ]
        return own
    stated = own.model_dump(exclude_none=True)
    for key in sorted(values.keys() - stated.keys()):
        warnings.append(
            f"`{key}` comes from {swarm_path}, which others may edit; "
            f"state it in {site_path}, and set version = {OWN_POLICY_VERSION} there"
        )
        if names_a_file(key, values[key]):
            values[key] = str((swarm_path.parent / values[key]).absolute())
    return SiteFile(**values | stated)


def deployed_setup(swarm_path: Path, name: str, site_path: Path | None) -> Setup:
    swarm = read_settings(SwarmFile, swarm_path)
    warnings: list[str] = []
    settings = own_settings(swarm, swarm_path, name, site_path, warnings)
    warnings += policy.not_yet_agreed(swarm, settings)
    roster, folder = (
        policy.own_roster(swarm.roster(swarm_path.parent), settings, name),
        (site_path or swarm_path).parent,
    )
    if settings.secret_key is None:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    keys = KeyPair.read(folder / settings.secret_key)
    if keys.public not in roster.agents[name].keys:
        raise InputError(f"site {name}: its secret_key belongs to {keys.public}, not to the public_key in {swarm_path}")
    address = roster.agents[name].address
    listen = settings.listen or (address and default_listen(address))
    site = replace(load_site(name, settings.site(name, deployed=True), roster.target_setting, folder), deployed=True)

    askers = settings.askers or {}
    if sharer := next((asker for asker, own in askers.items() if own.privacy_budget and not site.budget), None):
        raise InputError(f"site {name} gives {sharer} a share of a budget that it lacks; set its own `privacy_budget`")
    if site.same_voters and not roster.masked:
        warnings.append("`same_voters` holds only under masks; set masked = true")
    setup = Setup(site, roster, keys, listen, settings.metrics, askers, settings.proxy)
    if settings.version >= OWN_POLICY_VERSION:
        limited = limited_keys(roster, askers, site.state_dir / f"askers-{name}.json", warnings)
        return replace(setup, limited=limited, warnings=tuple(warnings), records="always")
    if unlisted := sorted(askers.keys() - roster.askers.keys()):
        warnings.append(f"it has limits for the asker {unlisted[0]!r}, which {swarm_path} doesn't list")
    return replace(setup, warnings=tuple(warnings), records="if it can")


def relay_setup(swarm_path: Path, name: str, key_path: Path, listen: str | None) -> RelaySetup:
    swarm = read_settings(SwarmFile, swarm_path)
    if name not in swarm.relays:
        raise InputError(f"{swarm_path} has no relay {name!r}; `peerfuse join --relay` adds one")
    roster, keys = swarm.roster(swarm_path.parent), KeyPair.read(key_path)
    if keys.public not in roster.relays[name].keys:
        raise InputError(f"{key_path} belongs to {keys.public}, not to the public_key of {name} in {swarm_path}")
    if listen:
        try:
            split_address(listen)
        except ValueError as error:
            raise InputError(f"--listen: {error}") from None
    return RelaySetup(roster, keys, listen or default_listen(swarm.relays[name].address))


def names_a_file(key: str, value: object) -> bool:
    """Whether a site's setting is a path. A model with a colon is a URL or an import path, and data may be a query."""
    return key in PATH_KEYS and isinstance(value, str) and not (":" in value if key == "model" else URL.match(value))


def default_listen(address: str) -> str:
    """Every interface, since the advertised name may be a router's; but loopback stays loopback."""
    host, port = split_address(address)
    if host == "localhost" or host == "::1" or host.startswith("127."):
        return address
    return f"*:{port}"
