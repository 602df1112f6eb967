"""peerfuse agent"""

import os
import signal
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import SwarmPath


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


LogLevel = Annotated[
    Level,
    typer.Option(
        envvar="PEERFUSE_LOG_LEVEL", case_sensitive=False, help="`warning` leaves out the two lines for each job."
    ),
]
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
    log_level: LogLevel = Level.info,
    allow_faults: Annotated[
        bool, typer.Option("--allow-faults", envvar="PEERFUSE_ALLOW_FAULTS", help="Let listed askers inject faults.")
    ] = False,
    health_file: HealthFile = None,
    ready_file: ReadyFile = None,
) -> None:
    """Run one agent of a deployed swarm. SIGHUP makes it reread its files."""
    handle_signals_early()
    from peerfuse.agents.config.setup import deployed_setup
    from peerfuse.agents.process.agent import Agent
    from peerfuse.agents.process.logs import start_logging
    from peerfuse.agents.process.supervisor import Supervisor

    start_logging(name, log_level.upper(), log_json)
    running = Agent(lambda: deployed_setup(swarm, name, site), allow_faults)
    print(f"ready: {name}", flush=True)
    running.run(Supervisor(health_file, ready_file))


def handle_signals_early() -> None:
    """Until the process has started, it has nothing to tidy. An exception would look like one of the model's."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
