"""peerfuse train"""

from pathlib import Path
from typing import Annotated, Any

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import Json, Key, ModelPath, Seed, SwarmPath, open_swarm, save_model
from peerfuse.client.display.console import print_table, progress_bar, say


def train(
    context: typer.Context,
    swarm: SwarmPath,
    output: ModelPath,
    scheme: Annotated[str, typer.Option(help="ring, weighted or average.")] = "ring",
    epochs: Annotated[int, typer.Option(help="Passes over each site's rows.")] = 1,
    iterations: Annotated[int, typer.Option(help="How often weighted and average fuse the parameters.")] = 9,
    batch_size: int = 32,
    learning_rate: Annotated[
        float, typer.Option(help="Adam's, for PyTorch. scikit-learn's models bring their own.")
    ] = 0.002,
    server: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Who validates; by default, the largest holdout.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Saved to, and resumed from; OUTPUT.checkpoint by default.")
    ] = None,
    seed: Seed = 0,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Train one model on all the sites' rows. Only its parameters travel."""
    check_writable(output)
    checkpoint = checkpoint or output.with_name(f"{output.name}.checkpoint")
    if checkpoint.exists():
        say(f"resuming from {checkpoint}")
    from peerfuse.jobs.train import ask

    with open_swarm(context, swarm, key) as session, progress_bar("training") as progress:
        how: dict[str, Any] = {"batch_size": batch_size, "learning_rate": learning_rate, "server": server, "seed": seed}
        model = ask.train(
            session, scheme, epochs=epochs, iterations=iterations, checkpoint=checkpoint, progress=progress, **how
        )
    details = save_model(model, output, as_json)
    if checkpoint.resolve() != output.resolve():
        checkpoint.unlink(missing_ok=True)
    if not as_json:
        rows = []
        for number, stage in enumerate(details["history"], 1):
            names = stage["took_part"]
            if weights := stage.get("weights"):
                names = [f"{name} ({weights.get(name, 0):.2f})" for name in names]
            rows.append(
                [number, ", ".join(names), "; ".join(f"{name}: {why}" for name, why in stage["missing"].items())]
            )
        print_table(["stage" if scheme == "ring" else "iteration", "took part", "missing"], rows)
        if details["holdout_error"] is not None:
            print(f"Error on the sites' holdouts: {details['holdout_error']:.4g}")
