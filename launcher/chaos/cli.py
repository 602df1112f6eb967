"""peerfuse chaos"""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peerfuse._files import check_writable, write_whole
from peerfuse.client.display.arguments import Json, Key, RuleName, Seed
from peerfuse.client.display.console import print_json, print_table, printable, say
from peerfuse.errors import InputError, PeerfuseError

if TYPE_CHECKING:
    from peerfuse.launcher.chaos.scenario import Plan
    from peerfuse.launcher.chaos.summary import Summary


def chaos(
    swarm: Annotated[Path | None, typer.Argument(help="A swarm file. --job and --compose need none.")] = None,
    rows: Annotated[Path | None, typer.Argument(help="Rows to ask about; the first few dozen are used.")] = None,
    job: Annotated[
        str, typer.Option(help="predict; or describe, distill and so on, by stand-ins for the swarm's sites.")
    ] = "predict",
    compose: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Strike the running containers of this Compose file.")
    ] = None,
    scenario: Annotated[Path | None, typer.Option(help="A TOML scenario; without one, faults are random.")] = None,
    seconds: Annotated[
        float | None, typer.Option(min=1, max=604800, help="How long to run; 30 for random faults.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write a report, such as chaos.html.")] = None,
    seed: Seed = 0,
    rule: RuleName = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Inject faults while asking without pause. Exits with 1 on a wrong answer, a hang or a leftover process."""
    from peerfuse.agents.config.settings import read_settings
    from peerfuse.launcher.chaos.scenario import Plan, Scenario

    if output:
        if output.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"the report is a page, so name it {output.stem}.html; --json prints the figures")
        check_writable(output)
    written = read_settings(Scenario, scenario) if scenario else None
    plan = Plan(scenario=written, seconds=seconds, seed=seed, rule=rule, keeps_answers=output is not None)
    tell = say if as_json else lambda line: print(printable(line), flush=True)
    summary = _run(swarm, rows, job.lower(), compose, key, plan, tell)

    if as_json:
        print_json({name: value for name, value in asdict(replace(summary, answers=())).items() if name != "answers"})
    else:
        steps = [[entry.at, entry.fault, entry.recovery] for entry in summary.timeline]
        print()
        print_table(["at (s)", "fault", "answering again after (s)"], steps)
        print(*summary.sentences(), sep="\n")
    if output:
        from peerfuse.launcher.chaos.report import report_page

        write_whole(output, report_page(summary, f"Chaos: {job} on {compose or swarm or 'stand-in sites'}").encode())
        say(f"wrote {output}")
    if summary.failures:
        counts = ", ".join(f"{name} = {count}" for name, count in summary.failures.items())
        raise PeerfuseError(f"the swarm failed the test: {counts}")


def _run(
    swarm: Path | None,
    rows: Path | None,
    job: str,
    compose: Path | None,
    key: Path | None,
    plan: "Plan",
    tell: Callable[[str], None],
) -> "Summary":
    from peerfuse.launcher.chaos.compose import run_in_compose
    from peerfuse.launcher.chaos.processes import run_errands, run_predictions

    if compose:
        if job != "predict":
            raise InputError(f"--job {job} runs on stand-in sites, which no container holds; leave out one of the two")
        if swarm and swarm.suffix.lower() != ".toml" and not rows:
            rows = swarm
        elif swarm:
            say(f"the containers' own swarm file is used, not {swarm}")
        return run_in_compose(compose, rows, key, plan, tell)

    if job == "predict" and swarm:
        if not rows:
            raise InputError("give ROWS, a table to ask the swarm about")
        return run_predictions(swarm, rows, key, plan, tell)
    for name, given in {"ROWS": rows, "--rule": plan.rule, "--key": key}.items():
        if given:
            say(f"stand-in sites have no use for {name}")
    return run_errands(job, swarm, plan, tell)
