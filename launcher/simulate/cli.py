"""peerfuse simulate"""

import logging
import signal
from collections import Counter
from typing import Annotated

import typer

from peerfuse.client.display.arguments import Json, Seed
from peerfuse.client.display.console import print_json, progress_bar


def simulate(
    runs: Annotated[
        int, typer.Option(min=1, help="How many seeds, counting up from --seed. One run tells its story.")
    ] = 1,
    seed: Seed = 0,
    agents: Annotated[int, typer.Option(min=1, max=999, help="The most agents in a swarm.")] = 50,
    as_json: Json = False,
) -> None:
    """Run the protocol on virtual time, under random faults, and check the guarantee after every step."""
    from peerfuse.launcher.simulate.trial import Trial

    logging.getLogger("peerfuse").disabled = True
    stops: list[int] = []  # an exception from a handler could land inside a simulated job's failure boundary
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stops.append(number))

    steps, refusals, answers = 0, 0, Counter[str]()
    with progress_bar("simulating") as progress:
        for done in range(runs):
            trial = Trial(seed + done, agents)
            try:
                trial.run()
            finally:
                if runs == 1 and not as_json:
                    print("\n".join(trial.story))
            if stops:
                raise typer.Exit(128 + stops[0])
            steps += trial.sim.steps
            refusals += trial.refusals
            answers += trial.answers
            progress(done + 1, runs)

    if as_json:
        totals = {"runs": runs, "steps": steps, "right_answers": answers.total(), "refusals": refusals}
        print_json(totals | {"by_job": dict(answers)})
    else:
        print(
            f"{runs:,} runs, {steps:,} steps: {answers.total():,} right answers to {len(answers)} kinds of job, "
            f"{refusals:,} refusals that the faults justify, none wrong, no hang"
        )
