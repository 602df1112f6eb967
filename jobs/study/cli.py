"""peerfuse study, and peerfuse approve"""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.client.display.arguments import Key, SwarmPath, open_swarm, say_missing, warm_up
from peerfuse.client.display.console import printable, progress_bar, say
from peerfuse.errors import InputError, PeerfuseError, PeerfuseWarning

if TYPE_CHECKING:
    from peerfuse.agents.config.settings import SiteFile
    from peerfuse.jobs.study.study_file import StudyFile

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
SUFFIXES = (".html", ".xlsx", ".json")


def study(
    context: typer.Context,
    swarm: SwarmPath,
    study_file: StudyPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The report: .html, .xlsx or .json. By default it is printed.")
    ] = None,
    key: Key = None,
) -> None:
    """Run a study file's analyses over all sites' rows, and write one report."""
    if output:
        if output.suffix.lower() not in SUFFIXES:
            raise InputError(f"a report is {', '.join(SUFFIXES)}; {output} is none of those")
        check_writable(output)

    warm_up(context, swarm)
    from peerfuse.jobs.study.ask import Study
    from peerfuse.jobs.study.report.run import check_analyses, run_analyses
    from peerfuse.jobs.study.study_file import read_study_file

    file = read_study_file(study_file)
    check_analyses(file, str(study_file))
    with open_swarm(context, swarm, key) as session, progress_bar("analyses") as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", PeerfuseWarning)  # each analysis would name the same missing sites
        report = run_analyses(Study(session, file.definition), file, session.roster.name, progress)

    say_missing({name: why for result in report.results.values() for name, why in result.missing.items()})
    if output:
        from peerfuse.jobs.study.report.formats import FORMATS

        write_whole(output, FORMATS[output.suffix.lower()](report))
        say(f"wrote {output}")
    else:
        for number, result in report.results.items():
            print(f"{number}. {result!r}", *map(printable, report.sections[number - 1].tests), "", sep="\n")

    if len(report.sets_of_sites) > 1:
        say(f"warning: {report.cautions[0]}")
    failures = [(section.title, section.error) for section in report.sections if section.error]
    for title, error in failures:
        say(f"error: {title}: {error}")
    if failures:
        raise typer.Exit(max(error.exit_code for _, error in failures))


def approve(
    study_file: StudyPath,
    site: Annotated[Path, typer.Option(help="This site's own file.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without being asked.")] = False,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take an approval back.")] = False,
) -> None:
    """Show what a study would take from this site and release, and record the site's consent."""
    from peerfuse.agents.config.settings import SiteFile, read_settings
    from peerfuse.jobs.study import approval
    from peerfuse.jobs.study.study_file import read_study_file

    file, settings = read_study_file(study_file), read_settings(SiteFile, site)
    state_dir = site.parent / (settings.state_dir or "state")
    if withdraw:
        approval.withdraw(state_dir, file.definition)
        say(f"withdrew the approval of {file.name}; the agent refuses its next job")
        return

    approval.check_approvable(file.definition)
    _show(file, settings, site)
    if not yes:
        print("Approve it? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise PeerfuseError("nothing was approved; answer y, or give --yes")
    say(f"approved {file.name} until {file.until}, in {approval.approve(state_dir, file.definition)}")


def _show(file: "StudyFile", settings: "SiteFile", site: Path) -> None:
    from peerfuse.jobs.study.consent import cautions, what_is_asked

    facts = what_is_asked(file, settings)
    for name, lines in facts.items():
        for place, line in enumerate(lines):
            print(printable(f"{'' if place else name:<{max(map(len, facts))}}  {line}"))
    for text in cautions(file, settings, site):
        say(f"warning: {text}")
