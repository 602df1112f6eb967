"""All that one agent needs to start, put together from its files."""

from dataclasses import dataclass, field
from pathlib import Path

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import AskerLimits, SiteFile, SiteSettings, SwarmFile, read_settings, split_address
from peerfuse.errors import InputError, warn
from peerfuse.experts.site import LoadedSite, load_site

PATH_KEYS = frozenset({"model", "model_token_file", "train_data", "holdout_data", "secret_key", "state_dir"})


@dataclass(frozen=True)
class Setup:
    site: LoadedSite
    roster: Roster
    keys: KeyPair
    listen: str | None
    metrics: str | None = None  # the address of /metrics and /ready
    askers: dict[str, AskerLimits] = field(default_factory=dict)
    proxy: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class RelaySetup:
    roster: Roster
    keys: KeyPair
    listen: str


def own_settings(swarm: SwarmFile, swarm_path: Path, name: str, site_path: Path | None) -> SiteSettings:
    """A site file's settings win over the swarm file's. Paths come out relative to the site file, if there is one."""
    if name not in swarm.agents:
        raise InputError(f"{swarm_path} has no agent {name!r}; its agents are {', '.join(swarm.agents)}")
    if not swarm.deployed:
        raise InputError(f"{swarm_path} has no public keys; run it with `peerfuse up`, or use `peerfuse join`")
    values = swarm.agents[name].model_dump(include=set(SiteSettings.model_fields), exclude_none=True)
    if site_path:
        for key, value in values.items():
            if names_a_file(key, value):
                values[key] = str((swarm_path.parent / value).absolute())
        values |= read_settings(SiteFile, site_path).model_dump(exclude_none=True, exclude={"version"})
    return SiteSettings(**values)


def deployed_setup(swarm_path: Path, name: str, site_path: Path | None) -> Setup:
    swarm = read_settings(SwarmFile, swarm_path)
    settings = own_settings(swarm, swarm_path, name, site_path)
    roster, folder = swarm.roster(swarm_path.parent), (site_path or swarm_path).parent
    if settings.secret_key is None:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    keys = KeyPair.read(folder / settings.secret_key)
    if keys.public not in roster.agents[name].keys:
        raise InputError(f"site {name}: its secret_key belongs to {keys.public}, not to the public_key in {swarm_path}")
    address = roster.agents[name].address
    listen = settings.listen or (address and default_listen(address))
    if unlisted := sorted(set(settings.askers or ()) - set(roster.askers)):
        # No error, or a site that has just deleted an asker could not reload.
        warn(f"site {name} has limits for the asker {unlisted[0]!r}, which {swarm_path} doesn't list")
    site = load_site(name, settings.site(name, deployed=True), roster.target, folder)
    return Setup(site, roster, keys, listen, settings.metrics, settings.askers or {}, settings.proxy)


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
    """Whether a site's setting is a path. A model with a colon is a URL or an import path."""
    return key in PATH_KEYS and not (key == "model" and ":" in str(value))


def default_listen(address: str) -> str:
    """Every interface, since the advertised name may be a router's; but loopback stays loopback."""
    host, port = split_address(address)
    if host == "localhost" or host == "::1" or host.startswith("127."):
        return address
    return f"*:{port}"
