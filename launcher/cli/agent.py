"""peerfuse agent"""

import logging
import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.launcher.cli.common import SwarmPath

LogJson = Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")]
HealthFile = Annotated[
    Path | None, typer.Option(envvar="PEERFUSE_HEALTH_FILE", help="Touch this file every 2 s while the process works.")
]
ReadyFile = Annotated[
    Path | None, typer.Option(envvar="PEERFUSE_READY_FILE", help="The same, but for an agent only while in a quorum.")
]


def agent(
    swarm: SwarmPath,
    name: Annotated[str, typer.Option(help="Which of the swarm file's agents this is.")],
    site: Annotated[Path | None, typer.Option(help="The site's own settings.")] = None,
    log_json: LogJson = False,
    allow_faults: Annotated[bool, typer.Option("--allow-faults", help="Let listed askers inject faults.")] = False,
    health_file: HealthFile = None,
    ready_file: ReadyFile = None,
) -> None:
    """Run one agent of a deployed swarm. SIGHUP makes it reread its files."""
    handle_signals_early()
    from peerfuse.agents.config.setup import deployed_setup
    from peerfuse.agents.runtime.logs import start_logging
    from peerfuse.agents.runtime.process import Agent
    from peerfuse.agents.runtime.supervisor import Supervisor

    start_logging(name, logging.INFO, log_json)
    running = Agent(lambda: deployed_setup(swarm, name, site), allow_faults)
    print(f"ready: {name}", flush=True)
    running.run(Supervisor(health_file, ready_file))


def handle_signals_early() -> None:
    """Until the process has started, it has nothing to tidy. An exception would look like one of the model's."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
