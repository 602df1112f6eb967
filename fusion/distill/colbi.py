"""COLBI as published (Hoang et al. §4.2 and §4.3): imitate, and then fuse the surrogates by Eq. 9 to 12.

Agent i's term is the log-likelihood, under w, of its own surrogate's predictions at the probes, weighted by its
share of the vote there. The features are whitened on the probes, which all agents have, so that plain ascent
converges at one rate in every direction.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from peerfuse._types import Array
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.distill import imitation, theory
from peerfuse.fusion.distill.fitting import penalty, solve
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.predict.casting import ask_density
from peerfuse.fusion.predict.cigar import in_own_slot
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.runtime.steps import Method, Seat, add_up, compute, query
from peerfuse.tables.rows import Rows

STEP = {False: 0.25, True: 2.0}  # η; the softmax's curvature is at most a half
IMITATION_RIDGE = {"linear": 1e-6, "kernel": 1e-3, "neural": 1e-3}


def imitate(
    me: Seat, ballot: Ballot, probes: Rows, like: Surrogate, seed: int
) -> Method[tuple[Array, dict[str, Any] | None]]:
    """This agent's own surrogate, with the features of `like`; and for a classifier, how it fares against §5."""
    ok, ridge = ballot.ok, IMITATION_RIDGE[like.features.kind]
    if not ok.any():
        return np.zeros_like(like.weights), None
    z = like.encoder(probes)[ok]
    phi = yield from compute(lambda: like.features(z))
    if ballot.proba is not None:
        proba, fresh = ballot.proba[ok], np.arange(len(z)) % 5 == 4
        w = yield from compute(lambda: imitation.imitate_classifier(phi[~fresh], proba[~fresh], 10 * ridge))
        if not fresh.any():
            return w, None
        q = softmax(phi[fresh] @ w, axis=1)
        return w, theory.beside_measurement(
            theory.tally(q, proba[fresh]), float(theory.divergence(q, proba[fresh]).max())
        )

    psi = phi[:, : 1 + z.shape[1]]
    mean, std = (ballot.mean[ok] - like.y_centre) / like.y_scale, ballot.std[ok] / like.y_scale
    w, v = yield from compute(lambda: imitation.imitate_gaussian(phi, psi, mean, std, ridge))
    if me.site.expert.kind == "density":  # its moments were only the start
        taken, own = probes.take(ok), Ballot(ok[ok], mean, std)

        def log_density(y: Array) -> Method[Array]:
            return query(lambda: ask_density(me, own, taken, y * like.y_scale + like.y_centre))

        try:
            w, v = yield from imitation.imitate_density(phi, psi, log_density, (w, v), ridge, seed)
        except ModelFailure as failure:
            ballot.ok, ballot.failure = np.zeros_like(ok), str(failure)
    return w[:, None], None


def fuse(
    me: Seat, phi: Array, own: Array, share: Array, ridge: float, iterations: int
) -> Method[tuple[Array, float | None]]:
    """The trace of every agent's w, and its final distance from the one-sum solution, where there is one."""
    classes, slot = own.shape[1] > 1, me.members.index(me.name)
    link = partial(softmax, axis=1) if classes else np.asarray
    target, covered = link(phi @ own), (yield from add_up(share))
    pull = penalty(ridge, len(own))
    whitening = yield from compute(lambda: solve(phi.T * covered @ phi, np.eye(len(own)), ridge))

    def gradients(slots: Array) -> Array:
        """Of this agent's term, at each agent's w."""
        return np.stack(
            [phi.T @ (share[:, None] * (target - link(phi @ w))) for w in np.moveaxis(slots, -1, 0)], axis=-1
        )

    w, trace = own, []
    for _ in range(iterations):
        trace.append(slots := (yield from add_up(in_own_slot(me, w))))
        total = yield from add_up((yield from compute(partial(gradients, slots))))  # Eq. 9, by Eq. 11 and 12
        w = w + STEP[classes] * whitening @ (total[..., slot] - pull @ w)  # Eq. 10
    trace.append((yield from add_up(in_own_slot(me, w))))
    if classes:
        return np.array(trace), None
    optimum = whitening @ (yield from add_up(phi.T @ (share[:, None] * target)))
    return np.array(trace), float(np.abs(trace[-1] - optimum[..., None]).max())
