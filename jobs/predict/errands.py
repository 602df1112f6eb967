"""Predictions in the simulator, and the survey that they rest on."""

import random
from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows, some_x, votes
from peerfuse.agents.simulation.oracle.closed_forms import agree, fuse_numbers, weighted_mean
from peerfuse.agents.simulation.oracle.nearness import Points, floor_of, mean_distance
from peerfuse.agents.simulation.sites import TWO_TARGETS, Line
from peerfuse.fusion.survey.job import SURVEY, Survey, SurveyOptions
from peerfuse.fusion.tasks import Numbers
from peerfuse.jobs.predict.job import PREDICT
from peerfuse.jobs.predict.options import Cigar, Fusion, PredictOptions
from peerfuse.jobs.predict.several.job import PREDICT_SEVERAL, Fusions, SeveralOptions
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


def _predict_two_targets(draws: random.Random, roster: Roster) -> Errand[Fusions]:
    x, rules = some_x(draws, roster), {target: draws.choice(["poe", "mean"]) for target in TWO_TARGETS}

    def check(fusions: Fusions, scene: Scene) -> Verdict:
        first, second = (fusions.by_target[target] for target in TWO_TARGETS)
        mirrored = second.model_copy(update={"said": Numbers(-second.said.outputs[:, 0], second.said.variance**0.5)})
        verdicts = [
            predicting(x, rule).check(own, scene) for own, rule in zip((first, mirrored), rules.values(), strict=True)
        ]
        return Verdict(all(own.right for own in verdicts), {**verdicts[0].absent, **verdicts[1].absent})

    options = SeveralOptions(rows=Rows.of(x[:, None]), coverage=0.9, rules={key: (rules[key], None) for key in rules})
    return Errand(PREDICT_SEVERAL, options, check)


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
    Kind(_predict, "model and rows"),
    Kind(_predict_by_support, "model and rows", how_often=2),
    Kind(_survey, "model and rows"),
    Kind(_predict_two_targets, "two targets"),
]
