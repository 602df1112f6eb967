"""peerfuse deploy"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import SwarmPath


def deploy(
    swarm: SwarmPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("deployment"),
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", help="Write manifests in place of a Compose project.")
    ] = False,
    image: Annotated[str, typer.Option(help="The image built from peerfuse's Dockerfile.")] = "peerfuse:latest",
    name: Annotated[str | None, typer.Option(help="Deploy only this agent or relay, of a swarm that has keys.")] = None,
    site: Annotated[Path | None, typer.Option(help="That agent's site file.")] = None,
    gateway: Annotated[bool, typer.Option("--gateway", help="Add a container that runs `serve`.")] = False,
    key: Annotated[Path | None, typer.Option(help="The gateway's asker key, or else the relay's key.")] = None,
    allow_faults: Annotated[bool, typer.Option("--allow-faults", help="Let `chaos --compose` test it.")] = False,
) -> None:
    """Write a Compose project, or Kubernetes manifests, with a container for each agent."""
    from peerfuse.launcher.deploy.folders import Parts, write_deployment

    for line in write_deployment(swarm, output, image, kubernetes, Parts(name, site, gateway, key, allow_faults)):
        print(line)
