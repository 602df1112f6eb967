"""The rules, each as docs/reference/rules.md defines it. Arrays have a line for each voter."""

from collections.abc import Mapping, Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.simulation.oracle.closed_forms import fuse_classes, fuse_numbers, weighted_mean
from peerfuse.agents.simulation.oracle.holdouts import credit, rebasing_factors, variance_factor
from peerfuse.agents.simulation.oracle.pool import Pool
from peerfuse.agents.simulation.oracle.votes import (
    Expected,
    Question,
    Votes,
    expect_classes,
    expect_numbers,
    normalised,
    with_borrowed_spreads,
)
from peerfuse.tables.rows import Rows

FROM_VOTES = ("poe", "gpoe", "mean")  # these need nothing else
DEFINED = (*FROM_VOTES, "support", "adaptive")
UNMEASURED_BRIER = 0.5


def from_votes(question: Question, votes: Sequence[Votes], target_size: float = 0.0) -> Expected:
    """Under poe, gpoe or mean."""
    if not question.classes:
        mean, std = fuse_numbers(question.rule, *with_borrowed_spreads(votes))
        return expect_numbers(question, mean, std, votes, target_size)

    proba = np.array([each.probabilities(question.classes) for each in votes])
    known = np.array([each.knows(question.classes) for each in votes])
    return expect_classes(question, fuse_classes(question.rule, proba, known), votes)


def by_definition(question: Question, votes: Mapping[str, Votes], pool: Pool, rows: Rows) -> Expected:
    """Under any rule in DEFINED. `votes` are those on `rows`."""
    if question.rule in FROM_VOTES:
        return from_votes(question, list(votes.values()), pool.target_size)

    voted = np.array([~np.isnan(each.values[:, 0]) for each in votes.values()])
    nearness = np.where(voted, [_nearness(question, pool, name, rows) for name in votes], 0)
    if not question.classes:
        mean, std = _numbers(question, votes, pool, nearness)
        return expect_numbers(question, mean, std, list(votes.values()), pool.target_size)

    fuse = _adaptive_classes if question.rule == "adaptive" else _support_classes
    return expect_classes(question, fuse(question.classes, votes, pool, nearness), list(votes.values()))


def _nearness(question: Question, pool: Pool, name: str, rows: Rows) -> Array:
    """v, at each row."""
    if pool.has_distances:
        d, k = pool.distance(name, rows), 8 if question.classes else 4
        return np.asarray(1 / d**k if question.rule == "support" else 1 / (d**k + pool.knee ** (k - 3) * d**3))
    if not question.classes:
        return np.ones(len(rows))

    known = {voter: len(set(pool.sites[voter].expert.classes)) for voter in pool.voters}
    return np.full(len(rows), min(1, known[name] / max(0.75 * max(known.values()), 1)))


def _numbers(question: Question, votes: Mapping[str, Votes], pool: Pool, nearness: Array) -> tuple[Array, Array]:
    means, stds = with_borrowed_spreads(list(votes.values()))
    misfits = np.array([[pool.sites[name].misfit] for name in votes])
    weights = np.where(nearness > 0, nearness / (stds**2 * misfits), 0)

    factors = misfits
    if question.rule == "adaptive":
        factors = np.array([variance_factor(pool.sites[name], own) for name, own in zip(votes, means, strict=True)])
    return weighted_mean(means, weights), np.sqrt(weighted_mean(stds**2 * factors, weights))


def _support_classes(classes: tuple[str, ...], votes: Mapping[str, Votes], pool: Pool, nearness: Array) -> Array:
    proba = np.array([each.probabilities(classes) for each in votes.values()])
    briers = np.array([[pool.sites[name].error or UNMEASURED_BRIER] for name in votes])
    return weighted_mean(proba, (nearness / briers)[:, :, None])


def _adaptive_classes(classes: tuple[str, ...], votes: Mapping[str, Votes], pool: Pool, nearness: Array) -> Array:
    rebased, credits = [], []
    for name, own in votes.items():
        factors = rebasing_factors(pool.sites[name], classes)
        rebased.append(normalised(own.probabilities(classes) * factors))
        credits.append([credit(pool.sites[name], classes, factors)])

    weights = (nearness * np.array(credits))[:, :, None]
    if pool.has_distances:
        return weighted_mean(np.array(rebased), weights)

    known = np.array([[own.knows(classes)] for own in votes.values()])
    scores = weighted_mean(nearness[:, :, None] * np.array(rebased), weights * known)
    return normalised(np.nan_to_num(scores))
