"""peerfuse relay"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.launcher.cli.agent import HealthFile, LogJson, ReadyFile, handle_signals_early
from peerfuse.launcher.cli.common import SwarmPath


def relay(
    swarm: SwarmPath,
    name: Annotated[str, typer.Option(help="Which of the swarm file's relays this is.")],
    key: Annotated[Path, typer.Option(help="The relay's key file.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to listen, if that is not its `address`.")
    ] = None,
    log_json: LogJson = False,
    health_file: HealthFile = None,
    ready_file: ReadyFile = None,
) -> None:
    """Carry the links of parties that can only dial out, without reading them. SIGHUP makes it reread its files."""
    handle_signals_early()
    from peerfuse.agents.config.setup import relay_setup
    from peerfuse.agents.runtime.logs import start_logging
    from peerfuse.agents.runtime.relay import Relay
    from peerfuse.agents.runtime.supervisor import Supervisor

    start_logging(name, logging.INFO, log_json)
    running = Relay(lambda: relay_setup(swarm, name, key, listen))
    print(f"ready: {name}", flush=True)
    running.run(Supervisor(health_file, ready_file))
