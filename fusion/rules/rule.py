"""The rules that are one sum: each site turns its ballot into terms, and the total is read as the fusion.

    rule      weight w of a regression vote     fused variance
    poe       1/σ²                              1/Σw                    (Eq. 1)
    gpoe      1/σ²                              n/Σw
    mean      1                                 that of the mixture
    support   1/(σ² d⁴)                         Σwσ²/Σw

d is the row's distance from the site's training inputs. A model that is right to first order near its data errs
by d² away from it, so its variance grows as d⁴.
"""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.rules.ballot import Ballot

Rule = Literal["auto", "poe", "gpoe", "mean", "support", "robust"]
REGRESSION_EXPONENT = 4.0
CLASS_EXPONENT = 8.0  # steeper, because a site that never saw a row's class is sure of a wrong one
PROBABILITY_FLOOR = 1e-4  # so that no site's zero is a veto


class Weighting(Frozen):
    """What `calibrate` learns."""

    weights: dict[str, float] = Field(default_factory=dict)
    exponent: float | None = Field(default=None, ge=0, le=16)


class Fused(NamedTuple):
    mean: Array | None = None
    std: Array | None = None
    proba: Array | None = None
    lower: Array | None = None  # only where the density is not Gaussian
    upper: Array | None = None


def nearness(ballot: Ballot, exponent: float | None) -> Array:
    assert ballot.distance is not None
    default = REGRESSION_EXPONENT if ballot.proba is None else CLASS_EXPONENT
    return np.asarray(ballot.distance ** -(default if exponent is None else exponent) / ballot.error)


def trust(rule: str, name: str, ballot: Ballot, weighting: Weighting) -> Array:
    """The power that the site's density is raised to, on each row."""
    share = ballot.ok * weighting.weights[name] if name in weighting.weights else ballot.ok.astype(float)
    return np.asarray(share * nearness(ballot, weighting.exponent) if rule in ("support", "robust") else share)


def weight(rule: str, ballot: Ballot, power: Array) -> Array:
    return power if rule == "mean" or ballot.proba is not None else power / (ballot.std * ballot.std)


def terms(rule: str, ballot: Ballot, power: Array, facts: Facts) -> Array:
    """The first term is the weight. Means are taken about the pooled centre, to keep their squares small."""
    w = weight(rule, ballot, power)
    if ballot.proba is not None:
        said = _log_proba(ballot) if rule in ("poe", "gpoe") else ballot.proba
        return np.vstack([w, w * said.T])
    away = ballot.mean - facts.y_centre if facts.y_centre else ballot.mean
    if rule in ("poe", "gpoe"):
        return np.array([w, w * away])
    if rule == "mean":
        return np.array([w, w * away, w * ballot.std**2, w * away**2])
    return np.array([w, w * away, power * ballot.error])


def _log_proba(ballot: Ballot) -> Array:
    """A class that the site never saw gets the probability of its average class: no evidence either way."""
    assert ballot.proba is not None and ballot.known is not None
    return np.asarray(
        np.log(np.where(ballot.known, np.maximum(ballot.proba, PROBABILITY_FLOOR), 1 / ballot.known.sum()))
    )


def read(rule: str, total: Array, voters: Array, facts: Facts) -> Fused:
    w = np.where(total[0] > 0, total[0], np.nan)
    if facts.classes:
        proba = total[1:] / (1 if rule == "poe" else w)
        if rule in ("poe", "gpoe"):
            proba = np.exp(proba - proba.max(axis=0))
        return Fused(proba=(proba / proba.sum(axis=0)).T)
    away = total[1] / w
    if rule in ("poe", "gpoe"):
        variance = (1 if rule == "poe" else voters) / w
    elif rule == "mean":
        variance = total[2] / w + np.maximum(total[3] / w - away**2, 0)
    else:
        variance = total[2] / w
    return Fused(away + facts.y_centre, np.sqrt(variance))


def fuse(rule: str, ballots: dict[str, Ballot], facts: Facts, weighting: Weighting) -> Fused:
    """The same fusion, by someone who holds every ballot."""
    each = [terms(rule, ballot, trust(rule, name, ballot, weighting), facts) for name, ballot in ballots.items()]
    return read(rule, np.sum(each, axis=0), np.sum([ballot.ok for ballot in ballots.values()], axis=0), facts)
