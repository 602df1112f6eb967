"""Reaching a swarm that is already running, from its swarm file."""

import os
from pathlib import Path

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.client import registry
from peerfuse.client.asker_files import Access, AskerFiles
from peerfuse.client.async_swarm import AsyncSwarm
from peerfuse.client.session import Session
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError


def find_running(path: Path, key: str | Path | None, proxy: str | None = None) -> Swarm | None:
    """None for a local swarm that is not up."""
    file = read_settings(SwarmFile, path)
    if file.deployed:
        if not (key := key or os.environ.get("PEERFUSE_KEY_FILE")):
            raise InputError(f"{path} is a deployed swarm; give an asker's `key` (--key), or set PEERFUSE_KEY_FILE")
        files = AskerFiles(path.absolute(), Path(key).absolute(), proxy or os.environ.get("PEERFUSE_PROXY"))
        return Swarm(Session(files.read(), files))
    if found := registry.look_up(path):
        agents = {name: Peer(*peer) for name, peer in found.agents.items()}
        return Swarm(Session(Access(file.roster(path.absolute().parent, agents, {}), KeyPair(*found.keys))))
    return None


def connect(swarm: str | Path, key: str | Path | None = None, proxy: str | None = None) -> Swarm:
    """Reach a swarm that is running: a deployed one, or the local one that `peerfuse up` started.

    Args:
        swarm: The swarm file.
        key: For a deployed swarm, the asker's key file. By default, the one that PEERFUSE_KEY_FILE names.
        proxy: To dial through: "http://host:port" or "socks5://host:port". By default, PEERFUSE_PROXY.

    Returns:
        The swarm, to use in a `with` block. Nothing is dialled until the first question. It reads the swarm file and
        the key file again when they change.
    """
    running = find_running(Path(swarm), key, proxy)
    if running is None:
        raise InputError(f"{swarm} is not running; start it with `peerfuse up`, or use LocalSwarm")
    return running


def connect_async(swarm: str | Path, key: str | Path | None = None, proxy: str | None = None) -> AsyncSwarm:
    """`connect`, with the same arguments, for `async with`. The swarm's questions are then awaited."""
    return AsyncSwarm(connect(swarm, key, proxy))
