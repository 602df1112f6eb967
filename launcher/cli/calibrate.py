"""peerfuse calibrate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable
from peerfuse.launcher.cli.common import (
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
from peerfuse.launcher.cli.source import TABLE_HELP
from peerfuse.launcher.console import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    pass


def calibrate(
    swarm: SwarmPath,
    labelled: Annotated[
        Path, typer.Argument(help=f"Rows like those that you will ask about, with their true target: {TABLE_HELP}")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The calibration file to write.")],
    rule: RuleName = None,
    target: Target = None,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Learn a weight for each site, and interval widths or label sets, from your own labelled rows."""
    warm_up(swarm)
    from peerfuse.client.calibration import calibrate_swarm
    from peerfuse.tables.reading import read_table

    check_writable(output)
    table = read_table(labelled)
    with open_swarm(swarm, key) as running, progress_bar("calibrating") as progress:
        learned, missing = calibrate_swarm(running.session, table, target, rule, via, progress)
    say_missing(missing)
    learned.save(output)
    say(f"wrote {output} for the rule {learned.rule}, with widths from {len(learned.scores):,} rows")
    if as_json:
        print_json({"rule": learned.rule, **learned.weighting.model_dump(), "missing": missing})
    else:
        print_table(["site", "weight"], learned.weighting.weights.items())
