"""Reading swarm files and site files."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from peerfuse._features import installed_plugins
from peerfuse.agents.config.keys import key_bytes
from peerfuse.agents.config.roster import MAX_SECONDS, Peer, Roster, target_fields
from peerfuse.errors import InputError
from peerfuse.experts.outputs.settle import Setting
from peerfuse.experts.permissions import HARMLESS_JOBS, PERMISSIONS, PRIVATE
from peerfuse.experts.site import Site
from peerfuse.fusion.rules.table import BUILT_IN_RULES, known_rule
from peerfuse.tables.names import column_key, label
from peerfuse.tables.sources import QUERY_FORM
from peerfuse.tables.types import named_type

M = TypeVar("M", bound=BaseModel)
MAX_FILE_BYTES = 4 << 20
MAX_AGENTS = 2000
MAX_RELAYS = 8
MAX_TARGETS = 100
MAX_KEYS = 4  # of one party
SETTINGS_VERSION = 1
OWN_POLICY_VERSION = 2  # from which a site file takes none of the site's settings from the swarm file
MAJORITY = "majority"


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:tcp://)?(\[[0-9a-fA-F:.]+\]|[\w.*-]+):(\d{1,5})", address.strip())
    if not found or not 0 < int(found[2]) < 65536:
        raise ValueError('expected a host and a port, such as "north.example.org:7400"')
    return found[1].strip("[]"), int(found[2])


def check_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,63}", text):
        raise ValueError("a name has up to 64 letters, digits, spaces, dots, hyphens or underscores")
    return text


def _targets(target: str | list[str]) -> str | list[str]:
    """A list of one is that one."""
    if isinstance(target, str):
        return target
    if not 1 <= len(target) <= MAX_TARGETS or not all(target):
        raise ValueError(f"expected a column's name, or a list of 1 to {MAX_TARGETS} names")
    if len(set(map(column_key, target))) < len(target):
        raise ValueError("it names a column twice")
    return target if len(target) > 1 else target[0]


Target = Annotated[str | list[str], AfterValidator(_targets)]


def check_proxy(url: str) -> str:
    """The message leaves the text out, since it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        ends_at_port = parts.port and parts.path in ("", "/") and not parts.query and not parts.fragment
        if parts.scheme in ("http", "socks5", "socks5h") and parts.hostname and ends_at_port:
            return parts._replace(scheme=parts.scheme.removesuffix("h")).geturl()
    except ValueError:
        pass
    raise ValueError(
        'expected "http://host:port" or "socks5://host:port", with any "user:password@" percent-encoded before the host'
    )


def _keys(listed: Any) -> Any:
    """One key, or a list of them."""
    keys = listed if isinstance(listed, list) else [listed]
    if not 0 < len(keys) <= MAX_KEYS or not all(isinstance(key, str) for key in keys):
        raise ValueError(f"expected a key in quotes, or a list of up to {MAX_KEYS} while it is rotated")
    keys = list(dict.fromkeys(key.strip() for key in keys))
    for key in keys:
        key_bytes(key)
    return keys if len(keys) > 1 else keys[0]


def _rule(name: str) -> str:
    """A plug-in's is not imported here: a site's own file must list it."""
    return name if name in BUILT_IN_RULES or name in installed_plugins() else known_rule(name)


def _source(given: Any) -> Any:
    """A path, or a database's query. The message leaves the text out, since it may hold a password."""
    is_query = isinstance(given, dict) and given.keys() == {"url", "query"}
    if not all(isinstance(text, str) for text in (given.values() if is_query else [given])):
        raise ValueError(f"expected a path in quotes, or {QUERY_FORM}")
    return given


