"""distill, ensemble and train."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse._files import check_writable
from peerfuse.errors import InputError
from peerfuse.launcher.commands.common import (
    Json,
    Key,
    RuleName,
    Seed,
    SwarmPath,
    Via,
    open_swarm,
    say_missing,
    warm_up,
)
from peerfuse.launcher.console import print_json, print_table, progress_bar, say, working

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel

ModelPath = Annotated[Path, typer.Option("--output", "-o", help="The model file to write, such as fused.npz.")]
INTERNAL = ("encoder", "members", "scaling", "y", "places", "activation", "output")


def distill(
    swarm: SwarmPath,
    output: ModelPath,
    probes: Annotated[
        Path | None, typer.Option(help="Unlabelled rows to imitate the swarm on; else the sites' own.")
    ] = None,
    surrogate: Annotated[str, typer.Option(help="kernel, linear or neural.")] = "kernel",
    solver: Annotated[str, typer.Option(help="auto, or colbi for the paper's iteration.")] = "auto",
    use_labels: Annotated[bool, typer.Option("--use-labels", help="Sites that allow it add their labels.")] = False,
    rule: RuleName = None,
    iterations: Annotated[int, typer.Option(help="For the colbi solver.")] = 60,
    schedule: Annotated[str | None, typer.Option(help="once, or rounds as in the paper.")] = None,
    trace: Annotated[
        Path | None, typer.Option(help="Write each agent's distance from the end, by colbi iteration.")
    ] = None,
    seed: Seed = 0,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Distil the swarm into one model file that predicts with no agent and no network."""
    warm_up(swarm)
    import numpy as np
    import pandas as pd

    from peerfuse.tables.reading import read_table
    from peerfuse.tables.writing import write_table

    if trace and solver != "colbi":
        raise InputError("--trace needs --solver colbi")
    for path in filter(None, (output, trace)):
        check_writable(path)
    rows = read_table(probes) if probes else None
    with open_swarm(swarm, key) as running, working("distilling"):
        how: dict[str, Any] = {"rule": rule, "iterations": iterations, "schedule": schedule, "seed": seed, "via": via}
        model = running.distill(rows, surrogate=surrogate, solver=solver, use_labels=use_labels, **how)
    details = _save(model, output, as_json)
    if trace and model.trace:
        away = {
            name: np.abs(own - model.stored.arrays["weights"]).max(axis=(1, 2)) for name, own in model.trace.items()
        }
        write_table(pd.DataFrame(away).rename_axis("iteration").reset_index(), trace)
    if not as_json:
        _print_distilled(details)


def _print_distilled(details: dict[str, Any]) -> None:
    print(f"A {details['surrogate']} surrogate with {details['features']:,} features and ridge {details['ridge']:.2g}.")
    if details["holdout_error"] is not None:
        print(f"Error on the sites' holdouts, which also tuned it: {details['holdout_error']:.4g}")
    if details.get("gap_to_one_sum") is not None:
        print(f"Every agent's weights are within {details['gap_to_one_sum']:.1g} of the one-sum solution.")
    fidelity = details["fidelity"] or {}
    if "rmse" in fidelity:
        print(
            f"Fidelity: it differs from the sites' models by {fidelity['rmse']:.4g} (RMSE, {fidelity['rows']:,} rows)."
        )
    elif fidelity:
        surrogates = {f"surrogate of {name}": own for name, own in details.get("theory", {}).items()} | {
            "this model": fidelity
        }
        print(f"\nAgreement with the sites' models, and Theorem 1 for a margin of α = {fidelity['alpha']}:")
        rows = []
        for name, own in surrogates.items():
            measured = [own[key] for key in ("agreement", "theta", "with_margin", "with_margin_disagreeing")]
            rows.append([name, *measured, f"{own['bound']:.3g}" + " (vacuous)" * own["vacuous"], own["lemma_2_probes"]])
        print_table(
            ["", "agreement", "θ (bits)", "rows with margin", "that disagree", "bound", "probes for ε = 0.01"], rows
        )


def ensemble(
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
    with open_swarm(swarm, key) as running, working("scoring the models"):
        model = running.ensemble(server)
    details = _save(model, output, as_json)
    if not as_json:
        scored = {name: sum(name in own for own in details["scores"].values()) for name in details["weights"]}
        print_table(
            ["model of", "weight", "scored by"],
            [[name, weight, scored[name]] for name, weight in details["weights"].items()],
        )


def train(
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
    with open_swarm(swarm, key) as running, progress_bar("training") as progress:
        how: dict[str, Any] = {"batch_size": batch_size, "learning_rate": learning_rate, "server": server, "seed": seed}
        model = running.train(
            scheme, epochs=epochs, iterations=iterations, checkpoint=checkpoint, progress=progress, **how
        )
    details = _save(model, output, as_json)
    if checkpoint.resolve() != output.resolve():
        checkpoint.unlink(missing_ok=True)
    if not as_json:
        rows = []
        for number, stage in enumerate(details["history"], 1):
            weights = stage.get("weights", {})
            names = [name + f" ({weights.get(name, 0):.2f})" * bool(weights) for name in stage["took_part"]]
            rows.append(
                [number, ", ".join(names), "; ".join(f"{name}: {why}" for name, why in stage["missing"].items())]
            )
        print_table(["stage" if scheme == "ring" else "iteration", "took part", "missing"], rows)
        if details["holdout_error"] is not None:
            print(f"Error on the sites' holdouts: {details['holdout_error']:.4g}")


def _save(model: "FusedModel", output: Path, as_json: bool) -> dict[str, Any]:
    model.save(output)
    say_missing(model.missing)
    say(f"wrote {output}, from {', '.join(model.contributors)}")
    info = model.info
    details = {key: value for key, value in info.pop("details").items() if key not in INTERNAL}
    if as_json:
        print_json(info | details)
    return details
