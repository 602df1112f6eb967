"""peerfuse demo"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import Json, Seed
from peerfuse.client.display.console import print_json, say
from peerfuse.launcher.local import nursery


def demo(
    sites: Annotated[int, typer.Option(min=1, max=12, help="How many agents.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the swarm to this folder; don't run it.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run ten agent processes on DIABETES, and compare each site alone with the fusion."""
    if not output:
        nursery.start_early()
    from peerfuse.launcher.local.demo import print_demo, run_demo, write_demo
    from peerfuse.launcher.local.split import require_empty

    if output:
        require_empty(output)
        write_demo(output, sites, seed)
        say(f"wrote {output / 'swarm.toml'}")
    else:
        (print_json if as_json else print_demo)(run_demo(sites, seed))