def _range(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("expected [low, high] with low below high, such as [0, inf]")
    return ends


Name = Annotated[str, AfterValidator(check_name)]
Address = Annotated[str, AfterValidator(lambda text: split_address(text) and text)]
PublicKey = Annotated[str | list[str], BeforeValidator(_keys)]
Source = Annotated[str | dict[str, str], BeforeValidator(_source)]
Proxy = Annotated[str, AfterValidator(check_proxy)]
Seconds = Annotated[float, Field(ge=0.05, le=MAX_SECONDS)]
Label = Annotated[str, BeforeValidator(label)]
Lowered = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class AskerLimits(Settings):
    """What a site grants one asker, within what it grants all."""

    allow: list[Annotated[str, Lowered]] | None = None
    rows_per_minute: int | None = Field(default=None, gt=0)
    privacy_budget: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class SiteSettings(Settings):
    model: str | None = None
    model_version: Annotated[str, BeforeValidator(str), Field(max_length=100)] | None = None
    model_token_file: str | None = None
    output: Annotated[Setting | None, Lowered] = None
    exposure: str | None = None
    offset: str | None = None
    encoder: str | None = None
    device: Annotated[str | None, Lowered] = None
    train_data: Source | None = Field(default=None, repr=False)
    holdout_data: Source | None = Field(default=None, repr=False)
    features: list[str] | None = None
    types: dict[str, Annotated[str, AfterValidator(lambda name: named_type(name) and name)]] | None = None
    categories: dict[str, list[str | bool | int | float]] | None = None
    shape: list[Annotated[int, Field(ge=1)]] | None = None
    labels: dict[str, Label] | None = None
    allow: list[Annotated[str, Lowered]] | None = None
    rename: dict[str, str] | None = None
    na_values: list[Label] | dict[str, list[Label]] | None = None
    trusted: list[str] | None = None
    rows_per_minute: int | None = Field(default=None, gt=0)
    min_count: int | None = Field(default=None, gt=0)
    person: str | None = None
    rows_per_person: int | None = Field(default=None, gt=0)
    opt_outs: str | None = None
    same_voters: bool | None = None
    state_dir: str | None = None
    privacy_budget: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    privacy_delta: float | None = Field(default=None, gt=0, lt=1)
    listen: Address | None = None
    proxy: Proxy | None = Field(default=None, repr=False)
    metrics: Address | None = None
    secret_key: str | None = None
    plugins: list[str] | None = None
    askers: dict[Name, AskerLimits] | None = None

    @field_validator("askers")
    @classmethod
    def _name_jobs(cls, askers: dict[str, AskerLimits] | None, info: ValidationInfo) -> Any:
        """What a plug-in adds can't be known without importing it. A wrong name only grants less."""
        known = ("status", *PERMISSIONS, PRIVATE)
        for asker, limits in (askers or {}).items():
            if (unknown := set(limits.allow or ()) - set(known)) and not info.data.get("plugins"):
                raise ValueError(f"there is no job {min(unknown)!r} to allow {asker}; choose from {', '.join(known)}")
        return askers

    def site(self, name: str, deployed: bool) -> Site:
        if self.model is None and self.train_data is None:
            raise InputError(f'site {name} has no model; set model = "{name}/model.joblib" in its settings')
        values = self.model_dump(include={field.name for field in fields(Site)})
        if deployed and self.allow is None and self.privacy_budget is None:
            values["allow"] = HARMLESS_JOBS
        return Site(**values)


class SiteFile(SiteSettings):
    """It may also repeat those of the swarm's settings that bear on what leaves the site."""

    version: int = Field(SETTINGS_VERSION, le=OWN_POLICY_VERSION)
    target: Target | None = None
    quorum: Annotated[int, Field(ge=1)] | Literal["majority"] | None = None
    masked: bool | None = None


class AgentSettings(SiteSettings):
    address: Address | None = None
    public_key: PublicKey | None = None


class AskerSettings(Settings):
    public_key: PublicKey
    proxy: Proxy | None = Field(default=None, repr=False)


class RelaySettings(Settings):
    address: Address
    public_key: PublicKey


class SwarmFile(Settings):
    version: int = Field(SETTINGS_VERSION, le=SETTINGS_VERSION)
    name: str = "peerfuse"
    target: Target | None = None
    topology: Any = "complete"
    quorum: int | None = Field(default=None, ge=1)
    rule: Annotated[str, Lowered, AfterValidator(_rule)] = "auto"
    calibration: str | None = None
    classes: tuple[Label, ...] | None = Field(default=None, min_length=2)
    target_range: Annotated[tuple[float, float], AfterValidator(_range)] | None = None
    columns: dict[str, list[str | bool | int | float]] = Field(default_factory=dict)
    masked: bool = False
    peer_timeout: Seconds = 5.0
    model_timeout: Seconds = 60.0
    deadline: Seconds = 120.0
    agents: dict[Name, AgentSettings] = Field(min_length=1, max_length=MAX_AGENTS)
    askers: dict[Name, AskerSettings] = Field(default_factory=dict)
    relays: dict[Name, RelaySettings] = Field(default_factory=dict, max_length=MAX_RELAYS)

    @property
    def deployed(self) -> bool:
        return any(agent.public_key for agent in self.agents.values())

    def roster(
        self, folder: Path, agents: dict[str, Peer] | None = None, askers: dict[str, Peer] | None = None
    ) -> Roster:
        """With the file's own keys and addresses, unless a launcher gives those that it made."""
        relays = {}
        if agents is None or askers is None:
            if keyless := [name for name, agent in self.agents.items() if not agent.public_key]:
                raise InputError(
                    f"agent {keyless[0]} has no public_key; give every agent one, or none for a local swarm"
                )
            agents = {name: _peer(own.address, own.public_key) for name, own in self.agents.items() if own.public_key}
            askers = {name: _peer(None, own.public_key) for name, own in self.askers.items()}
            relays = {name: _peer(own.address, own.public_key) for name, own in self.relays.items()}
        _check_distinct(agents, askers, relays)
        quorum = self.quorum or len(agents) // 2 + 1
        if quorum > len(agents):
            raise InputError(f"quorum is {quorum}, but there are only {len(agents)} agents; lower it")
        if self.masked and len(agents) < 3:
            raise InputError("masked = true needs three agents or more: with two, the total gives each away")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise InputError("`classes` names a label twice")
        shared = {
            "name",
            "topology",
            "masked",
            "peer_timeout",
            "model_timeout",
            "deadline",
            "classes",
            "target_range",
            "columns",
            "rule",
        }
        calibration = folder / self.calibration if self.calibration else None
        policies = {key: getattr(self, key) for key in shared} | target_fields(self.target)
        roster = Roster(agents, askers, relays, quorum=quorum, calibration=calibration, **policies)
        _ = roster.standing  # a bad topology is reported now
        return roster


def _peer(address: str | None, listed: str | list[str]) -> Peer:
    return Peer(address, listed) if isinstance(listed, str) else Peer(address, listed[0], tuple(listed[1:]))


def _check_distinct(*groups: dict[str, Peer]) -> None:
    owners: dict[str, str] = {}
    for name, key in [(name, key) for group in groups for name, peer in group.items() for key in peer.keys]:
        if key in owners:
            raise InputError(f"{owners[key]} and {name} have the same public_key; each needs its own")
        owners[key] = name


def read_settings(kind: type[M], path: Path) -> M:
    return check_settings(kind, read_toml(path), str(path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a settings file")
        return tomllib.loads(data)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = (
            "write paths with / in place of \\"
            if "\\" in data
            else "check that line, and that text has straight quotes"
        )
        raise InputError(f"{path} is not valid TOML: {error}; {hint}") from None


def check_settings(kind: type[M], values: Mapping[str, Any], source: str) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        raise InputError(f"{source}: unknown key {where}; {_suggestion(kind, problem['loc'])}")
    if problem["type"] == "missing":
        remedy = "; get the copy that the last member to join wrote, or add a table [agents.NAME]"
        raise InputError(f"{source}: {where} is missing{remedy if where == 'agents' else ''}")
    message = problem["msg"].removeprefix("Value error, ")
    if where == "version":
        message = "the file is for a newer peerfuse; upgrade this one"
    raise InputError(f"{source}: {where + ': ' if where else ''}{message[0].lower()}{message[1:]}")


def _suggestion(kind: type[BaseModel], where: tuple[Any, ...]) -> str:
    schema = kind.model_json_schema()
    tables = [schema, *schema.get("$defs", {}).values()]
    key, top = str(where[-1]), schema["properties"]
    if len(where) > 1 and key in top:
        return "it belongs at the top of the file, above the first table"
    if len(where) == 1 and kind is SwarmFile and key in AgentSettings.model_fields:
        return "it belongs under [agents.NAME]"
    known = sorted(
        {name for table in (tables[1:] if len(where) > 1 else tables[:1]) for name in table.get("properties", ())}
    )
    close = difflib.get_close_matches(key.lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
