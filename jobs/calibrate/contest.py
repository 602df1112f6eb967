"""Fitting candidate calibrations on some of the labelled rows, and comparing them on the others."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Rule, Weighting
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.tasks import Ballot, Predictions
from peerfuse.jobs.calibrate.caution import is_safely_better
from peerfuse.jobs.calibrate.minimise import add_up_losses, minimise
from peerfuse.jobs.evaluate.poll import recount
from peerfuse.jobs.predict.calibration.file import Tempering

FIT_SHARE = 0.4
MIN_ROWS = 30
WEIGHTS_PRIOR = 4.0  # the pull of the log-weights towards the rule's own, in rows' worth of log-likelihood
TEMPERING_PRIOR = 1.0
MAX_SHIFTED_CLASSES = 30  # with more, only the power is fitted


@dataclass(frozen=True)
class Evidence:
    """One party's labelled rows, in a random order. A member with no holdout to share has no rows, but adds up too."""

    y: Array
    ask: Callable[[Rule, Weighting], Method[Predictions]]  # the live swarm, about these rows
    ballots: Mapping[str, Ballot]  # on these rows
    sites: tuple[str, ...]  # those to weight, alike for all parties; none if single votes can't be seen


@dataclass(frozen=True)
class Candidate:
    rule: Rule
    weighting: Weighting
    said: Predictions  # about this party's rows, before any tempering
    tempering: Tempering | None = None


@dataclass(frozen=True)
class Contest:
    evidence: Evidence
    facts: Facts
    fit: Array  # whether each row is one that fits the candidates
    test: Array  # or one that judges them
    variance: float  # of the default's errors, in regression

    @classmethod
    def around(cls, default: Candidate, evidence: Evidence, facts: Facts) -> Method["Contest"]:
        answered = default.said.answered
        unit = facts.task.unit
        squares = np.nansum(default.said.losses(evidence.y)) / unit**2
        (count,) = yield from add_up_losses([float(answered.sum())])
        if count < MIN_ROWS:
            raise InputError(
                f"calibrating needs {MIN_ROWS} labelled rows or more that the swarm can predict; got {count:.0f}"
            )
        (total,) = yield from add_up(np.array([squares]))

        fit = answered & (np.cumsum(answered) <= FIT_SHARE * answered.sum())
        return cls(evidence, facts, fit, answered & ~fit, max(total / count * unit**2, 1e-300))

    def candidate(self, rule: Rule, weighting: Weighting) -> Method[Candidate]:
        """The ballots spare the models a question, if they tell all that the swarm would."""
        ballots, y = self.evidence.ballots, self.evidence.y
        if self.evidence.sites and not self.facts.densities:
            said = yield from compute(lambda: self._recount(rule, ballots, len(y), weighting))
        else:
            said = yield from self.evidence.ask(rule, weighting)
        return Candidate(rule, weighting, said)

    def tempered(self, candidate: Candidate, rows: Array | None = None) -> Method[Candidate]:
        classes = self.facts.task.classes
        if not classes:
            return candidate
        shifted = classes if len(classes) <= MAX_SHIFTED_CLASSES else ()
        rows = (self.fit if rows is None else rows) & candidate.said.answered
        said, y = candidate.said.take(rows), self.evidence.y[rows]

        def tempering(theta: Array) -> Tempering:
            return Tempering(power=math.exp(theta[0]), shifts=dict(zip(shifted, theta[1:].tolist(), strict=True)))

        def row_losses(theta: Array) -> Array:
            return self.corrected(said, tempering(theta)).surprises(y, self.variance)

        theta = yield from minimise(row_losses, np.array([3] + [10] * len(shifted)), TEMPERING_PRIOR)
        return replace(candidate, tempering=tempering(theta))

    def weighted(self, candidate: Candidate) -> Method[Candidate]:
        """With a weight for each site, and the exponent of the distance, by the likelihood of the labels."""
        sites, base, y = self.evidence.sites, candidate.rule.base(self.facts), self.evidence.y[self.fit]
        ballots = {name: ballot.take(self.fit) for name, ballot in self.evidence.ballots.items()}
        exponent = self.facts.task.distance_exponent

        def weighting(theta: Array) -> Weighting:
            weights = np.exp(theta[1:] - theta[1:].mean())
            return Weighting(
                weights=dict(zip(sites, weights.tolist(), strict=True)),
                exponent=min(exponent * math.exp(theta[0]), 16) if base.needs_distance else None,
            )

        def row_losses(theta: Array) -> Array:
            said = self._recount(base, ballots, len(y), weighting(theta))
            return np.nan_to_num(self.corrected(said, candidate.tempering).surprises(y, self.variance))

        theta = yield from minimise(row_losses, np.array([3] + [8] * len(sites)), WEIGHTS_PRIOR)
        return (yield from self.tempered((yield from self.candidate(candidate.rule, weighting(theta)))))

    def total_loss(self, candidate: Candidate) -> float:
        said = self.corrected(candidate.said, candidate.tempering)
        return float(np.nansum(said.surprises(self.evidence.y, self.variance)[self.fit]))

    def safely_beats(self, challenger: Candidate, holder: Candidate) -> Method[bool]:
        rows = self.test & challenger.said.answered & holder.said.answered
        y = self.evidence.y[rows]
        new, old = (self.corrected(each.said.take(rows), each.tempering) for each in (challenger, holder))
        return is_safely_better(new, old, y, self.variance)

    def corrected(self, said: Predictions, tempering: Tempering | None) -> Predictions:
        return tempering.apply(said, self.facts.task.classes) if tempering else said

    def _recount(self, rule: Rule, ballots: Mapping[str, Ballot], count: int, weighting: Weighting) -> Predictions:
        if not ballots or not count:
            return self.facts.task.no_predictions(count)
        return recount(rule, ballots, self.facts, weighting)
