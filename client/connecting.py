"""Reaching a swarm that is already running, from its swarm file."""

import os
from pathlib import Path

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.client import registry
from peerfuse.client.async_swarm import AsyncSwarm
from peerfuse.client.session import Session
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError


def find_running(path: Path, key: str | Path | None) -> Swarm | None:
    """None for a local swarm that is not up."""
    file, folder = read_settings(SwarmFile, path), path.absolute().parent
    if file.deployed:
        roster = file.roster(folder)
        if not (key := key or os.environ.get("PEERFUSE_KEY_FILE")):
            raise InputError(f"{path} is a deployed swarm; give an asker's `key` (--key), or set PEERFUSE_KEY_FILE")
        keys = KeyPair.read(Path(key))
        if keys.public in roster.agent_by_key:
            raise InputError(f"{key} is an agent's key; asking needs a key of its own, listed under [askers.NAME]")
        return Swarm(Session(roster, keys))
    if found := registry.look_up(path):
        agents = {name: Peer(*peer) for name, peer in found.agents.items()}
        return Swarm(Session(file.roster(folder, agents, {}), KeyPair(*found.keys), local=True))
    return None


def connect(swarm: str | Path, key: str | Path | None = None) -> Swarm:
    """Reach a swarm that is running: a deployed one, or the local one that `peerfuse up` started.

    Args:
        swarm: The swarm file.
        key: For a deployed swarm, the asker's key file. By default, the one that PEERFUSE_KEY_FILE names.

    Returns:
        The swarm, to use in a `with` block. Nothing is dialled until the first question.
    """
    running = find_running(Path(swarm), key)
    if running is None:
        raise InputError(f"{swarm} is not running; start it with `peerfuse up`, or use LocalSwarm")
    return running


def connect_async(swarm: str | Path, key: str | Path | None = None) -> AsyncSwarm:
    """`connect`, with the same arguments, for `async with`. The swarm's questions are then awaited."""
    return AsyncSwarm(connect(swarm, key))
