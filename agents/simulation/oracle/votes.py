"""A site's own answers, and the answer that is expected of some of them together."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.agents.simulation.oracle.closed_forms import ROUNDING, TOLERANCE, weighted_mean
from peerfuse.experts.expert import Expert
from peerfuse.tables.rows import Rows

COVERAGE = 0.9  # of the intervals that are asked for
NO_SPREAD = 1e-9  # of the size of the target: that of sites which agree exactly, and have no spread of their own


class Votes(NamedTuple):
    """Of one site. A line has a mean and a std, or a probability for each of `classes`; it is NaN for no vote."""

    values: Array
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, expert: Expert, rows: Rows) -> "Votes":
        vote = expert.vote(rows)
        return cls(np.where(vote.ok[:, None], vote.values, np.nan), expert.classes)

    def widened(self, classes: Sequence[str]) -> Array:
        """With a column for each of the swarm's classes."""
        return np.asarray(self.values @ (np.array(self.classes)[:, None] == np.array(classes)))

    def probabilities(self, classes: Sequence[str]) -> Array:
        return normalised(self.widened(classes))

    def knows(self, classes: Sequence[str]) -> Array:
        return np.isin(classes, self.classes)


class Question(NamedTuple):
    """What was asked, but for the rows."""

    rule: str
    classes: tuple[str, ...]  # none for regression
    needed: int  # voters, for a row to have a prediction
    target_range: tuple[float, float] | None = None


class Expected(NamedTuple):
    """A line has the mean, the std and the interval's ends; or a probability for each class."""

    values: Array
    slack: Array  # by which each line may be off

    def matches(self, got: Array) -> bool:
        """NaN matches NaN alone."""
        if got.shape != self.values.shape:
            return False
        close = np.abs(got - self.values) <= self.slack[:, None]
        return bool((close | (np.isnan(got) & np.isnan(self.values))).all())


def expect_classes(question: Question, proba: Array, votes: Sequence[Votes]) -> Expected:
    return Expected(_where_enough_voted(question, proba, votes), np.full(len(proba), TOLERANCE))


def expect_numbers(question: Question, mean: Array, std: Array, votes: Sequence[Votes], size: float) -> Expected:
    """The slack is a small share of the spread, however far from zero the numbers are. `size` is that of the target."""
    means, stds = np.stack([each.values for each in votes]).transpose(2, 0, 1)
    lowest, highest = np.fmin.reduce(means), np.fmax.reduce(means)
    size = np.fmax(size, np.fmax(np.abs(lowest), np.abs(highest)))
    slack = TOLERANCE * (np.nan_to_num(std) + highest - lowest) + ROUNDING * size

    nobody_knows = np.isnan(stds).all(axis=0)
    std = np.where(nobody_knows & (count_voters(votes) < 2), np.nan, std)
    slack = np.where(nobody_knows & (highest - lowest <= ROUNDING * size), NO_SPREAD * np.fmax(size, 1), slack)

    bounds = question.target_range or (-np.inf, np.inf)
    mean = np.clip(mean, *bounds)
    reach = NormalDist().inv_cdf((1 + COVERAGE) / 2) * std
    values = np.column_stack([mean, std, np.clip(mean - reach, *bounds), np.clip(mean + reach, *bounds)])
    return Expected(_where_enough_voted(question, values, votes), slack)


def with_borrowed_spreads(votes: Sequence[Votes]) -> tuple[Array, Array]:
    """The means and stds, with a line for each site.

    A voter that doesn't know its spread takes the mean variance of those that do, or else the variance of the votes.
    """
    means, stds = np.stack([each.values for each in votes]).transpose(2, 0, 1)
    voted, voters = ~np.isnan(means), count_voters(votes)
    away = means - np.fmin.reduce(means)
    of_votes = weighted_mean((away - weighted_mean(away, voted)) ** 2, voted) * voters / np.maximum(voters - 1, 1)
    of_others = weighted_mean(stds**2, ~np.isnan(stds))

    borrowed = np.where(np.isnan(of_others), np.maximum(of_votes, 1e-200), of_others)
    return means, np.where(np.isnan(stds), np.sqrt(borrowed), stds)


def count_voters(votes: Sequence[Votes]) -> Array:
    return np.asarray(np.sum([~np.isnan(each.values[:, 0]) for each in votes], axis=0))


def normalised(odds: Array) -> Array:
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def _where_enough_voted(question: Question, values: Array, votes: Sequence[Votes]) -> Array:
    return np.where(count_voters(votes)[:, None] >= question.needed, values, np.nan)
