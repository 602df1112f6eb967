"""Counting, the kernel and the glm in the simulator."""

import random

import numpy as np

from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.jobs.distill.glm.job import GLM, GlmOptions
from peerfuse.jobs.distill.job import COUNT, Counted
from peerfuse.jobs.distill.kernel.job import DISTILL, Distilled, KernelOptions
from peerfuse.jobs.distill.kernel.model import KernelDetails
from peerfuse.jobs.distill.samples import DistillOptions


def _count(draws: random.Random, roster: Roster) -> Errand[Counted]:
    def check(counted: Counted, scene: Scene) -> Verdict:
        x, _ = pooled_rows(list(scene.lines))
        return Verdict(counted.rows.used == len(x))

    return Errand(COUNT, DistillOptions(use_labels=True), check)


def _distill(draws: random.Random, roster: Roster) -> Errand[Distilled]:
    def check(distilled: Distilled, scene: Scene) -> Verdict:
        """It is ridge regression on the pooled rows, in the units that the file states."""
        model = distilled.model
        details = model.details(KernelDetails)
        x, y = pooled_rows(list(model.info.contributors))
        z = (x - details.encoder.centres[0]) / details.encoder.scales[0]
        y = (y - details.y[0]) / details.y[1]
        slope = np.sum((z - z.mean()) * y) / (np.sum((z - z.mean()) ** 2) + details.ridge)
        right = agree(model.arrays["weights"][:, 0], np.array([y.mean() - slope * z.mean(), slope]), 1.0)
        return Verdict(right and {*model.info.contributors, *model.info.missing} == {*scene.lines}, model.info.missing)

    return Errand(DISTILL, KernelOptions(surrogate="linear", use_labels=True), check)


def _glm(draws: random.Random, roster: Roster) -> Errand[Distilled]:
    def check(distilled: Distilled, scene: Scene) -> Verdict:
        """It is least squares on the pooled rows."""
        model = distilled.model
        slope, intercept = np.polyfit(*pooled_rows(list(scene.without(model.info.missing))), deg=1)
        return Verdict(agree(model.arrays["estimates"], np.array([intercept, slope]), 1.0), model.info.missing)

    return Errand(GLM, GlmOptions(use_labels=True, family="gaussian"), check)


KINDS = [
    Kind(_count, "model and rows"),
    Kind(_distill, "model and rows", most_agents=6, how_often=0.5),
    Kind(_glm, "model and rows", most_agents=5),
]
