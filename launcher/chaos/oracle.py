"""What a swarm should have answered, worked out in this process with no tree, link or protocol."""

import itertools
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.protocol.faults import Faults
from peerfuse.agents.protocol.faulty_model import with_faulty_model
from peerfuse.client.result import Result
from peerfuse.client.swarm import Swarm
from peerfuse.experts.site import load_site
from peerfuse.fusion.evaluate.poll import POLL_TO_EVALUATE, PollOptions
from peerfuse.fusion.in_memory import InMemorySwarm
from peerfuse.fusion.predict.options import PredictOptions
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.predictions import Numbers, Predictions, only_where
from peerfuse.fusion.rules.table import find_rule
from peerfuse.fusion.tasks import classes_of
from peerfuse.launcher.local.swarm import read_sites
from peerfuse.tables.rows import Rows

TOLERANCE = 1e-6  # of the spread, or of a probability


class FromModels:
    """For a local swarm: loads every model again, and fuses those that the answer names."""

    def __init__(self, path: Path, swarm: Swarm, batches: list[Rows]) -> None:
        _, sites, folder = read_sites(path, {})
        self._roster, self._batches = swarm.session.roster, batches
        self._sites = {name: load_site(name, site, self._roster.target, folder) for name, site in sites.items()}
        self.expected = lru_cache(256)(self._fuse)

    def _fuse(
        self, batch: int, rule: str, members: tuple[str, ...], voters: tuple[str, ...], wrong: tuple[str, ...]
    ) -> Array:
        roster = self._roster
        swarm = InMemorySwarm(
            {name: self._sites[name] for name in members}, roster.quorum, roster.masked, roster.classes
        )
        if len(voters) < roster.quorum:  # the models work, but refuse these rows
            return np.full((len(self._batches[batch]), len(classes_of(swarm.facts.task)) or 2), np.nan)
        for name, site in swarm.sites.items():
            if name not in voters:
                swarm.sites[name] = replace(site, allow=frozenset())
            elif name in wrong:
                swarm.sites[name] = with_faulty_model(site, Faults(model="wrong"), threading.Event())
        return _columns(swarm.ask(PREDICT, PredictOptions(rows=self._batches[batch], rule=rule)).said)


def _columns(said: Predictions) -> Array:
    return np.column_stack([said.mean, said.std]) if isinstance(said, Numbers) else said.proba


class FromBallots:
    """For a deployed swarm: each site's own vote is fetched while all is well, and fused here."""

    def __init__(self, swarm: Swarm, batches: list[Rows]) -> None:
        self._facts, self._quorum = swarm.session.lineup().facts, swarm.session.roster.quorum
        replies = [swarm.session.connection.ask(POLL_TO_EVALUATE, PollOptions(rows=rows)) for rows in batches]
        self._ballots = [ballots.by_site for ballots, _ in replies]

    def expected(
        self, batch: int, rule: str, members: tuple[str, ...], voters: tuple[str, ...], wrong: tuple[str, ...]
    ) -> Array:
        ballots = {name: self._ballots[batch][name] for name in voters}
        said = find_rule(rule).base(self._facts).fuse(ballots, self._facts)
        return _columns(only_where(said, np.sum([own.ok for own in ballots.values()], axis=0) >= self._quorum))


def is_right(reference: FromModels | FromBallots, batch: int, result: Result, maybe_wrong: set[str]) -> bool:
    """A site in `maybe_wrong` has been told to play a wrong model, so that vote is also its own."""
    got = _columns(result.said)
    members, voters = tuple(sorted(result.tree)), tuple(result.contributors)
    for count in range(len(maybe_wrong) + 1):
        for chosen in itertools.combinations(sorted(maybe_wrong), count):
            expected = reference.expected(batch, result.rule, members, voters, chosen)
            slack = TOLERANCE * (1 if result.proba is not None else np.nan_to_num(expected[:, 1:]))
            if got.shape == expected.shape and np.isclose(got, expected, 1e-9, slack, equal_nan=True).all():
                return True
    return False
