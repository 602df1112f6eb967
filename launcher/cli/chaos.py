"""peerfuse chaos"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.errors import PeerfuseError
from peerfuse.launcher.chaos.summary import Summary
from peerfuse.launcher.cli.common import Json, Key, RuleName, Seed, SwarmPath
from peerfuse.launcher.console import print_json, print_table, printable, say


def chaos(
    swarm: SwarmPath,
    rows: Annotated[Path, typer.Argument(help="Rows to ask about; the first few dozen are used.")],
    scenario: Annotated[Path | None, typer.Option(help="A TOML scenario; without one, faults are random.")] = None,
    seconds: Annotated[
        float | None, typer.Option(min=1, max=604800, help="How long to run; 30 for random faults.")
    ] = None,
    seed: Seed = 0,
    rule: RuleName = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Inject faults while asking without pause. Exits with 1 on a wrong answer, a hang or a leftover process."""
    from peerfuse.agents.config.settings import SwarmFile, read_settings
    from peerfuse.client.connecting import connect
    from peerfuse.launcher.chaos.processes import count_alive
    from peerfuse.launcher.chaos.run import Chaos
    from peerfuse.launcher.chaos.scenario import Scenario, random_scenario
    from peerfuse.launcher.local.swarm import LocalSwarm
    from peerfuse.tables.reading import read_table

    file, table = read_settings(SwarmFile, swarm), read_table(rows)
    if scenario:
        plan = read_settings(Scenario, scenario)
        plan = plan.model_copy(update={"seconds": seconds or plan.seconds})
    else:
        plan = random_scenario(list(file.agents), seconds or 30, file.peer_timeout, seed, local=not file.deployed)

    tell = say if as_json else lambda line: print(printable(line), flush=True)
    with connect(swarm, key) if file.deployed else LocalSwarm(swarm) as running:
        summary = Chaos(running, swarm, table, rule, seed, tell).run(plan)
    if isinstance(running, LocalSwarm):
        summary = replace(summary, leftover_processes=count_alive(running.pids.values()))

    if as_json:
        print_json(asdict(summary))
    else:
        _print_summary(summary)
    if summary.failures:
        counts = ", ".join(f"{name} = {count}" for name, count in summary.failures.items())
        raise PeerfuseError(f"the swarm failed the test: {counts}")


def _print_summary(summary: Summary) -> None:
    from peerfuse.launcher.chaos.checking import CHECKS

    print()
    print_table(
        ["at (s)", "fault", "answering again after (s)"],
        [[entry.at, entry.fault, entry.recovery] for entry in summary.timeline],
    )
    print(
        f"{summary.jobs:,} jobs in {summary.seconds:.0f} s: {summary.right:,} right, {summary.wrong} wrong, "
        f"{summary.no_quorum} without a quorum, {summary.out_of_time} out of time, {summary.error} errors, "
        f"{summary.hangs} hangs."
    )
    for check, how in CHECKS.items():
        if count := summary.checks.get(check):
            print(f"{count:,} answers were checked {how}.")
    print(
        f"Availability: answers came in {summary.availability:.1%} of the seconds. "
        f"The longest job took {summary.longest_job:.2f} s."
    )
    for when, usage in (("before", summary.usage.before), ("after", summary.usage.after)):
        if usage:
            print(f"Largest agent {when}: {usage.megabytes:.0f} MB resident, {usage.descriptors} descriptors.")
