"""peerfuse simulate"""

import logging
from typing import Annotated

import typer

from peerfuse.launcher.cli.common import Json, Seed
from peerfuse.launcher.console import print_json, progress_bar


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
