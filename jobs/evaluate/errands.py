"""Evaluations in the simulator."""

import random
from typing import Any

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows, some_x, votes
from peerfuse.agents.simulation.oracle.closed_forms import agree, fuse_numbers
from peerfuse.fusion.runtime.job import Job
from peerfuse.fusion.runtime.model_file import ModelInfo, Stored
from peerfuse.fusion.tasks import NumberBallot, Regression
from peerfuse.jobs.evaluate.job import (
    EVALUATE_AT_SITE,
    SCORE,
    HoldoutOptions,
    HoldoutOutcome,
    ModelScores,
    ScoreOptions,
)
from peerfuse.jobs.evaluate.poll import POLL_TO_EVALUATE, Ballots, PollOptions
from peerfuse.jobs.evaluate.scores import NO_RIVAL, Standard
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.tables.rows import Rows

A_LINE: dict[str, Any] = {  # the details of a model file with one layer
    "activation": "identity",
    "output": "identity",
    "holdout_error": None,
    "recipe": {"scheme": "ring"},
    "scaling": {"columns": ["0"], "classes": []},
    "history": [],
}


def polling(job: Job[PollOptions, Ballots], draws: random.Random, roster: Roster) -> Errand[Ballots]:
    x = some_x(draws, roster)

    def check(polled: Ballots, scene: Scene) -> Verdict:
        absent = {name: ballot.failure for name, ballot in polled.by_site.items() if ballot.failure}
        right = polled.by_site.keys() == scene.lines.keys()
        for name, ballot in polled.by_site.items():
            if right and name not in absent:
                mean, std = scene.lines[name].predict(x[:, None])
                right = isinstance(ballot, NumberBallot) and agree(ballot.predictions().mean, mean, std)
        return Verdict(right, absent)

    return Errand(job, PollOptions(rows=Rows.of(x[:, None])), check)


def _poll(draws: random.Random, roster: Roster) -> Errand[Ballots]:
    return polling(POLL_TO_EVALUATE, draws, roster)


def _evaluate(draws: random.Random, roster: Roster) -> Errand[HoldoutOutcome]:
    host, rule = draws.choice(list(roster.agents)), draws.choice(["poe", "gpoe", "mean"])
    x, y = pooled_rows([host], holdout=True)

    def check(outcome: HoldoutOutcome, scene: Scene) -> Verdict:
        scores = outcome.scores
        if scores is None:
            return Verdict(right=True, refusal=outcome.why or "the host is missing")

        means, stds = votes(scene.without(scores.silent), x)
        fused, _ = fuse_numbers(rule, means, stds)
        error = np.sqrt(np.mean((fused - y) ** 2))
        right = scores.fusion.rows == len(y) and agree(np.array(scores.fusion.values["error"]), error, 1.0)
        return Verdict(right, scores.silent)

    options = HoldoutOptions(host=host, rule=rule, adjustment=Adjustment(), standard=Standard(task=Regression()))
    return Errand(EVALUATE_AT_SITE, options, check, host)


def _score(draws: random.Random, roster: Roster) -> Errand[ModelScores]:
    slope, intercept = draws.random(), draws.random()
    info = ModelInfo(kind="trained", columns=("0",), named=False, details=A_LINE)
    model = Stored(info=info, arrays={"weights0": np.array([[slope]]), "bias0": np.array([intercept])})

    def check(scores: ModelScores, scene: Scene) -> Verdict:
        if {*scores.sites, *scores.absent} != {*scene.lines}:
            return Verdict(False)

        right = True
        for name, said in scores.sites.items():
            x, y = pooled_rows([name], holdout=True)
            misses = np.array([scene.lines[name].predict(x[:, None])[0], slope * x + intercept]) - y
            right &= agree(
                np.array([(said.own or NO_RIVAL).value("rmse"), said.fusion.values["rmse"]]),
                np.sqrt(np.mean(misses**2, axis=1)),
                1.0,
            )
        return Verdict(right, scores.absent)

    return Errand(SCORE, ScoreOptions(model=model), check)


KINDS = [
    Kind(_poll, "model", how_often=0.5),
    Kind(_evaluate, "model and rows", most_agents=8),
    Kind(_score, "model and rows"),
]
