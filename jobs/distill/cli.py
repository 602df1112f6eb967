"""peerfuse distill"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import (
    Json,
    Key,
    ModelPath,
    RuleName,
    Seed,
    SwarmPath,
    Via,
    open_swarm,
    save_model,
    warm_up,
)
from peerfuse.client.display.console import print_table, printable, progress_bar, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.client.estimator import FusedModel
    from peerfuse.jobs.distill.run import Estimate

COLUMNS_SHOWN = 10


def distill(
    context: typer.Context,
    swarm: SwarmPath,
    output: ModelPath,
    probes: Annotated[
        Path | None, typer.Option(help="Unlabelled rows to imitate the swarm on; else the sites' own.")
    ] = None,
    surrogate: Annotated[
        str, typer.Option(help="auto blends forest, kernel and penalised. Or one of those, glm, linear or neural.")
    ] = "auto",
    solver: Annotated[str, typer.Option(help="auto, or colbi for the paper's iteration.")] = "auto",
    use_labels: Annotated[bool, typer.Option("--use-labels", help="Sites that allow it add their labels.")] = False,
    family: Annotated[
        str | None, typer.Option(help="gaussian, binomial or poisson; by default it follows the target.")
    ] = None,
    site_effects: Annotated[bool, typer.Option("--site-effects", help="A glm gives each site an intercept.")] = False,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="The class whose odds a glm gives.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="Make a differentially private forest, and spend this of each site's budget.")
    ] = None,
    delta: Annotated[float | None, typer.Option(help="With --epsilon; 1e-6 by default.")] = None,
    rule: RuleName = None,
    iterations: Annotated[int, typer.Option(help="For the colbi solver.")] = 60,
    schedule: Annotated[str | None, typer.Option(help="once, or rounds as in the paper.")] = None,
    trace: Annotated[
        Path | None, typer.Option(help="Write each agent's distance from the end, by colbi iteration.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Saved to, and resumed from; OUTPUT.checkpoint by default.")
    ] = None,
    seed: Seed = 0,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Distil the swarm into one model file that predicts with no agent and no network."""
    warm_up(context, swarm)
    import numpy as np
    import pandas as pd

    from peerfuse.tables.files.read import read_table
    from peerfuse.tables.files.write import write_table

    if trace and solver != "colbi":
        raise InputError("--trace needs --solver colbi")
    for path in filter(None, (output, trace)):
        check_writable(path)
    rows = read_table(probes) if probes else None

    from peerfuse.jobs.distill import ask

    checkpoint = checkpoint or output.with_name(f"{output.name}.checkpoint")
    if checkpoint.resolve() == output.resolve():
        raise InputError("--checkpoint and --output need a file each")
    if checkpoint.exists():
        say(f"resuming from {checkpoint}")
    with open_swarm(context, swarm, key) as session, progress_bar("distilling") as progress:
        model = ask.distill(
            session,
            rows,
            surrogate=surrogate,
            solver=solver,
            use_labels=use_labels,
            family=family,
            site_effects=site_effects,
            positive=positive,
            epsilon=epsilon,
            delta=delta,
            rule=rule,
            iterations=iterations,
            schedule=schedule,
            seed=seed,
            via=via,
            progress=progress,
            on_estimate=_say_estimate,
            checkpoint=checkpoint,
        )

    details = save_model(model, output, as_json)
    checkpoint.unlink(missing_ok=True)
    if trace and model.trace:
        away = {
            name: np.abs(own - model.stored.arrays["weights"]).max(axis=(1, 2)) for name, own in model.trace.items()
        }
        write_table(pd.DataFrame(away).rename_axis("iteration").reset_index(), trace)
    if model.targets and not as_json:
        for target in model.targets:
            print(printable(f"\n{target}"))
            _print_model(model.about(target))
            _print_errors(model.about(target).info["details"])
    elif not as_json:
        _print_model(model)
        _print_errors(details)
        if privacy := model.stored.info.privacy:
            print(
                f"Private at epsilon {privacy.epsilon:g} and delta {privacy.delta:g}, for {privacy.unit}, "
                f"against {privacy.against}."
            )


def _say_estimate(estimate: "Estimate") -> None:
    megabytes, round_trips = float(f"{max(estimate / 1e6, 0.1):.2g}"), float(f"{estimate.round_trips:.2g}")
    say(f"about {megabytes:,g} MB will pass between the sites, in about {round_trips:,g} round trips")


def _print_model(model: "FusedModel") -> None:
    from peerfuse.fusion.portable import kind_of

    kind = kind_of(model.stored)
    for line in kind.headline(model.stored).splitlines() if kind.headline else ():
        print(printable(line))
    if kind.summary:
        table = model.summary()
        shown = table.head(COLUMNS_SHOWN) if "importance" in table else table
        print_table([table.index.name, *table.columns], shown.itertuples())


def _print_errors(details: dict[str, Any]) -> None:
    if details["holdout_error"] is not None:
        tuned = "" if details["surrogate"] == "glm" else ", which also tuned it"
        print(f"Error on the sites' holdouts{tuned}: {details['holdout_error']:.4g}")
    if contest := details["beside_own_models"]:
        print(f"Error of the sites' own models there: {contest['own_error']:.4g}")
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
