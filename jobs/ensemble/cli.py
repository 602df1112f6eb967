"""peerfuse ensemble"""

from typing import Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import Json, Key, ModelPath, SwarmPath, open_swarm, save_model
from peerfuse.client.display.console import print_table, working


def ensemble(
    context: typer.Context,
    swarm: SwarmPath,
    output: ModelPath,
    server: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="Add whoever is connected to the ensemble that this agent keeps."),
    ] = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Collect the sites' models as ONNX, weighted by how well each does at every site."""
    check_writable(output)
    from peerfuse.jobs.ensemble import ask

    with open_swarm(context, swarm, key) as session, working("scoring the models"):
        model = ask.ensemble(session, server)
    details = save_model(model, output, as_json)
    if not as_json:
        scored = {name: sum(name in own for own in details["scores"].values()) for name in details["weights"]}
        print_table(
            ["model of", "weight", "scored by"],
            [[name, weight, scored[name]] for name, weight in details["weights"].items()],
        )
