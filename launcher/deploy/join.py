"""Joining a swarm: a key and a site file that stay at home, and an entry in the swarm file that is passed round."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from shlex import join as shell_line
from typing import Any, Literal

from peerfuse._files import check_writable
from peerfuse.agents.config import policy
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.settings import (
    OWN_POLICY_VERSION,
    SETTINGS_VERSION,
    SiteFile,
    SwarmFile,
    check_settings,
    read_toml,
    split_address,
)
from peerfuse.agents.config.setup import names_a_file
from peerfuse.errors import InputError, warn
from peerfuse.experts.site import LoadedSite, load_site
from peerfuse.launcher.deploy.editing import Draft

Section = Literal["agents", "askers", "relays"]
SECTIONS: tuple[Section, ...] = ("agents", "askers", "relays")
FLAGS = {"target": "--target", "name": "--swarm-name"}  # of the settings that all members share
NEW_SWARM = f"""\
# A peerfuse swarm. This file holds no secret, and every member needs the same copy.
version = {SETTINGS_VERSION}
"""
NEW_SITE = f"""\
# One site's own settings. They stay at home, and nothing in the swarm file can widen them.
version = {OWN_POLICY_VERSION}
"""


@dataclass(frozen=True)
class Member:
    """One party of a swarm, and where it keeps its own files."""

    swarm: Path
    section: Section
    name: str
    key: Path
    site: Path

    @property
    def start(self) -> str:
        """The command that starts it or, for an asker, asks."""
        if self.section == "askers":
            return shell_line(["peerfuse", "status", str(self.swarm), "--key", str(self.key)])
        command, own = ("agent", ["--site", self.site]) if self.section == "agents" else ("relay", ["--key", self.key])
        return shell_line(map(str, ["peerfuse", command, self.swarm, "--name", self.name, *own]))


@dataclass(frozen=True)
class Joined:
    public_key: str
    written: list[Path]
    site: LoadedSite | None = None
    incomplete: str | None = None  # why the swarm, as listed so far, could not start
    replaced: Mapping[str, Any] = field(default_factory=dict)  # what the site file had, of the paths that changed


def join(member: Member, address: str | None, shared: Mapping[str, str], settings: Mapping[str, Any]) -> Joined:
    """Writes all of the member's files or none. A key or a site file that is already there is kept, and used.

    `shared` go at the top of the swarm file. `settings` go into the site file; their paths are relative
    to the working folder.
    """
    keys = KeyPair.read(member.key) if member.key.exists() else KeyPair.generate()
    draft = _with_entry(member, keys, address, shared)
    site = loaded = None
    replaced = {}
    if member.section == "agents":
        site = _site_draft(member, settings)
        replaced = _replaced(member, site)
        own = _with_policy(member, site, _checked(draft))
        target = own.target or draft.values.get("target")
        loaded = load_site(member.name, own.site(member.name, True), target, member.site.parent)

    written = [member.swarm]
    with locked(member.swarm), contextlib.ExitStack() as undo:
        draft = _with_entry(member, keys, address, shared)  # another may have joined while the model was tried
        with draft.saving():
            if not member.key.exists():
                keys.write(member.key)
                undo.callback(member.key.unlink)
                written.append(member.key)
            if site:
                with site.saving():
                    written.append(member.site)
                if site.is_new:
                    undo.callback(member.site.unlink)
        undo.pop_all()
    return Joined(keys.public, written, loaded, _incomplete(draft), replaced)


def leave(swarm: Path, name: str) -> str | None:
    """Deletes the member's entry, and none of its own files. Returns why the rest could not start, if they can't."""
    open_swarm(swarm)
    with locked(swarm):
        draft = open_swarm(swarm)
        if draft.is_new:
            raise InputError(f"there is no swarm file {swarm}; check the path")
        if not (sections := [section for section in SECTIONS if name in draft.values.get(section, {})]):
            names = [other for section in SECTIONS for other in draft.values.get(section, {})]
            raise InputError(f"{swarm} has no member {name!r}; its members are {', '.join(names) or 'none'}")
        if len(sections) > 1:
            raise InputError(f"{swarm} has both [{sections[0]}.{name}] and [{sections[1]}.{name}]; delete one by hand")
        draft.remove(sections[0], name)
        with draft.saving():
            return _incomplete(draft)


@contextlib.contextmanager
def locked(swarm: Path) -> Iterator[None]:
    """Locks the folder, since the file itself is replaced."""
    folder = os.open(swarm.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def open_swarm(path: Path) -> Draft:
    check_writable(path)
    draft = Draft(path, NEW_SWARM)
    if any(agent.model and not agent.public_key for agent in _checked(draft).agents.values()):
        raise InputError(f"{path} is a local swarm, which needs no keys; join a new file, or use `peerfuse deploy`")
    return draft


def listed_keys(draft: Draft, section: Section, name: str) -> list[str]:
    keys = draft.values.get(section, {}).get(name, {}).get("public_key", [])
    return [key.strip() for key in ([keys] if isinstance(keys, str) else keys)]


def _with_entry(member: Member, keys: KeyPair, address: str | None, shared: Mapping[str, str]) -> Draft:
    draft, name = open_swarm(member.swarm), member.name
    for section in SECTIONS:
        for other in draft.values.get(section, {}):
            if (section, other) == (member.section, name):
                continue
            if other.casefold() == name.casefold():
                raise InputError(f"{member.swarm} already has [{section}.{other}]; choose another --name")
            if keys.public in listed_keys(draft, section, other):
                raise InputError(f"{member.key} is the key of [{section}.{other}]; each member needs its own")
            if address and _is_same_address(address, draft.values[section][other].get("address")):
                raise InputError(f"[{section}.{other}] is already at {address}; choose another --address")

    listed = listed_keys(draft, member.section, name)
    if listed and keys.public not in listed:
        raise InputError(
            f"{member.swarm} already has [{member.section}.{name}], whose key is not in {member.key}; choose another "
            "--name, give its key with --key, or, if that is lost, delete its public_key and join again"
        )
    for key, value in shared.items():
        if draft.values.get(key, value) != value:
            raise InputError(f"the {key} in {member.swarm} is {draft.values[key]!r}; leave {FLAGS[key]} out")

    entry = ({"address": address} if address else {}) | ({} if listed else {"public_key": keys.public})
    draft.set(shared)
    draft.set(entry, member.section, name)
    _checked(draft)
    return draft


def _is_same_address(one: str, other: str | None) -> bool:
    return other is not None and split_address(one.lower()) == split_address(other.lower())


def _checked(draft: Draft) -> SwarmFile:
    """An asker or a relay may be the first to join, so there need be no agent yet."""
    return check_settings(
        SwarmFile, draft.values | {"agents": draft.values.get("agents") or {"_": {}}}, str(draft.path)
    )


def _incomplete(draft: Draft) -> str | None:
    if not draft.values.get("agents"):
        return "no agent has joined"
    try:
        _checked(draft).roster(draft.path.parent)
    except InputError as error:
        return str(error)
    return None


def _site_draft(member: Member, settings: Mapping[str, Any]) -> Draft:
    check_writable(member.site)
    if member.site.resolve() in (member.swarm.resolve(), member.key.resolve()):
        raise InputError(f"{member.site} can't be the site file as well; name another with --site")
    draft, folder = Draft(member.site, NEW_SITE, 0o600), member.site.parent  # a proxy's address may hold a password
    if (folder / str(draft.values.get("secret_key", member.key.absolute()))).resolve() != member.key.resolve():
        raise InputError(f"{member.site} names another secret_key than {member.key}; give that one with --key")

    given = {**settings, "secret_key": str(member.key)}
    draft.set({key: _seen_from(folder, value) if names_a_file(key, value) else value for key, value in given.items()})
    if not draft.values.keys() & {"model", "train_data"}:
        raise InputError("a site needs --model, or --train-data to lend; other members join with --asker or --relay")
    return draft


def _replaced(member: Member, site: Draft) -> dict[str, Any]:
    """A site file whose key this swarm doesn't list yet was written for another, and must go on serving that."""
    before = {} if site.is_new else read_toml(member.site)
    changed = [key for key, value in site.values.items() if before.get(key) != value and key != "secret_key"]
    has_joined = "secret_key" in before and member.key.exists()
    if changed and has_joined and not listed_keys(open_swarm(member.swarm), member.section, member.name):
        now = before.get("model") or before.get("train_data")
        raise InputError(
            f"{member.site} is from another swarm, where it serves {now if isinstance(now, str) else 'its rows'}, and "
            f"this would change its `{changed[0]}`; give this swarm a site file of its own with --site"
        )
    return {key: before[key] for key in changed if key in before and names_a_file(key, before[key])}


def _with_policy(member: Member, site: Draft, swarm: SwarmFile) -> SiteFile:
    """An older file that leans on the swarm file is left so: it would lose a budget, say, or where its ledger is."""
    own = check_settings(SiteFile, site.values, str(member.site))
    shared = swarm.agents[member.name].model_fields_set - {"address", "public_key"} - own.model_fields_set
    if shared and own.version < OWN_POLICY_VERSION:
        warn(f"{member.site} still takes {', '.join(sorted(shared))} from {member.swarm}; move that, and join again")
        return own
    if shared:
        warn(f"{', '.join(sorted(shared))} under [agents.{member.name}] in {member.swarm} will be ignored")
    site.set(policy.stated_in_full(own, swarm))
    return check_settings(SiteFile, site.values, str(member.site))


def _seen_from(folder: Path, path: str) -> str:
    """Relative if it is inside the folder, so that the folder can be moved."""
    whole, folder = Path(path).absolute(), folder.absolute()
    return str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)
