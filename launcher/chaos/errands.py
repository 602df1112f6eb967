"""Any feature's jobs on real processes: the simulator's sites, whose every answer is known, and its checks."""

import random
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import networkx as nx

from peerfuse._features import built_in
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.config.settings import SwarmFile
from peerfuse.agents.simulation.errand import Errand, Kind, Scene
from peerfuse.agents.simulation.sites import Holding, Line, line_settings, number_of
from peerfuse.client.connection import Route
from peerfuse.client.session import Session
from peerfuse.errors import InputError
from peerfuse.launcher.chaos.check import Verdict
from peerfuse.launcher.chaos.summary import Answer, Judged, NoHost
from peerfuse.launcher.local.swarm import LocalSwarm
from peerfuse.topology.graphs import allowed_links

AGENTS = 5  # unless a swarm file says
COPIED = {"quorum", "masked", "peer_timeout", "model_timeout", "deadline"}


def kinds_of(name: str) -> list[Kind]:
    features = {feature.name: feature for feature in built_in() if feature.errands}
    if name not in features:
        raise InputError(f"there is no --job {name!r}; choose from {', '.join(features)}")
    feature = features[name]
    if not (kinds := [kind for part in feature.errands for kind in feature.load(part)]):
        raise InputError(f"{name} needs an extra that is not installed; see Extras in docs/reference/commands.md")
    return [kind for kind in kinds if kind.holding != "two targets"]  # one swarm serves them all, and it has one


def stand_in_names(file: SwarmFile | None) -> dict[str, str]:
    """For each of the user's agents, the site that takes its place."""
    own = list(file.agents) if file else [f"site{number}" for number in range(AGENTS)]
    return {name: f"a{number:03}" for number, name in enumerate(own)}


def stand_in_swarm(kinds: list[Kind], file: SwarmFile | None, state_dir: Path) -> LocalSwarm:
    """With the size, topology, quorum, masks and time-outs of the user's swarm."""
    holding = max((kind.holding for kind in kinds), key=get_args(Holding).index)  # each holds more than the last
    names = stand_in_names(file)
    sites = {name: replace(line_settings(name, holding), state_dir=state_dir) for name in names.values()}
    if file is None:
        return LocalSwarm(sites)
    topology = nx.relabel_nodes(allowed_links(file.topology, list(names)), names)
    return LocalSwarm(sites, topology=topology, **file.model_dump(include=COPIED))


class Errands:
    through = None

    def __init__(self, session: Session, kinds: list[Kind], seed: int) -> None:
        self._session, self._roster, self._draws = session, session.roster, random.Random(seed)
        samples = {kind: kind.draw(self._draws, self._roster) for kind in kinds}
        self._kinds = [kind for kind, errand in samples.items() if _suits(errand, self._roster)]
        self.jobs = [kind.draw.__name__.strip("_").replace("_", " ") for kind in self._kinds]
        if not self._kinds:
            raise InputError("this swarm can do none of those jobs: they refuse masks, or need three agents")

    def ask(self, turn: int) -> Answer:
        errand = self._kinds[turn].draw(self._draws, self._roster)
        try:
            route = Route(masked=_stance(errand) == "required")
            outcome, report = self._session.connection.ask(errand.job, errand.options, route)
        except InputError as error:
            if errand.host:
                raise NoHost(str(error)) from None
            raise

        def check(maybe_wrong: Collection[str]) -> Judged:
            lines = {name: Line(number_of(name)) for name in report.members}
            verdict = errand.check(outcome, Scene(self._roster, lines))
            if verdict.refusal:
                raise NoHost(verdict.refusal)
            all_once = sorted([*report.members, *report.missing]) == sorted(self._roster.agents)
            voters = [name for name in report.members if name not in verdict.absent]
            missing = sorted({*report.missing, *verdict.absent})
            return Judged(Verdict(bool(verdict.right) and all_once, "closed_form"), voters, missing)

        return check


def _stance(errand: Errand[Any]) -> str:
    return errand.job.masks_for(errand.options).stance


def _suits(errand: Errand[Any], roster: Roster) -> bool:
    return not {"refused": roster.masked, "required": len(roster.agents) < 3}.get(_stance(errand))
