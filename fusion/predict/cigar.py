"""CIGAR as published (Hoang et al. §4.1 and §4.3): gradient ascent on Eq. 1, with an estimate for each agent."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.predict.densities import add_or_recount, log_density
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.rule import Fused
from peerfuse.fusion.runtime.steps import Method, Seat, add_up
from peerfuse.tables.rows import Rows

STEP = 0.5  # η, as a share of Newton's step for Gaussian experts
PROBE = 1e-4  # λ, as a share of the product's standard deviation


def random_gradient(at_y: Array, nearby: Array, z: Array, probe: Array) -> Array:
    """Eq. 6: z/λ · log(p(y + λz) / p(y))."""
    return np.asarray(z / probe * (nearby - at_y))


def in_own_slot(me: Seat, values: Array) -> Array:
    """A sum of these hands everyone's values to everyone, exactly: all else that is added is zero."""
    slots = np.zeros((*values.shape, len(me.members)))
    slots[..., me.members.index(me.name)] = values
    return slots


def cigar(
    me: Seat, ballot: Ballot, rows: Rows, power: Array, rule: str, iterations: int, seed: int
) -> Method[tuple[Fused, Array]]:
    """The fusion, and the trace: every agent's estimate of every row, before each iteration and after the last."""
    precision = power / (ballot.std if ballot.width is None else ballot.width) ** 2  # η and λ come from this
    start = ballot.mean if ballot.mode is None else ballot.mode
    powers, curvature, pull = yield from add_up(np.stack([power, precision, precision * start]))
    curvature = np.where(curvature > 0, curvature, 1.0)
    probe = PROBE * np.sqrt(np.where(powers > 0, powers, 1) / curvature)[:, None]
    estimate = np.where(ballot.ok, start, pull / curvature)  # an agent with no vote still follows the others
    slot, slots = me.members.index(me.name), len(me.members)
    draws, trace = np.random.default_rng(seed), []
    for _ in range(iterations):
        trace.append(y := (yield from add_up(in_own_slot(me, estimate))))
        z = draws.standard_normal((len(rows), 1))  # the same for every expert, so the noise dies at the optimum
        values = yield from log_density(me, ballot, rows, np.hstack([y, y + probe * z]))
        if values is not None:
            values = power[:, None] * random_gradient(values[:, :slots], values[:, slots:], z, probe)
        gradient = yield from add_or_recount(values, y.shape)  # Eq. 3, by Eq. 11
        # Eq. 4. The estimate is z² times the gradient, so a large z takes a shorter step, and none overshoots.
        estimate = estimate + STEP / curvature / np.maximum(z[:, 0] ** 2, 1) * gradient[:, slot]
    trace.append(y := (yield from add_up(in_own_slot(me, estimate))))
    variance = (1 if rule == "poe" else powers) / curvature
    return Fused(np.median(y, axis=1), np.sqrt(variance)), np.array(trace)
