"""`chaos` on a swarm that is started here, or on a deployed one that this machine can dial."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from peerfuse.agents.config.settings import SwarmFile, read_settings
from peerfuse.connecting import connect
from peerfuse.experts.site import load_site
from peerfuse.launcher.chaos.callers import Predictions
from peerfuse.launcher.chaos.errands import Errands, kinds_of, stand_in_names, stand_in_swarm
from peerfuse.launcher.chaos.run import Chaos, count_alive
from peerfuse.launcher.chaos.scenario import Plan
from peerfuse.launcher.chaos.summary import Summary
from peerfuse.launcher.local.swarm import LocalSwarm, read_sites
from peerfuse.tables.files.read import read_table

Tell = Callable[[str], None]


def run_predictions(path: Path, rows: Path, key: Path | None, plan: Plan, tell: Tell) -> Summary:
    """By the user's own sites."""
    file, table = read_settings(SwarmFile, path), read_table(rows)
    if file.deployed:
        with connect(path, key) as deployed:
            caller = Predictions(deployed.session, table, plan.rule, None)
            return Chaos(deployed, [caller], plan, tell, knows_models=False).run()

    with LocalSwarm(path) as swarm:
        _, sites, folder = read_sites(path, {})
        loaded = {name: load_site(name, site, file.target, folder) for name, site in sites.items()}
        caller = Predictions(swarm.session, table, plan.rule, loaded)
        summary = Chaos(swarm, [caller], plan, tell, knows_models=True).run()
    return replace(summary, leftover_processes=count_alive(swarm.pids.values()))


def run_errands(job: str, path: Path | None, plan: Plan, tell: Tell) -> Summary:
    """By stand-ins for the user's sites."""
    kinds, file = kinds_of(job), read_settings(SwarmFile, path) if path else None
    names = stand_in_names(file)
    places = ", ".join(f"{stand_in} for {name}" for name, stand_in in names.items())
    tell(f"Sites whose every answer is known stand in: {places}.")
    if plan.scenario:
        plan = plan.model_copy(update={"scenario": plan.scenario.renamed(names)})

    with tempfile.TemporaryDirectory() as state_dir, stand_in_swarm(kinds, file, Path(state_dir)) as swarm:
        summary = Chaos(swarm, [Errands(swarm.session, kinds, plan.seed)], plan, tell, knows_models=False).run()
    return replace(summary, leftover_processes=count_alive(swarm.pids.values()))
