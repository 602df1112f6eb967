"""peerfuse agent"""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.launcher.cli.common import SwarmPath


def agent(
    swarm: SwarmPath,
    name: Annotated[str, typer.Option(help="Which of the swarm file's agents this is.")],
    site: Annotated[Path | None, typer.Option(help="The site's own settings.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    allow_faults: Annotated[bool, typer.Option("--allow-faults", help="Let listed askers inject faults.")] = False,
    health_file: Annotated[
        Path | None,
        typer.Option(envvar="PEERFUSE_HEALTH_FILE", help="Touch this file every 2 s while the agent works."),
    ] = None,
) -> None:
    """Run one agent of a deployed swarm. SIGHUP makes it reread its files."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the agent is there to handle it
    from peerfuse.agents.config.setup import deployed_setup
    from peerfuse.agents.runtime.logs import start_logging
    from peerfuse.agents.runtime.process import Agent

    start_logging(name, logging.INFO, log_json)
    running = Agent(lambda: deployed_setup(swarm, name, site), allow_faults)
    print(f"ready: {name}", flush=True)
    running.run(health_file)
