"""CIGAR as published (Hoang et al. §4.1 and §4.3): gradient ascent on Eq. 1, with an estimate for each agent."""

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up
from peerfuse.fusion.tasks import NumberBallot, Numbers
from peerfuse.jobs.predict.solvers.densities import add_or_recount, log_density
from peerfuse.tables.rows import Rows

STEP = 0.5  # η, as a share of Newton's step for Gaussian experts
PROBE = 1e-4  # λ, as a share of the product's standard deviation
LEAST_PROBE = 8  # gaps between neighbouring floats, which matters for a target such as a time


def random_gradient(at_y: Array, nearby: Array, z: Array, probe: Array) -> Array:
    """Eq. 6: z/λ · log(p(y + λz) / p(y))."""
    return np.asarray(z / probe * (nearby - at_y))


def exchange(me: Seat, values: Array) -> Method[Array]:
    """Every member's values, along a new last axis. They arrive exactly: all else that is added to them is zero."""
    slots = np.zeros((*values.shape, len(me.members)))
    slots[..., me.members.index(me.name)] = values
    return add_up(slots)


def cigar(
    me: Seat, ballot: NumberBallot, rows: Rows, power: Array, tempered: bool, iterations: int, seed: int
) -> Method[tuple[Numbers, Array]]:
    """The fusion, and the trace: every agent's estimate of every row, before each iteration and after the last."""
    start, width = (ballot.peak.mode, ballot.peak.width) if ballot.peak else (ballot.mean, ballot.std)
    precision = power / width**2  # η and λ come from this
    powers, curvature, pull = yield from add_up(np.stack([power, precision, precision * start]))
    curvature = np.where(curvature > 0, curvature, 1.0)
    probe = PROBE * np.sqrt(np.where(powers > 0, powers, 1) / curvature)
    probe = np.maximum(probe, LEAST_PROBE * np.spacing(np.abs(pull / curvature)))[:, None]

    estimate = np.where(ballot.ok, start, pull / curvature)  # an agent with no vote still follows the others
    slot, draws = me.members.index(me.name), np.random.default_rng(seed)
    trace = [(yield from exchange(me, estimate))]
    for _ in range(iterations):
        y = trace[-1]
        z = draws.standard_normal((len(rows), 1))  # the same for every expert, so the noise dies at the optimum
        probed = y + probe * z
        values = yield from log_density(me, ballot, rows, np.hstack([y, probed]))
        if values is not None:
            at_y, nearby = np.hsplit(values, 2)
            values = power[:, None] * random_gradient(at_y, nearby, (probed - y) / probe, probe)  # z as rounded
        gradient = yield from add_or_recount(values, y.shape)  # Eq. 3, by Eq. 11

        # Eq. 4. The estimate is z² times the gradient, so a large z takes a shorter step, and none overshoots.
        estimate = estimate + STEP / curvature / np.maximum(z[:, 0] ** 2, 1) * gradient[:, slot]
        trace.append((yield from exchange(me, estimate)))

    variance = (powers if tempered else 1) / curvature
    return Numbers(np.median(trace[-1], axis=1), np.sqrt(variance)), np.array(trace)
