"""The swarm that a command is about: the one that is running, or else one that is started for it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from peerfuse.client import local_registry
from peerfuse.client.display.console import say
from peerfuse.launcher.local import nursery

if TYPE_CHECKING:
    from peerfuse.client.session import Session
    from peerfuse.swarm import Swarm


class Swarms:
    """The features' commands, which lie below the launcher, are handed this in their context."""

    def warm_up(self, path: Path) -> None:
        """A wrong guess costs only an idle process, and errors are `open`'s to name."""
        with contextlib.suppress(OSError):
            if path.suffix == ".toml" and not local_registry.look_up(path):
                with path.open("rb") as file:
                    if b"public_key" not in file.read(1 << 16):
                        nursery.start_early()

    def open(self, path: Path, key: Path | None) -> "Swarm":
        from peerfuse.connecting import find_running
        from peerfuse.launcher.local.swarm import LocalSwarm

        if (running := find_running(path, key)) is not None:
            say(f"using the running swarm of {path}")
            return running
        swarm = LocalSwarm(path)
        say(f"started {len(swarm.pids)} agents for this command; `peerfuse up` would keep them running")
        return swarm

    @contextlib.contextmanager
    def session(self, path: Path, key: Path | None) -> Iterator["Session"]:
        with self.open(path, key) as swarm:
            yield swarm.session
