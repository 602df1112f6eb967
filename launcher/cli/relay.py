"""peerfuse relay"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import SwarmPath
from peerfuse.launcher.cli.agent import HealthFile, Level, LogJson, LogLevel, ReadyFile, handle_signals_early


def relay(
    swarm: SwarmPath,
    name: Annotated[str, typer.Option(help="Which of the swarm file's relays this is.")],
    key: Annotated[Path, typer.Option(help="The relay's key file.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to listen, if that is not its `address`.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to serve /metrics, /live and /ready.")
    ] = None,
    log_json: LogJson = False,
    log_level: LogLevel = Level.info,
    health_file: HealthFile = None,
    ready_file: ReadyFile = None,
) -> None:
    """Carry the links of parties that can only dial out, without reading them. SIGHUP makes it reread its files."""
    handle_signals_early()
    from peerfuse.agents.config.settings import SiteSettings, check_settings
    from peerfuse.agents.config.setup import relay_setup
    from peerfuse.agents.process.logs import start_logging
    from peerfuse.agents.process.supervisor import Supervisor
    from peerfuse.agents.relay.server import Relay

    if metrics:
        check_settings(SiteSettings, {"metrics": metrics}, "the command line")
    start_logging(name, log_level.upper(), log_json)
    running = Relay(lambda: relay_setup(swarm, name, key, listen), metrics)
    print(f"ready: {name}", flush=True)
    running.run(Supervisor(health_file, ready_file))
