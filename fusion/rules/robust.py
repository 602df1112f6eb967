"""The `robust` rule: `support`, after capping what a site can claim and rejecting gross outliers.

Trimming around the median would also throw out the one site that knows the answer. So a site may stray further
from the others the nearer the row is to its own data, but never by more than the target itself varies.
"""

from dataclasses import replace

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.rules.ballot import Ballot

SUREST = 3.0  # no site counts as more than this many times as sure as the median site
OVERCLAIM = 10.0  # a site that claims this much counts as no surer, and no nearer, than the median site
GROSS = 3.0  # standard deviations
NAMED = 0.5  # the share of its weight that a site must lose to be called an outlier

Screened = tuple[dict[str, Ballot], Array, Array]  # capped ballots; the votes rejected; those that claim too much


def robust(ballots: dict[str, Ballot], facts: Facts, weighting: rules.Weighting) -> tuple[rules.Fused, Array]:
    """The fusion, and for each site how much of the weight that it claimed was denied, and how much it claimed."""
    base = ("mean" if facts.classes else "gpoe") if facts.no_support else "support"
    ok = np.array([ballot.ok for ballot in ballots.values()])
    claimed = np.array([rules.weight(base, b, rules.trust(base, name, b, weighting)) for name, b in ballots.items()])
    claimed /= np.maximum(claimed.sum(axis=0), 1e-300)
    ballots, rejected, overclaims = (_screen_classes if facts.classes else _screen_numbers)(ballots, facts, ok)
    rejected &= ok
    rejected &= 2 * rejected.sum(axis=0) < ok.sum(axis=0)  # outliers are a minority, or they are not outliers
    kept = {name: replace(b, ok=b.ok & ~out) for (name, b), out in zip(ballots.items(), rejected, strict=True)}
    denied = (claimed * (rejected | overclaims)).sum(axis=1)
    return rules.fuse(base, kept, facts, weighting), np.stack([denied, claimed.sum(axis=1)], axis=1)


def _median(values: Array, ok: Array) -> Array:
    return np.asarray(np.nanmedian(np.where(ok | ~ok.any(axis=0), values, np.nan), axis=0))


def _distances(ballots: dict[str, Ballot]) -> Array:
    return np.array([np.ones(len(b.ok)) if b.distance is None else b.distance for b in ballots.values()])


def _screen_numbers(ballots: dict[str, Ballot], facts: Facts, ok: Array) -> Screened:
    means = np.array([ballot.mean for ballot in ballots.values()])
    stds = np.array([ballot.std * ballot.error**0.5 for ballot in ballots.values()])
    distances = _distances(ballots)
    away, typical = np.abs(means - _median(means, ok)), _median(stds, ok)
    overclaims, usual = stds < typical / OVERCLAIM, _median(distances, ok)
    distances = np.where(overclaims, np.maximum(distances, usual), distances)
    # The others' errors grow with the square of their distance, so they are that much less fit to judge.
    scale = np.maximum(typical * np.maximum(usual / distances, 1) ** 2, 1.4826 * _median(away, ok))
    rejected = away > GROSS * np.minimum(scale, np.maximum(facts.y_scale or np.inf, typical))
    stds = np.where(overclaims, typical, np.maximum(stds, typical / SUREST))
    capped = {
        name: replace(b, std=stds[i], distance=distances[i], error=1.0) for i, (name, b) in enumerate(ballots.items())
    }
    return capped, rejected, overclaims


def _screen_classes(ballots: dict[str, Ballot], facts: Facts, ok: Array) -> Screened:
    """A vote is gross if the other sites that know its class, and lie about as near, all but rule that class out."""
    proba = np.array([ballot.proba for ballot in ballots.values()])
    known = np.array([ballot.known for ballot in ballots.values()])
    distances, line = _distances(ballots), np.arange(ok.shape[1])
    rejected = np.zeros_like(ok)
    for site, choice in enumerate(proba.argmax(axis=2)):
        judges = ok & known[:, choice] & (distances < 1.5 * distances[site])
        judges[site] = False
        sure = proba[site, line, choice] > 0.9
        rejected[site] = sure & (judges.sum(axis=0) >= 2) & (_median(proba[:, line, choice], judges) < 0.1)
    floor = float(np.median([ballot.error for ballot in ballots.values()])) / SUREST
    return (
        {name: replace(ballot, error=max(ballot.error, floor)) for name, ballot in ballots.items()},
        rejected,
        np.zeros_like(ok),
    )
