"""Changing a member's key in two steps, between which the swarm file lists both."""

import contextlib
from pathlib import Path

from peerfuse._files import write_whole
from peerfuse.agents.config.keys import KeyPair
from peerfuse.errors import InputError
from peerfuse.launcher.deploy.editing import Draft
from peerfuse.launcher.deploy.join import SECTIONS, Joined, Member, Section, listed_keys, locked, open_swarm


def add_key(member: Member) -> Joined:
    """Makes NAME.new.key, and lists it after the key in use."""
    spare = _beside(member.key, "new")
    new = KeyPair.read(spare) if spare.exists() else KeyPair.generate()
    draft, section, old = _entry(member)
    written = [member.swarm]
    with locked(member.swarm), contextlib.ExitStack() as undo:
        draft, section, old = _entry(member)
        if set(listed_keys(draft, section, member.name)) - {old.public, new.public}:
            raise InputError(f"{member.name} already has a second key in {member.swarm}; finish with --retire")
        draft.set({"public_key": [old.public, new.public]}, section, member.name)
        with draft.saving():
            if not spare.exists():
                new.write(spare)
                undo.callback(spare.unlink)
                written.append(spare)
        undo.pop_all()
    return Joined(new.public, written)


def retire_key(member: Member) -> Joined:
    """Moves the new key to the old one's path, so that no setting changes, and lists it alone.

    The keys move before the swarm file does. If it stops in between, both are still listed, and it can be run again.
    """
    spare, kept = _beside(member.key, "new"), _beside(member.key, "old")
    _entry(member)
    with locked(member.swarm):
        draft, section, current = _entry(member)
        listed = listed_keys(draft, section, member.name)
        new = KeyPair.read(spare) if spare.exists() else current
        if len(listed) < 2:
            raise InputError(f"{member.swarm} lists only one key for {member.name}; add the next with --rotate")
        if new.public != listed[-1]:
            raise InputError(f"the last key of {member.name} in {member.swarm} is in neither {spare} nor {member.key}")
        draft.set({"public_key": new.public}, section, member.name)
        with draft.saving():
            if new != current:
                write_whole(kept, member.key.read_bytes(), 0o600)
                spare.replace(member.key)
    return Joined(new.public, [member.swarm, *([member.key, kept] if new != current else [])])


def _beside(key: Path, mark: str) -> Path:
    return key.with_name(f"{key.stem}.{mark}{key.suffix}")


def _entry(member: Member) -> tuple[Draft, Section, KeyPair]:
    draft = open_swarm(member.swarm)
    if not (sections := [section for section in SECTIONS if listed_keys(draft, section, member.name)]):
        raise InputError(f"{member.swarm} lists no key for {member.name!r}; check the path and --name")
    keys = KeyPair.read(member.key)
    for section in sections:
        if keys.public in listed_keys(draft, section, member.name):
            return draft, section, keys
    raise InputError(f"{member.key} is not a key of {member.name} in {member.swarm}; give the one in use with --key")
