"""Calibrations in the simulator."""

import random

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows, votes
from peerfuse.agents.simulation.oracle.closed_forms import weighted_mean
from peerfuse.jobs.calibrate.job import CALIBRATE_AT_SITES, POLL, Calibrated, CalibrateOptions
from peerfuse.jobs.evaluate.errands import polling
from peerfuse.jobs.evaluate.poll import Ballots

SCORE_STEP, LEAST_SCORE = 0.011, 1e-3  # pooled conformal scores are rounded up to a grid


def _poll(draws: random.Random, roster: Roster) -> Errand[Ballots]:
    return polling(POLL, draws, roster)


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
    Kind(_poll, "model", how_often=0.5),
    Kind(_calibrate, "model and rows", most_agents=5),
]
