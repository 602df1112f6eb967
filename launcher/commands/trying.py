"""demo, split, chaos and simulate."""

import logging
import os
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer

from peerfuse.errors import PeerfuseError
from peerfuse.launcher import nursery
from peerfuse.launcher.commands.common import Json, Key, RuleName, Seed, SwarmPath
from peerfuse.launcher.console import print_json, print_table, printable, progress_bar, say


def demo(
    sites: Annotated[int, typer.Option(min=1, max=12, help="How many agents.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the swarm to this folder; don't run it.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Run ten agent processes on DIABETES, and compare each site alone with the fusion."""
    if not output:
        nursery.start_early()
    from peerfuse.launcher.demo import print_demo, run_demo, write_demo
    from peerfuse.launcher.trial_swarm import require_empty

    if output:
        require_empty(output)
        write_demo(output, sites, seed)
        say(f"wrote {output / 'swarm.toml'}")
    else:
        (print_json if as_json else print_demo)(run_demo(sites, seed))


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
    from peerfuse.launcher.trial_swarm import require_empty, split_table
    from peerfuse.tables.reading import read_table

    require_empty(output)
    summary = split_table(read_table(table), target, output, sites, skewed, task, seed)
    if as_json:
        print_json(summary)
        return
    print_table(["site", f"model ({summary['task']})", "rows"], [[n, *s.values()] for n, s in summary["sites"].items()])
    print(f"Next: peerfuse evaluate {quote(str(output / 'swarm.toml'))} {quote(str(output / 'labelled.csv'))}")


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
    from peerfuse.launcher.chaos import Chaos
    from peerfuse.launcher.local import LocalSwarm
    from peerfuse.launcher.scenario import Scenario, random_scenario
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


def simulate(
    runs: Annotated[
        int, typer.Option(min=1, help="How many seeds, counting up from --seed. One run tells its story.")
    ] = 1,
    seed: Seed = 0,
    agents: Annotated[int, typer.Option(min=1, max=999, help="The most agents in a swarm.")] = 50,
    as_json: Json = False,
) -> None:
    """Run the protocol on virtual time, under random faults, and check the guarantee after every step."""
    from peerfuse.agents.simulation.trial import Trial

    logging.getLogger("peerfuse").disabled = True
    totals = {"runs": runs, "steps": 0, "right_answers": 0, "refusals": 0}
    with progress_bar("simulating") as progress:
        for done in range(runs):
            trial = Trial(seed + done, agents)
            try:
                trial.run()
            finally:
                if runs == 1 and not as_json:
                    print("\n".join(trial.story))
            for name, count in (
                ("steps", trial.sim.steps),
                ("right_answers", trial.answers),
                ("refusals", trial.refusals),
            ):
                totals[name] += count
            progress(done + 1, runs)
    if as_json:
        print_json(totals)
    else:
        print(
            "{runs:,} runs, {steps:,} steps: {right_answers:,} right answers, {refusals:,} refusals, "
            "none wrong, no hang".format(**totals)
        )
