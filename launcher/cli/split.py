"""peerfuse split"""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from peerfuse.launcher.cli.common import Json, Seed
from peerfuse.launcher.console import print_json, print_table


def split(
    table: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or xlsx.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    sites: Annotated[int, typer.Option(min=1, max=1000, help="How many sites share the rows.")] = 5,
    skewed: Annotated[bool, typer.Option("--skewed", help="Give each site its own kind of rows.")] = False,
    task: Annotated[
        str | None, typer.Option(help="regression or classification; by default, by the target's values.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Make a trial swarm from one table: a part of the rows and a trained model for each site."""
    from peerfuse.launcher.local.folder import require_empty
    from peerfuse.launcher.local.split import split_table
    from peerfuse.tables.reading import read_table

    require_empty(output)
    summary = split_table(read_table(table), target, output, sites, skewed, task, seed)
    if as_json:
        print_json(summary)
        return
    print_table(["site", f"model ({summary['task']})", "rows"], [[n, *s.values()] for n, s in summary["sites"].items()])
    print(f"Next: peerfuse evaluate {quote(str(output / 'swarm.toml'))} {quote(str(output / 'labelled.csv'))}")
