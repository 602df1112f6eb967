"""COLBI as published (Hoang et al. §4.2 and §4.3): imitate, and then fuse the surrogates by Eq. 9 to 12.

Agent i's term is the log-likelihood, under w, of its own surrogate's predictions at the probes, weighted by its
share of the vote there. The features are whitened on the probes, which all agents have, so that plain ascent
converges at one rate in every direction.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.rules.base import UNWEIGHTED, SummedRule
from peerfuse.fusion.rules.table import choose_rule
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, gather, query
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.tasks import ClassBallot, NumberBallot, Task
from peerfuse.jobs.distill import theory
from peerfuse.jobs.distill.kernel import imitation
from peerfuse.jobs.distill.kernel.fit import penalty, solve
from peerfuse.jobs.distill.kernel.model import KernelModel
from peerfuse.jobs.distill.theory import Agreement
from peerfuse.jobs.predict.options import MAX_CELLS
from peerfuse.jobs.predict.solvers.cigar import exchange
from peerfuse.jobs.predict.solvers.own_density import ask_density
from peerfuse.jobs.predict.spreads import borrow_spread
from peerfuse.jobs.predict.vote import call_roll, cast_ballot
from peerfuse.tables.rows import Rows

REGRESSION_STEP, CLASS_STEP = 0.25, 2.0  # η; the softmax's curvature is at most a half
IMITATION_RIDGE = {"linear": 1e-6, "kernel": 1e-3, "neural": 1e-3}
CLASS_RIDGE = 1e-3


class Climbed(NamedTuple):
    trace: Array  # every agent's w, before each iteration and after the last
    gap_to_one_sum: float | None  # for regression, where one sum gives the optimum
    imitation_queries: int
    later_queries: int
    agreements: dict[str, Agreement]  # of each classifier with its own surrogate
    absent: dict[str, str]


def colbi(
    me: Seat, facts: Facts, probes: Rows, like: KernelModel, rule_name: str, ridge: float, iterations: int, seed: int
) -> Method[Climbed]:
    """The paper's two stages, for new weights on the features of `like`."""
    rule = choose_rule(rule_name, facts)
    if not isinstance(rule, SummedRule):
        raise InputError(f"the colbi solver adds up gradients, which the {rule.name} rule can't screen; choose another")
    if like.weights.size * len(me.members) * (iterations + 1) > MAX_CELLS // 2:
        raise InputError("the trace would be over the limit for one job; lower the iterations")

    if not me.allows("evaluate"):
        me.withdraw("the colbi solver shows a copy of its own model, and it doesn't allow evaluate")
    ballot = yield from cast_ballot(me, facts, probes, rule.needs_distance)
    yield from borrow_spread(ballot, facts)

    queries_before, agreement = me.queries, None
    if not ballot.ok.any():
        own = np.zeros_like(like.weights)
    elif isinstance(ballot, ClassBallot):
        own, agreement = yield from _imitate_classifier(ballot, probes, like)
    else:
        own = yield from _imitate_regressor(me, ballot, probes, like, seed)
    queries_after = me.queries

    roll = yield from call_roll(me, ballot)
    weight = np.where(roll.voters >= me.needed, rule.weight(me.name, ballot, facts, UNWEIGHTED), 0)
    share = weight / np.maximum((yield from add_up(weight)), 1e-300)
    phi = yield from compute(lambda: like.features(like.encoder(probes)))
    trace, gap = yield from _fuse(me, facts.task, phi, own, share, ridge, iterations)

    during, later = yield from add_up(np.array([queries_after - queries_before, me.queries - queries_after]), COUNTS)
    return Climbed(trace, gap, int(during), int(later), (yield from gather(Agreement, agreement)), roll.absent)


def _imitate_classifier(ballot: ClassBallot, probes: Rows, like: KernelModel) -> Method[tuple[Array, Agreement | None]]:
    """This agent's own weights, and how they fare against §5 on the fifth of the probes that they weren't fitted to."""
    phi = yield from compute(lambda: like.features(like.encoder(probes)[ballot.ok]))
    proba, fresh = ballot.proba[ballot.ok], np.arange(len(phi)) % 5 == 4
    ridge = 10 * IMITATION_RIDGE[like.features.kind]
    w = yield from compute(lambda: imitation.imitate_classifier(phi[~fresh], proba[~fresh], ridge))
    if not fresh.any():
        return w, None
    q, p = softmax(phi[fresh] @ w, axis=1), proba[fresh]
    return w, theory.beside_measurement(theory.agreement_counts(q, p), float(theory.divergence(q, p).max()))


def _imitate_regressor(me: Seat, ballot: NumberBallot, probes: Rows, like: KernelModel, seed: int) -> Method[Array]:
    ok, ridge = ballot.ok, IMITATION_RIDGE[like.features.kind]
    z = like.encoder(probes)[ok]
    phi = yield from compute(lambda: like.features(z))
    psi = phi[:, : 1 + z.shape[1]]
    mean, std = (ballot.mean[ok] - like.y_centre) / like.y_scale, ballot.std[ok] / like.y_scale
    w, v = yield from compute(lambda: imitation.imitate_gaussian(phi, psi, mean, std, ridge))

    if ballot.peak:  # it is not Gaussian, so its moments were only the start
        voted_on, voting = probes.take(ok), ballot.take(ok)

        def log_density(y: Array) -> Method[Array]:
            return query(lambda: ask_density(me, voting, voted_on, y * like.y_scale + like.y_centre))

        try:
            w, v = yield from imitation.imitate_density(phi, psi, log_density, (w, v), ridge, seed)
        except ModelFailure as failure:
            ballot.fail(str(failure))
    return w[:, None]


def _fuse(
    me: Seat, task: Task, phi: Array, own: Array, share: Array, ridge: float, iterations: int
) -> Method[tuple[Array, float | None]]:
    """The trace of every agent's w, and its final distance from the one-sum solution, where there is one."""
    classifies = bool(task.classes)
    link = partial(softmax, axis=1) if classifies else np.asarray
    step, ridge = (CLASS_STEP, CLASS_RIDGE) if classifies else (REGRESSION_STEP, ridge)
    target = link(phi @ own)
    covered = yield from add_up(share)
    whitening = yield from compute(lambda: solve(phi.T * covered @ phi, np.eye(len(own)), ridge))

    def gradients(every_w: Array) -> Array:
        """Of this agent's term, at each agent's w."""
        each = [phi.T @ (share[:, None] * (target - link(phi @ w))) for w in np.moveaxis(every_w, -1, 0)]
        return np.stack(each, axis=-1)

    w, slot, pull = own, me.members.index(me.name), penalty(ridge, len(own))
    trace = [(yield from exchange(me, w))]
    for _ in range(iterations):
        total = yield from add_up((yield from compute(partial(gradients, trace[-1]))))  # Eq. 9, by Eq. 11 and 12
        w = w + step * whitening @ (total[..., slot] - pull @ w)  # Eq. 10
        trace.append((yield from exchange(me, w)))

    if classifies:
        return np.array(trace), None
    optimum = whitening @ (yield from add_up(phi.T @ (share[:, None] * target)))
    return np.array(trace), float(np.abs(trace[-1] - optimum[..., None]).max())
