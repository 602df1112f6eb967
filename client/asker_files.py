"""An asker's swarm file and key file. An open connection reads them again when either changes."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import SwarmFile, check_proxy, read_settings
from peerfuse.errors import InputError, warn

LOOK_EVERY = 0.1  # seconds
Marks = list[tuple[int, int, int]]


class Access(NamedTuple):
    """All that an asker needs to reach a swarm."""

    roster: Roster
    keys: KeyPair
    proxy: str | None = None

    @property
    def is_site(self) -> bool:
        """Whether the key is an agent's, which is good only for `status`."""
        return self.keys.public in self.roster.agent_by_key

    def __repr__(self) -> str:
        return f"Access({self.roster.name!r}, {self.keys!r})"  # a proxy's address may hold a password


@dataclass
class AskerFiles:
    swarm: Path
    key: Path
    proxy: str | None = field(repr=False)  # it wins over the swarm file's
    _marks: Marks = field(default_factory=list)
    _looked_at: float = 0.0

    def read(self) -> Access:
        self._marks = self._present_marks()
        file = read_settings(SwarmFile, self.swarm)
        roster, keys = file.roster(self.swarm.parent), KeyPair.read(self.key)
        if not roster.entry_points:
            raise InputError("no agent has an `address`, and there is no relay, so none can be asked")

        if self.proxy:
            try:
                return Access(roster, keys, check_proxy(self.proxy))
            except ValueError as error:
                raise InputError(f"proxy (or PEERFUSE_PROXY): {error}") from None
        name = roster.asker_by_key.get(keys.public)
        return Access(roster, keys, file.askers[name].proxy if name else None)

    def read_if_changed(self) -> Access | None:
        """Files that have gone change nothing, since a pickled copy may be on a machine that never had them."""
        now = time.monotonic()
        if abs(now - self._looked_at) < LOOK_EVERY:
            return None
        self._looked_at = now
        if self._present_marks() in (self._marks, []):
            return None
        try:
            return self.read()
        except InputError as error:
            warn(f"the connection keeps its old settings: {error}")
            return None

    def _present_marks(self) -> Marks:
        try:
            return [(found.st_ino, found.st_size, found.st_mtime_ns) for found in map(os.stat, (self.swarm, self.key))]
        except OSError:
            return []
