"""peerfuse up"""

import contextlib
import logging
import signal
import sys
import time

from peerfuse.client.display.arguments import SwarmPath
from peerfuse.errors import InputError


def up(swarm: SwarmPath) -> None:
    """Run a local swarm until stopped. Other commands use it. SIGHUP makes its agents reread their models."""
    from peerfuse.agents.config.settings import SwarmFile, read_settings
    from peerfuse.client import local_registry as registry
    from peerfuse.launcher.local.swarm import LocalSwarm

    if read_settings(SwarmFile, swarm).deployed:
        raise InputError(f"{swarm} has public keys, so each site runs its own `peerfuse agent`")
    with registry.claim(swarm) as publish, LocalSwarm(swarm, log_level=logging.INFO) as running:
        agents = {name: (peer.address, peer.key) for name, peer in running.session.roster.agents.items()}
        publish(registry.Running(agents, running.asker_keys))
        hangups: list[int] = []
        signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        print("ready: " + ", ".join(f"{name} (pid {pid})" for name, pid in running.pids.items()), flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)
                while hangups:
                    hangups.pop()
                    for name in running.pids:
                        running.nursery.signal(name, signal.SIGHUP)
