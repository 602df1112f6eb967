"""peerfuse chaos"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from peerfuse.errors import PeerfuseError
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
    summary["leftover_processes"] = sum(map(_exists, getattr(running, "pids", {}).values()))
    (print_json if as_json else _print_chaos)(summary)
    if problems := [key for key in ("wrong", "hangs", "error", "leftover_processes") if summary[key]]:
        raise PeerfuseError("the swarm failed the test: " + ", ".join(f"{key} = {summary[key]}" for key in problems))


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _print_chaos(summary: dict[str, Any]) -> None:
    print()
    print_table(
        ["at (s)", "fault", "answering again after (s)"],
        [[e["at"], e["fault"], e["recovery"]] for e in summary["timeline"]],
    )
    print(
        "{jobs:,} jobs in {seconds:.0f} s: {right:,} right, {wrong} wrong, {no_quorum} without a quorum, "
        "{out_of_time} out of time, {error} errors, {hangs} hangs.\n"
        "Availability: answers came in {availability:.1%} of the seconds. "
        "The longest job took {longest_job:.2f} s.".format(**summary)
    )
    for when, usage in summary["usage"].items():
        if usage:
            print(f"Largest agent {when}: {usage['megabytes']:.0f} MB resident, {usage['descriptors']} descriptors.")
