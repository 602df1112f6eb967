"""peerfuse split"""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from peerfuse.client.display.arguments import Json, Seed
from peerfuse.client.display.console import print_json, print_table
from peerfuse.errors import InputError


def split(
    table: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or xlsx.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    target: Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")] = None,
    sites: Annotated[int | None, typer.Option(min=1, max=1000, help="How many share the rows; 5 by default.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Make a site of each value, such as a centre.")] = None,
    no_models: Annotated[bool, typer.Option("--no-models", help="Make sites that only lend rows.")] = False,
    skewed: Annotated[bool, typer.Option("--skewed", help="Give each site its own kind of rows.")] = False,
    task: Annotated[
        str | None, typer.Option(help="regression or classification; by default, by the target's values.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Make a trial swarm from one table: a part of the rows, and as a rule a trained model, for each site."""
    if by and (sites or skewed):
        raise InputError("--by says which site gets each row; leave out --sites and --skewed")
    if no_models and task:
        raise InputError("--task is for the models; leave it out, or --no-models")
    if target is None and not no_models:
        raise InputError("give --target, the column to predict; or --no-models, for sites that only lend rows")
    from peerfuse.launcher.local.split import lend_rows, require_empty, split_table
    from peerfuse.tables.files.read import read_table

    require_empty(output)
    if target is None or no_models:
        summary = lend_rows(read_table(table), target, output, sites or 5, skewed, seed, by)
    else:
        summary = split_table(read_table(table), target, output, sites or 5, skewed, task, seed, by)

    made, swarm = summary["sites"].items(), quote(str(output / "swarm.toml"))
    if as_json:
        print_json(summary)
    elif no_models:
        print_table(["site", "rows"], [[name, own["rows"]] for name, own in made])
        print(f"Next: peerfuse study {swarm} study.toml -o report.html")
    else:
        print_table(["site", f"model ({summary['task']})", "rows"], [[name, *own.values()] for name, own in made])
        print(f"Next: peerfuse evaluate {swarm} {quote(str(output / 'labelled.csv'))}")
