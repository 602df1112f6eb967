"""The jobs that judge the swarm on the holdout of one site, the host."""

import random

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.closed_forms import agree, fuse_numbers, weighted_mean
from peerfuse.agents.simulation.errands import Errand, Kind, Scene, Verdict, pooled_rows, votes
from peerfuse.fusion.evaluate.adjustment import Adjustment
from peerfuse.fusion.evaluate.at_sites import EVALUATE_AT_SITE, HoldoutOptions, HoldoutOutcome
from peerfuse.fusion.evaluate.calibrate_at_sites import CALIBRATE_AT_SITES, Calibrated, CalibrateOptions
from peerfuse.fusion.evaluate.scoring import Standard
from peerfuse.fusion.tasks import Regression

SCORE_STEP, LEAST_SCORE = 0.011, 1e-3  # pooled conformal scores are rounded up to a grid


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


def _calibrate(draws: random.Random, roster: Roster) -> Errand[Calibrated]:
    host = draws.choice(list(roster.agents))
    x, y = pooled_rows([host], holdout=True)

    def check(calibrated: Calibrated, scene: Scene) -> Verdict:
        """Whatever weights it has learned, each score is that of a holdout row under gpoe with those weights."""
        learned = calibrated.calibration
        voters = scene.without(learned.missing)
        if learned.fingerprints.keys() != voters.keys():
            return Verdict(False)

        means, stds = votes(voters, x)
        weights = np.array([[learned.weighting.weights[name]] for name in voters])
        precisions = weights / stds**2
        std = np.sqrt(len(voters) / precisions.sum(axis=0))
        expected = np.maximum(np.abs(weighted_mean(means, precisions) - y) / std, LEAST_SCORE)

        off_by = np.abs(np.log(np.array(learned.scores)[:, None] / expected)).min(axis=1)
        return Verdict(bool((off_by < SCORE_STEP).all()) and len(off_by) <= len(y), learned.missing)

    return Errand(CALIBRATE_AT_SITES, CalibrateOptions(hosts=(host,), rule="gpoe"), check, host)


KINDS = [
    Kind(_evaluate, "model and rows", most_agents=8),
    Kind(_calibrate, "model and rows", most_agents=5),
]
