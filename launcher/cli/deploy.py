"""peerfuse deploy"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse.launcher.cli.common import SwarmPath


def deploy(
    swarm: SwarmPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("deployment"),
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", help="Write manifests in place of a Compose project.")
    ] = False,
    image: Annotated[str, typer.Option(help="The image built from peerfuse's Dockerfile.")] = "peerfuse:latest",
) -> None:
    """Write a Compose project, or Kubernetes manifests, with a container for each agent."""
    from peerfuse.launcher.deploy.folders import write_deployment

    for line in write_deployment(swarm, output, image, kubernetes):
        print(line)
