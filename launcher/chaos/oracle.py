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
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.predict import PredictOptions, predict
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.in_memory import run_together
from peerfuse.fusion.runtime.steps import Seat
from peerfuse.fusion.survey.survey import SurveyOptions, survey
from peerfuse.launcher.local.swarm import read_sites
from peerfuse.tables.rows import Rows

TOLERANCE = 1e-6  # of the spread, or of a probability


class FromModels:
    """For a local swarm: loads every model again, and fuses those that the answer names."""

    def __init__(self, path: Path, swarm: Swarm, batches: list[Rows]) -> None:
        _, sites, folder = read_sites(path, {})
        self._roster, self._batches = swarm._roster, batches
        self._sites = {name: load_site(name, site, self._roster.target, folder) for name, site in sites.items()}
        self.expected = lru_cache(256)(self._fuse)
        self._facts = lru_cache(64)(self._survey)

    def _seat(self, name: str, members: tuple[str, ...]) -> Seat:
        return Seat(self._sites[name], members, members[0], self._roster.quorum, self._roster.masked)

    def _survey(self, members: tuple[str, ...]) -> Facts:
        job = SurveyOptions(classes=self._roster.classes)
        return Facts(
            **run_together({name: survey(self._seat(name, members), job) for name in members})[members[0]]["facts"]
        )

    def _fuse(
        self, batch: int, rule: str, members: tuple[str, ...], voters: tuple[str, ...], wrong: tuple[str, ...]
    ) -> Array:
        if len(voters) < self._roster.quorum:  # the models work, but refuse these rows
            return np.full((len(self._batches[batch]), len(self._facts(members).classes) or 2), np.nan)
        job, methods = PredictOptions.model_validate({"rows": self._batches[batch], "rule": rule}), {}
        for name in members:
            seat = replace(self._seat(name, members), refusal=None if name in voters else "it did not vote")
            if name in wrong:
                seat.site = with_faulty_model(seat.site, Faults(model="wrong"), threading.Event())
            methods[name] = predict(seat, self._facts(members), job)
        answer = run_together(methods)[members[0]]
        return np.asarray(answer["proba"]) if "proba" in answer else np.column_stack([answer["mean"], answer["std"]])


class FromBallots:
    """For a deployed swarm: each site's own vote is fetched while all is well, and fused here."""

    def __init__(self, swarm: Swarm, batches: list[Rows]) -> None:
        self._facts, self._quorum = swarm._batches.lineup().facts, swarm._roster.quorum
        answers = [swarm._connection.ask("evaluate", {"rows": rows}) for rows in batches]
        self._ballots = [{name: Ballot(**fields) for name, fields in answer["ballots"].items()} for answer in answers]

    def expected(
        self, batch: int, rule: str, members: tuple[str, ...], voters: tuple[str, ...], wrong: tuple[str, ...]
    ) -> Array:
        ballots = {name: self._ballots[batch][name] for name in voters}
        fused = rules.fuse(rule, ballots, self._facts, rules.Weighting())
        values = fused.proba if fused.proba is not None else np.column_stack([fused.mean, fused.std])  # type: ignore[list-item]
        return np.where((np.sum([b.ok for b in ballots.values()], axis=0) < self._quorum)[:, None], np.nan, values)


def is_right(reference: FromModels | FromBallots, batch: int, result: Result, maybe_wrong: set[str]) -> bool:
    """A site in `maybe_wrong` has been told to play a wrong model, so that vote is also its own."""
    got = result.proba if result.proba is not None else np.column_stack([result.prediction, result.std])  # type: ignore[list-item]
    members, voters = tuple(sorted(result.tree)), tuple(result.contributors)
    for count in range(len(maybe_wrong) + 1):
        for chosen in itertools.combinations(sorted(maybe_wrong), count):
            expected = reference.expected(batch, result.rule, members, voters, chosen)
            slack = TOLERANCE * (1 if result.proba is not None else np.nan_to_num(expected[:, 1:]))
            if got.shape == expected.shape and np.isclose(got, expected, 1e-9, slack, equal_nan=True).all():
                return True
    return False
