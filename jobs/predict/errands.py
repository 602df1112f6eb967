"""The jobs that ask the sites' models."""

import random
from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.closed_forms import agree, fuse_numbers, weighted_mean
from peerfuse.agents.simulation.errands import Errand, Kind, Scene, Verdict, pooled_rows, some_x, votes
from peerfuse.agents.simulation.nearness import Points, floor_of, mean_distance
from peerfuse.agents.simulation.sites import Line
from peerfuse.fusion.evaluate.poll import POLL_TO_CALIBRATE, POLL_TO_EVALUATE, Ballots, PollOptions
from peerfuse.fusion.predict.options import Cigar, Fusion, PredictOptions
from peerfuse.fusion.predict.predict import PREDICT
from peerfuse.fusion.predictions import Numbers
from peerfuse.fusion.rules.ballot import NumberBallot
from peerfuse.fusion.survey.survey import SURVEY, Survey, SurveyOptions
from peerfuse.tables.rows import Rows

CIGAR_TOLERANCE = 0.05  # of the spread: it only climbs towards the peak


def predicting(x: Array, rule: str, cigar: Cigar | None = None) -> Errand[Fusion]:
    """With poe, gpoe or mean; or with support, if the sites hold rows."""

    def check(fusion: Fusion, scene: Scene) -> Verdict:
        absent = {name: note.why for name, note in fusion.abstentions.items() if note.skipped is None}
        present = scene.without(absent)
        means, stds = votes(present, x)
        voters = (~np.isnan(means)).sum(axis=0)
        needed = max(scene.roster.quorum, 3 if scene.roster.masked else 1)
        fused = _by_support(present, list(scene.lines), x) if rule == "support" else fuse_numbers(rule, means, stds)
        mean, std = np.where(voters >= needed, fused, np.nan)

        said, tolerance = fusion.said, CIGAR_TOLERANCE if cigar else 1e-6
        right = isinstance(said, Numbers) and agree(said.mean, mean, std, tolerance) and agree(said.std, std, std)
        return Verdict(right and np.array_equal(fusion.voters, voters), absent)

    return Errand(PREDICT, PredictOptions(rows=Rows.of(x[:, None]), rule=rule, cigar=cigar), check)


def _by_support(voters: Mapping[str, Line], members: list[str], x: Array) -> tuple[Array, Array]:
    """Distances are in the spread of all the members' rows, whether they vote or not."""
    scale = pooled_rows(members)[0].std()

    def points(values: Array) -> Points:
        return Points(values[:, None] / scale, np.empty((len(values), 0)))

    errors, distances = [], []
    for name, line in voters.items():
        holdout_x, holdout_y = pooled_rows([name], holdout=True)
        errors.append([np.mean((line.predict(holdout_x[:, None])[0] - holdout_y) ** 2)])
        train = points(pooled_rows([name])[0])
        distances.append(mean_distance(points(x), train, floor_of(train)))

    means, _ = votes(voters, x)
    variances: Array = np.array(
        errors
    )  # a line claims one spread for all rows, so its holdout's error takes the place of that
    weights = np.where(np.isnan(means), 0, 1 / (variances * np.array(distances) ** 4))
    return weighted_mean(means, weights), np.sqrt(weighted_mean(variances, weights))


def _predict_by_support(draws: random.Random, roster: Roster) -> Errand[Fusion]:
    return predicting(some_x(draws, roster), "support")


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
    Kind(_climb, "model", most_agents=4, how_often=0.2),
    Kind(_poll, "model"),
    Kind(_predict, "model and rows"),
    Kind(_predict_by_support, "model and rows", how_often=2),
    Kind(_survey, "model and rows"),
]
