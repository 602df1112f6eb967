"""Reaching a swarm that is already running, from its swarm file."""

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer
from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.client import registry
from peerfuse.client.result import Result
from peerfuse.client.swarm import Swarm
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel


def find_running(path: Path, key: str | Path | None) -> Swarm | None:
    """None for a local swarm that is not up."""
    file, folder = read_settings(SwarmFile, path), path.absolute().parent
    if file.deployed:
        roster = file.roster(folder)
        if not (key := key or os.environ.get("PEERFUSE_KEY_FILE")):
            raise InputError(f"{path} is a deployed swarm; give an asker's key with --key FILE or PEERFUSE_KEY_FILE")
        keys = KeyPair.read(Path(key))
        if keys.public in {peer.key for peer in roster.agents.values()}:
            raise InputError(f"{key} is an agent's key; asking needs a key of its own, listed under [askers.NAME]")
        return Swarm(roster, keys)
    if found := registry.look_up(path):
        agents = {name: Peer(*peer) for name, peer in found["agents"].items()}
        return Swarm(file.roster(folder, agents, {}), KeyPair(*found["keys"]), local=True)
    return None


def connect(swarm: str | Path, key: str | Path | None = None) -> Swarm:
    """A deployed swarm, with an asker's `key` file; or the local one that `peerfuse up` started for this file."""
    if (running := find_running(Path(swarm), key)) is None:
        raise InputError(f"{swarm} is not running; start it with `peerfuse up`, or use LocalSwarm")
    return running


class AsyncSwarm:
    """The same questions as a Swarm's, to await. Each runs in a thread, so any number can be under way."""

    def __init__(self, swarm: Swarm) -> None:
        self._swarm = swarm

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._swarm.close)

    async def predict(self, rows: Any, rule: str | None = None, **options: Any) -> Result:
        return await asyncio.to_thread(self._swarm.predict, rows, rule, **options)

    async def distill(self, probes: Any = None, **options: Any) -> "FusedModel":
        return await asyncio.to_thread(self._swarm.distill, probes, **options)

    async def ensemble(self, server: str | None = None) -> "FusedModel":
        return await asyncio.to_thread(self._swarm.ensemble, server)

    async def train(self, scheme: str = "ring", **options: Any) -> "FusedModel":
        return await asyncio.to_thread(self._swarm.train, scheme, **options)

    async def status(self, via: str | None = None) -> dict[str, Any]:
        return await asyncio.to_thread(self._swarm.status, via)


def connect_async(swarm: str | Path, key: str | Path | None = None) -> AsyncSwarm:
    """`connect`, for `async with`."""
    return AsyncSwarm(connect(swarm, key))
