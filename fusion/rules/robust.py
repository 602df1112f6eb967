"""`robust`: `support`, after capping what a site can claim and rejecting gross outliers.

Trimming around the median would also throw out the one site that knows the answer. So a site may stray further
from the others the nearer the row is to its own data, but never by more than the target itself varies.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.rules.base import Overruled, ScreeningRule, SummedRule, Weighting
from peerfuse.fusion.rules.gpoe import GeneralisedProduct
from peerfuse.fusion.rules.mean import PlainAverage
from peerfuse.fusion.rules.support import Support
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.tasks import Ballot, ClassBallot, Classification, NumberBallot, Regression

SUREST = 3.0  # no site counts as more than this many times as sure as the median site
OVERCLAIM = 10.0  # a site that claims this much counts as no surer, and no nearer, than the median site
GROSS = 3.0  # standard deviations
MAD_TO_STD = 1.4826
PLAIN_RULES = {rule.name: rule for rule in (PlainAverage(), GeneralisedProduct())}


class Screened(NamedTuple):
    """The arrays have a line for each site, and a column for each row."""

    capped: Sequence[Ballot]
    gross: Array
    overclaimed: Array


class Robust(ScreeningRule):
    name = "robust"

    def base(self, facts: Facts) -> SummedRule:
        if not facts.no_distance:
            return Support()
        return PLAIN_RULES[facts.task.plain_rule]

    def screen(
        self, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting
    ) -> tuple[dict[str, Ballot], dict[str, Overruled]]:
        votes = list(ballots.values())
        ok = np.array([ballot.ok for ballot in votes])
        capped, gross, overclaimed = SCREENS[facts.task.name](votes, ok, facts.task)
        gross &= ok
        rejected = gross & (2 * gross.sum(axis=0) < ok.sum(axis=0))  # outliers are a minority, or they are not outliers

        base = self.base(facts)
        claimed = np.array([base.weight(name, ballot, facts, weighting) for name, ballot in ballots.items()])
        claimed /= np.maximum(claimed.sum(axis=0), 1e-300)
        denied = claimed * (rejected | overclaimed)

        kept: dict[str, Ballot] = {}
        overruled: dict[str, Overruled] = {}
        for site, name in enumerate(ballots):
            kept[name] = replace(capped[site], ok=ok[site] & ~rejected[site])
            overruled[name] = Overruled(float(denied[site].sum()), float(claimed[site].sum()))
        return kept, overruled


def _screen_numbers(ballots: list[NumberBallot], ok: Array, task: Regression) -> Screened:
    means = np.array([ballot.mean for ballot in ballots])
    stds = np.array([ballot.std * ballot.error**0.5 for ballot in ballots])
    distances = _distances(ballots)
    typical_std, typical_distance = _median(stds, ok), _median(distances, ok)

    overclaimed = stds < typical_std / OVERCLAIM
    stds = np.where(overclaimed, typical_std, np.maximum(stds, typical_std / SUREST))
    distances = np.where(overclaimed, np.maximum(distances, typical_distance), distances)

    # The others' errors grow with the square of their distance, so they are that much less fit to judge.
    away = np.abs(means - _median(means, ok))
    leeway = typical_std * np.maximum(typical_distance / distances, 1) ** 2
    leeway = np.maximum(leeway, MAD_TO_STD * _median(away, ok))
    leeway = np.minimum(leeway, np.maximum(task.scale or np.inf, typical_std))

    capped = [replace(own, std=stds[site], distance=distances[site], error=1.0) for site, own in enumerate(ballots)]
    return Screened(capped, away > GROSS * leeway, overclaimed)


def _screen_classes(ballots: list[ClassBallot], ok: Array, task: Classification) -> Screened:
    """A vote is gross if the other sites that know its class, and lie about as near, all but rule that class out."""
    proba = np.array([ballot.proba for ballot in ballots])
    known = np.array([ballot.known for ballot in ballots])
    distances, rows = _distances(ballots), np.arange(ok.shape[1])

    gross = np.zeros_like(ok)
    for site, choice in enumerate(proba.argmax(axis=2)):
        judges = ok & known[:, choice] & (distances < 1.5 * distances[site])
        judges[site] = False
        sure = proba[site, rows, choice] > 0.9
        ruled_out = _median(proba[:, rows, choice], judges) < 0.1
        gross[site] = sure & ruled_out & (judges.sum(axis=0) >= 2)

    least_error = float(np.median([ballot.error for ballot in ballots])) / SUREST
    capped = [replace(ballot, error=max(ballot.error, least_error)) for ballot in ballots]
    return Screened(capped, gross, np.zeros_like(ok))


SCREENS: dict[str, Callable[..., Screened]] = {"regression": _screen_numbers, "classification": _screen_classes}


def _median(values: Array, ok: Array) -> Array:
    """Over the sites that are `ok` on each row, or over all if none is."""
    return np.asarray(np.nanmedian(np.where(ok | ~ok.any(axis=0), values, np.nan), axis=0))


def _distances(ballots: Sequence[Ballot]) -> Array:
    return np.array([np.ones(len(ballot.ok)) if ballot.distance is None else ballot.distance for ballot in ballots])
