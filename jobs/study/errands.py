"""Studies in the simulator. Each is checked against plain arithmetic on the rows of the sites that it names."""

import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.agents.config.roster import Roster
from peerfuse.agents.simulation.errand import Errand, Kind, Scene, Verdict, pooled_rows
from peerfuse.agents.simulation.oracle.closed_forms import agree
from peerfuse.fusion.runtime.job import Job
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.regression.by_site import BY_SITE, BySiteOptions, OwnEstimate, SiteEstimates
from peerfuse.jobs.study.regression.fit import FIT, Fitted
from peerfuse.jobs.study.regression.propensity import PROPENSITY, Propensities, PropensityOptions
from peerfuse.jobs.study.regression.specification import CoxModel, FitOptions, GlmModel
from peerfuse.jobs.study.regression.validate import VALIDATE, Score, Validation
from peerfuse.jobs.study.sites.curves import CURVES, CurveOptions, Curves
from peerfuse.jobs.study.sites.sieve import Analysed
from peerfuse.jobs.study.sites.table_one import FLOW, TABLE_ONE, FlowOptions, TableOne, TableOneOptions

Outcome = TypeVar("Outcome", bound=Analysed)

# `noise` has nothing to do with x or y, and lies between 0 and 1.
STUDY = Definition(where=("x < 0",), derive={"x": "`0`", "y": "target", "noise": "abs(x) * 1000 % 1"})
LINE = GlmModel(formula="y ~ x")
TOLERANCE = 1e-6


def _noise(x: Array) -> Array:
    return np.asarray(np.abs(x) * 1000 % 1)


def _errand(job: Job[Any, Outcome], options: Frozen, is_right: Callable[[Outcome, list[str]], bool]) -> Errand[Outcome]:
    def check(outcome: Outcome, scene: Scene) -> Verdict:
        provenance = outcome.provenance
        present = list(scene.without(provenance.missing))
        counted = sorted(provenance.versions) == sorted(present) and provenance.count.used == len(
            pooled_rows(present)[0]
        )
        return Verdict(counted and is_right(outcome, present), provenance.missing)

    return Errand(job, options, check)


def _flow(draws: random.Random, roster: Roster) -> Errand[Analysed]:
    def is_right(outcome: Analysed, sites: list[str]) -> bool:
        return [step.rows for step in outcome.provenance.flow] == [len(pooled_rows(sites)[0])] * 2

    return _errand(FLOW, FlowOptions(study=STUDY), is_right)


def _table_one(draws: random.Random, roster: Roster) -> Errand[TableOne]:
    def is_right(table: TableOne, sites: list[str]) -> bool:
        (line,), (_, y) = table.lines, pooled_rows(sites)
        found = np.concatenate([np.ravel(np.array(each, float)) for each in (line.mean, line.std, line.quartiles)])
        return agree(found, np.array([y.mean(), y.std(ddof=1), *np.percentile(y, [25, 50, 75])]), y.std())

    return _errand(TABLE_ONE, TableOneOptions(study=STUDY, columns=("y",)), is_right)


def _linear_regression(draws: random.Random, roster: Roster) -> Errand[Fitted]:
    def is_right(fit: Fitted, sites: list[str]) -> bool:
        return agree(fit.estimates.values[::-1], np.polyfit(*pooled_rows(sites), deg=1), 1.0)

    return _errand(FIT, FitOptions(study=STUDY, model=LINE), is_right)


def _cox_regression(draws: random.Random, roster: Roster) -> Errand[Fitted]:
    def is_right(fit: Fitted, sites: list[str]) -> bool:
        """At the optimum, each event's x is on the whole the mean of those then at risk at its site."""
        excess = 0.0
        for x, _ in (pooled_rows([name]) for name in sites):
            at_risk = (_noise(x) >= _noise(x)[:, None]) * np.exp(fit.estimates.values[0] * x)
            excess += np.sum(x - at_risk @ x / at_risk.sum(axis=1))
        return abs(excess) < TOLERANCE

    return _errand(FIT, FitOptions(study=STUDY, model=CoxModel(formula="x", time="noise", event="x < 0")), is_right)


def _curves(draws: random.Random, roster: Roster) -> Errand[Curves]:
    def is_right(curves: Curves, sites: list[str]) -> bool:
        """With no censoring, the incidence is the share of the times that have passed."""
        (curve,), times = curves.curves, _noise(pooled_rows(sites)[0])
        return len(curve.times) > 1 and agree(curve.incidence, np.mean(times <= curve.times[:, None], axis=1), 1.0)

    return _errand(CURVES, CurveOptions(study=STUDY, time="noise", event="x < 0"), is_right)


def _propensity(draws: random.Random, roster: Roster) -> Errand[Propensities]:
    def is_right(found: Propensities, sites: list[str]) -> bool:
        """Overlap weights balance the terms exactly."""
        untreated, treated = found.arms
        counted = treated.rows == np.sum(_noise(pooled_rows(sites)[0]) > 0.5)
        return bool(counted) and agree(untreated.weighted_means, treated.weighted_means, 1.0, TOLERANCE)

    return _errand(PROPENSITY, PropensityOptions(study=STUDY, formula="noise > 0.5 ~ x", estimand="overlap"), is_right)


def _by_site(draws: random.Random, roster: Roster) -> Errand[SiteEstimates]:
    def is_right(found: SiteEstimates, sites: list[str]) -> bool:
        estimates = [own.estimate if isinstance(own := found.sites[name], OwnEstimate) else np.nan for name in sites]
        return agree(np.array(estimates), np.array([np.polyfit(*pooled_rows([name]), deg=1)[0] for name in sites]), 1.0)

    return _errand(BY_SITE, BySiteOptions(study=STUDY, model=LINE, term="x"), is_right)


def _validation(draws: random.Random, roster: Roster) -> Errand[Validation]:
    def is_right(found: Validation, sites: list[str]) -> bool:
        """A site's calibration slope is its own line's slope, over that of the others' line."""
        own_slopes = [np.polyfit(*pooled_rows([name]), deg=1)[0] for name in sites]
        others = [np.polyfit(*pooled_rows([each for each in sites if each != name]), deg=1)[0] for name in sites]
        slopes = [own.slope if isinstance(own := found.sites[name], Score) else np.nan for name in sites]
        return agree(np.array(slopes) * others, np.array(own_slopes), 1.0, TOLERANCE)

    return _errand(VALIDATE, FitOptions(study=STUDY, model=LINE), is_right)


KINDS = [
    Kind(draw, "model and rows", most_agents=5, how_often=0.5)
    for draw in (_flow, _table_one, _linear_regression, _cox_regression, _curves, _propensity, _by_site, _validation)
]
