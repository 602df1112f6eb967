"""Reaching a swarm that is already running, from its swarm file."""

import os
from pathlib import Path

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.async_swarm import AsyncSwarm
from peerfuse.client import local_registry
from peerfuse.client.asker_files import Access, AskerFiles
from peerfuse.client.session import Session
from peerfuse.errors import InputError
from peerfuse.swarm import Swarm


def find_running(path: Path, key: str | Path | None, proxy: str | None = None) -> Swarm | None:
    """None for a local swarm that is not up."""
    file = read_settings(SwarmFile, path)
    if file.deployed:
        if not (key := key or os.environ.get("PEERFUSE_KEY_FILE")):
            raise InputError(f"{path} is a deployed swarm; give an asker's `key` (--key), or set PEERFUSE_KEY_FILE")
        files = AskerFiles(path.absolute(), Path(key).absolute(), proxy or os.environ.get("PEERFUSE_PROXY"))
        return Swarm(Session(files.read(), files))
    if found := local_registry.look_up(path):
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

    Example:
        >>> with connect("swarm.toml", key="app.key") as swarm:
        ...     result = swarm.predict(rows)
    """
    running = find_running(Path(swarm), key, proxy)
    if running is None:
        raise InputError(f"{swarm} is not running; start it with `peerfuse up`, or use LocalSwarm")
    return running


def connect_async(swarm: str | Path, key: str | Path | None = None, proxy: str | None = None) -> AsyncSwarm:
    """`connect`, for asyncio.

    Args:
        swarm, key, proxy: As for `connect`.

    Returns:
        The swarm, to use with `async with`. It has the methods of `Swarm` but for the faults, and they are awaited.
        Cancelling a call stops its work at every site.

    Example:
        >>> async with connect_async("swarm.toml", key="app.key") as swarm:
        ...     results = await asyncio.gather(swarm.predict(rows[:1]), swarm.predict(rows[1:]))
    """
    return AsyncSwarm(connect(swarm, key, proxy))
