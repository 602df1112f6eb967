"""The jobs that ask the sites' models."""

import random

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.closed_forms import agree, fuse_numbers
from peerfuse.agents.simulation.errands import Errand, Kind, Scene, Verdict, pooled_rows, some_x, votes
from peerfuse.fusion.evaluate.poll import POLL_TO_CALIBRATE, POLL_TO_EVALUATE, Ballots, PollOptions
from peerfuse.fusion.predict.options import Cigar, Fusion, PredictOptions
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.predictions import Numbers
from peerfuse.fusion.rules.ballot import NumberBallot
from peerfuse.fusion.survey.survey import SURVEY, Survey, SurveyOptions
from peerfuse.tables.rows import Rows

CIGAR_TOLERANCE = 0.05  # of the spread: it only climbs towards the peak


def predicting(x: Array, rule: str, cigar: Cigar | None = None) -> Errand[Fusion]:
    """With poe, gpoe or mean."""

    def check(fusion: Fusion, scene: Scene) -> Verdict:
        absent = {name: note.why for name, note in fusion.abstentions.items() if note.skipped is None}
        means, stds = votes({name: line for name, line in scene.lines.items() if name not in absent}, x)
        voters = (~np.isnan(means)).sum(axis=0)
        needed = max(scene.roster.quorum, 3 if scene.roster.masked else 1)
        mean, std = np.where(voters >= needed, fuse_numbers(rule, means, stds), np.nan)

        said, tolerance = fusion.said, CIGAR_TOLERANCE if cigar else 1e-6
        right = isinstance(said, Numbers) and agree(said.mean, mean, std, tolerance) and agree(said.std, std, std)
        return Verdict(right and np.array_equal(fusion.voters, voters), absent)

    return Errand(PREDICT, PredictOptions(rows=Rows.of(x[:, None]), rule=rule, cigar=cigar), check)


def _predict(draws: random.Random, roster: Roster) -> Errand[Fusion]:
    return predicting(some_x(draws, roster), draws.choice(["poe", "poe", "poe", "gpoe", "mean"]))


def _climb(draws: random.Random, roster: Roster) -> Errand[Fusion]:
    return predicting(some_x(draws, roster), "poe", Cigar(iterations=25))


def _poll(draws: random.Random, roster: Roster) -> Errand[Ballots]:
    x = some_x(draws, roster)

    def check(polled: Ballots, scene: Scene) -> Verdict:
        absent = {name: ballot.failure for name, ballot in polled.by_site.items() if ballot.failure}
        right = polled.by_site.keys() == scene.lines.keys()
        for name, ballot in polled.by_site.items():
            if right and name not in absent:
                mean, std = scene.lines[name].predict(x[:, None])
                right = isinstance(ballot, NumberBallot) and agree(ballot.predictions().mean, mean, std)
        return Verdict(right, absent)

    return Errand(draws.choice([POLL_TO_EVALUATE, POLL_TO_CALIBRATE]), PollOptions(rows=Rows.of(x[:, None])), check)


def _survey(draws: random.Random, roster: Roster) -> Errand[Survey]:
    def check(survey: Survey, scene: Scene) -> Verdict:
        if survey.profiles.keys() != scene.lines.keys():
            return Verdict(False)
        if roster.masked and len(scene.lines) < 3:  # too few to pool anything
            return Verdict(survey.facts.centres == (0,))
        x, _ = pooled_rows(list(scene.lines))
        found = np.array([*survey.facts.centres, *survey.facts.scales])
        return Verdict(agree(found, np.array([x.mean(), x.std()]), x.std()))

    return Errand(SURVEY, SurveyOptions(), check)


KINDS = [
    Kind(_predict, "model"),
    Kind(_climb, "model", most_agents=5),
    Kind(_poll, "model"),
    Kind(_predict, "model and rows"),
    Kind(_survey, "model and rows"),
]
