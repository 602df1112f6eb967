"""What the system says about a local swarm's processes."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from peerfuse.client.swarm import Swarm
from peerfuse.launcher.chaos.summary import Usage
from peerfuse.launcher.local.swarm import LocalSwarm


def usage_of(swarm: Swarm) -> Usage | None:
    if not isinstance(swarm, LocalSwarm) or not Path("/proc/self/statm").exists():
        return None

    pages = descriptors = 0
    for pid in swarm.nursery.running().values():
        with contextlib.suppress(OSError):  # it has just died
            pages = max(pages, int(Path(f"/proc/{pid}/statm").read_text().split()[1]))
            descriptors = max(descriptors, len(os.listdir(f"/proc/{pid}/fd")))
    return Usage(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, descriptors)


def count_alive(pids: Iterable[int]) -> int:
    alive = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, 0)
            alive += 1
    return alive
