"""peerfuse disclosures"""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.client.display.arguments import Json
from peerfuse.client.display.console import print_json, print_table, printable, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from peerfuse.agents.process.disclosures import Line

HEADER = ["day (UTC)", "asker", "job", "attempts", "asker's rows", "own rows", "epsilon", "what left", "purpose"]
COLUMNS = ["day", "asker", "job", "jobs", "rows", "own_rows", "epsilon", "what", "purpose"]
EXPLAINED = (
    "A long piece of work takes many attempts. The asker's rows are those that the site's model voted on. "
    "Its own rows are those of the tables that the job drew on."
)


def disclosures(
    site: Annotated[Path, typer.Option(help="The site file, whose `state_dir` holds the record.")],
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The first day, in UTC.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write it as .html, or as a table such as .csv or .xlsx.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The site's name, if several share that `state_dir`.")] = None,
    as_json: Json = False,
) -> None:
    """Report what has left a site, to whom and why."""
    from peerfuse.agents.process.disclosures import read_record

    path = _find_record(site, name)
    if output:
        check_writable(output)
        if output.resolve() in (site.resolve(), path.resolve()):
            raise InputError(f"the report would overwrite {output}; write it to another file")
    lines, damaged = read_record(path)
    if damaged:
        say(f"warning: {damaged:,} lines of {path} can't be read, and are left out")

    days = _by_day([line for line in lines if not since or line.last >= since.replace(tzinfo=UTC)])
    title = f"What left site {path.stem.partition('-')[2]}" + (f" since {since:%Y-%m-%d}" if since else "")
    summary = _summary(days)
    if output:
        _write(output, title, summary, days)
        say(f"wrote {output}")
    if as_json:
        print_json({"disclosures": days.to_dict("records"), "unreadable_lines": damaged})
    elif not output:
        print(printable(f"{title}: {summary}"))
        if len(days):
            print_table(HEADER, days.to_numpy().tolist())


def _find_record(site: Path, name: str | None) -> Path:
    """A site file doesn't hold the site's name, but is usually named after it."""
    from peerfuse.agents.config.settings import SiteFile, read_settings
    from peerfuse.agents.process.disclosures import record_path

    folder = site.parent / (read_settings(SiteFile, site).state_dir or "state")
    found = sorted(folder.glob(record_path(Path(), "*").name))
    if (named := record_path(folder, name or site.stem)) in found:
        return named
    if len(found) == 1 and not name:
        return found[0]
    names = ", ".join(path.stem.partition("-")[2] for path in found)
    remedy = f"choose one of {names} with --name" if found else "its agent starts one there, so check `state_dir`"
    raise InputError(f"{folder} has no record of disclosures for {name or site}; {remedy}")


def _by_day(lines: list["Line"]) -> "pd.DataFrame":
    import pandas as pd

    hours = pd.DataFrame([{"day": f"{line.first:%Y-%m-%d}", **dict(line)} for line in lines], columns=COLUMNS)
    days = hours.groupby(["day", "asker", "job", "what", "purpose"], sort=False, as_index=False)
    return days.agg({"jobs": "sum", "rows": "sum", "own_rows": "max", "epsilon": "sum"})[COLUMNS].round({"epsilon": 4})


def _summary(days: "pd.DataFrame") -> str:
    if not len(days):
        return "nothing."
    spent = f", at a cost of epsilon {days.epsilon.sum():g}" if days.epsilon.any() else ""
    return f"{days.jobs.sum():,} attempts at jobs for {', '.join(days.asker.unique())}{spent}."


def _write(output: Path, title: str, summary: str, days: "pd.DataFrame") -> None:
    if output.suffix.lower() in (".html", ".htm"):
        from peerfuse.client.display import html

        parts = [html.verdict(summary), html.table(HEADER, days.to_numpy().tolist()), html.note(EXPLAINED)]
        write_whole(output, html.page(title, parts).encode())
    else:
        from peerfuse.tables.files.write import write_table

        write_table(days, output)
