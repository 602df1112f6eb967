"""peerfuse describe"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.client.display.arguments import Json, Key, SwarmPath, Via, open_swarm, say_missing, warm_up
from peerfuse.client.display.console import print_json, print_table, printable, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.jobs.describe.job import Description


def describe(
    context: typer.Context,
    swarm: SwarmPath,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML report.")] = None,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Pooled statistics of each column, and which site looks out of line."""
    if report:
        check_writable(report)
        if report.resolve() == swarm.resolve():
            raise InputError(f"{report} is the swarm file; write the report to another file")

    warm_up(context, swarm)
    from peerfuse.jobs.describe.ask import blurred_in_words, describe_swarm

    with open_swarm(context, swarm, key) as session:
        description = describe_swarm(session, via)
        name = session.roster.name

    say_missing(description.absent)
    for text in blurred_in_words(description):
        say(text)
    if report:
        from peerfuse.jobs.describe.report import description_page

        write_whole(report, description_page(description, name).encode())
        say(f"wrote {report}")
    if as_json:
        _print_as_json(description)
    else:
        _show(description)


def _print_as_json(description: "Description") -> None:
    import pandas as pd

    from peerfuse.jobs.describe.ask import FIGURES, as_records

    columns = as_records(description)
    for record in columns.values():
        if record["kind"] in ("time", "duration"):
            record |= {name: None if pd.isna(record[name]) else record[name].isoformat() for name in FIGURES}
    print_json(
        {
            "columns": columns,
            "out_of_line": [oddity._asdict() for oddity in description.oddities],
            "contributors": description.sites,
            "missing": description.absent,
        }
    )


def _show(description: "Description") -> None:
    from peerfuse.jobs.describe.ask import as_tables, oddities_in_words

    for table in as_tables(description):
        print_table(table.header, table.rows)
    for text in oddities_in_words(description) or ["No site looks out of line."]:
        print(printable(text))
