"""peerfuse calibrate"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.client.display.arguments import (
    TABLE_HELP,
    Json,
    Key,
    RuleName,
    SwarmPath,
    Target,
    Via,
    open_swarm,
    say_missing,
    warm_up,
)
from peerfuse.client.display.console import print_json, print_table, progress_bar, say
from peerfuse.errors import InputError

LABELLED_HELP = f"Rows like those that you will ask about, with their true target: {TABLE_HELP}"
AT_SITES_HELP = "Use the sites' holdouts instead. Their inputs go to every site; their labels stay."


def calibrate(
    context: typer.Context,
    swarm: SwarmPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The calibration file to write.")],
    labelled: Annotated[Path | None, typer.Argument(help=LABELLED_HELP)] = None,
    at_sites: Annotated[bool, typer.Option("--at-sites", help=AT_SITES_HELP)] = False,
    rule: RuleName = None,
    target: Target = None,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Learn the rule, the sites' weights, true probabilities, and interval widths or label sets, from labelled rows."""
    if at_sites and labelled and labelled.resolve() == swarm.resolve():  # as `evaluate` spells it: --at-sites SWARM
        labelled = None
    if at_sites == (labelled is not None):
        raise InputError("give either a file of labelled rows, or --at-sites to use the sites' holdouts")
    check_writable(output)
    if output.resolve() in [path.resolve() for path in (swarm, labelled) if path]:
        raise InputError(f"{output} is one of the inputs; write to another file")

    warm_up(context, swarm)
    from peerfuse.jobs.calibrate.ask import calibrate_swarm
    from peerfuse.jobs.predict.calibration.file import Calibrations
    from peerfuse.tables.files.read import read_table

    table = read_table(labelled) if labelled else None
    with open_swarm(context, swarm, key) as session, progress_bar("calibrating") as progress:
        learned = calibrate_swarm(session, table, target, rule, via, progress)
    learned.save(output)

    each = learned.targets if isinstance(learned, Calibrations) else {"": learned}
    say_missing({name: why for own in each.values() for name, why in own.missing.items()})
    if holdouts := dict.fromkeys(name for own in each.values() for name in own.holdouts):
        say(f"the holdout inputs of {', '.join(holdouts)} went to every site; their labels stayed at home")
    summaries = {}
    for name, own in each.items():
        corrected = ", corrected probabilities" if own.tempering else ""
        what = f"{name} and the rule" if name else "the rule"
        say(f"wrote {output} for {what} {own.rule}{corrected}, with widths from {len(own.scores):,} rows")
        summaries[name] = own.model_dump(include={"rule", "tempering", "holdouts", "missing"})
        summaries[name] |= own.weighting.model_dump()

    if as_json:
        print_json(summaries.get("") or {"targets": summaries})
    else:
        sites = dict.fromkeys(site for own in each.values() for site in own.weighting.weights)
        rows = [[site, *(own.weighting.weights.get(site) for own in each.values())] for site in sites]
        print_table(["site", *(f"weight for {name}" if name else "weight" for name in each)], rows)
