"""peerfuse calibrate"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.errors import InputError
from peerfuse.launcher.cli.common import Json, Key, RuleName, SwarmPath, Target, Via, open_swarm, say_missing, warm_up
from peerfuse.launcher.cli.source import TABLE_HELP
from peerfuse.launcher.console import print_json, print_table, progress_bar, say

LABELLED_HELP = f"Rows like those that you will ask about, with their true target: {TABLE_HELP}"
AT_SITES_HELP = "Use the sites' holdouts instead. Their inputs go to every site; their labels stay."


def calibrate(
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

    warm_up(swarm)
    from peerfuse.client.calibration import calibrate_swarm
    from peerfuse.tables.reading import read_table

    table = read_table(labelled) if labelled else None
    with open_swarm(swarm, key) as running, progress_bar("calibrating") as progress:
        learned = calibrate_swarm(running.session, table, target, rule, via, progress)
    say_missing(learned.missing)
    learned.save(output)

    if learned.holdouts:
        say(f"the holdout inputs of {', '.join(learned.holdouts)} went to every site; their labels stayed at home")
    corrected = ", corrected probabilities" if learned.tempering else ""
    say(f"wrote {output} for the rule {learned.rule}{corrected}, with widths from {len(learned.scores):,} rows")
    if as_json:
        summary = learned.model_dump(include={"rule", "tempering", "holdouts", "missing"})
        print_json(summary | learned.weighting.model_dump())
    else:
        print_table(["site", "weight"], learned.weighting.weights.items())
