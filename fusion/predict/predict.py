"""The main job: one fused prediction for each row of a batch."""

from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast
from peerfuse.fusion.predict.cigar import cigar
from peerfuse.fusion.predict.densities import Recount, search
from peerfuse.fusion.predict.roll import Roll, borrow_spread, call_roll
from peerfuse.fusion.rules import rule as rules
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.robust import robust
from peerfuse.fusion.rules.rule import Fused, Rule, Weighting
from peerfuse.fusion.runtime import masks
from peerfuse.fusion.runtime.steps import Method, Seat, Sum, Total, compute, gather
from peerfuse.tables.rows import Rows

Solver = Literal["auto", "cigar"]
UNWEIGHTED = Weighting()
MAX_ITERATIONS = 1000
MAX_CELLS = 1 << 25  # of the largest array that a job makes an agent hold
FEW_CELLS = 1 << 12  # a job so small that it costs nothing to keep while its total is on the way


class PredictOptions(Frozen):
    rows: Rows
    rule: Rule = "auto"
    solver: Solver = "auto"
    iterations: int = Field(default=40, ge=0, le=MAX_ITERATIONS)
    coverage: float = Field(default=0.9, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)
    weighting: Weighting = Field(default_factory=lambda: UNWEIGHTED)


class BallotsOptions(Frozen):
    rows: Rows


def choose_rule(rule: str, solver: str, facts: Facts) -> str:
    if solver == "cigar" and (facts.classes or rule in ("mean", "robust")):
        raise InputError(
            "the cigar solver climbs a product of densities: use it for regression with poe, gpoe or support"
        )
    if rule == "support" and facts.no_support:
        raise InputError(f"the support rule can't be used: {facts.no_support}; choose another rule")
    if rule != "auto":
        return rule
    if facts.no_support or solver == "cigar":
        return "mean" if facts.classes else "gpoe"
    return "support"


def cells_per_row(facts: Facts, members: int, rule: str, solver: str, iterations: int) -> int:
    """About how many numbers an agent holds for each row. It sets the size of a batch."""
    own = len(facts.classes) + 4 + (1000 if facts.densities else 0)
    if solver == "cigar":
        return own + members * (iterations + 3)
    return own + members * (len(facts.classes) + 4) if rule == "robust" else own


def predict(me: Seat, facts: Facts, job: PredictOptions) -> Method[dict[str, Any]]:
    rule, rows = choose_rule(job.rule, job.solver, facts), job.rows
    if job.solver == "cigar" or rule == "robust":
        me.refuse_masks("the robust rule" if rule == "robust" else "the cigar solver")
    if len(rows) * cells_per_row(facts, len(me.members), rule, job.solver, job.iterations) > MAX_CELLS:
        raise InputError("the batch is over the limit for one job; ask for fewer rows at a time")
    ballot = yield from cast(me, facts, rows, rule in ("support", "robust") and not facts.no_support)
    iterative = job.solver == "cigar" or (facts.densities and rule in ("poe", "gpoe", "support"))
    extras: dict[str, Any] = {"rule": rule}
    while True:
        roll = (yield from call_roll(me, ballot)) if me.masked or iterative else None
        if facts.unsure:
            extras["no_spread"] = yield from borrow_spread(ballot, facts.y_centre)
        power = rules.trust(rule, me.name, ballot, job.weighting) if rule != "robust" else ballot.ok
        try:
            if job.solver == "cigar":
                fused, extras["trace"] = yield from cigar(me, ballot, rows, power, rule, job.iterations, job.seed)
            elif iterative:
                fused = yield from search(me, ballot, rows, power, rule, job.coverage)
            elif rule == "robust":
                fused, roll, extras["rejected"] = yield from _robust(me, facts, ballot, job)
            else:
                terms, note = _terms(me, facts, rule, ballot, power), None if roll else ballot.note(False)
                total: Total = yield Sum(terms, note, terms.size + rows.values.size <= FEW_CELLS)
                if not me.opens:
                    return {"total": total.values}
                roll = roll or Roll.read(me, total.notes, len(rows))
                fused = rules.read(rule, total.values, roll.voters, facts)
        except Recount:
            continue
        assert roll is not None
        return _answer(me, fused, roll, job.coverage, extras)


def _terms(me: Seat, facts: Facts, rule: str, ballot: Ballot, power: Array) -> Array:
    terms = rules.terms(rule, ballot, power, facts)
    if me.masked and (terms[0][ballot.ok] < masks.SMALLEST_WEIGHT).any():
        raise InputError(f"site {me.name}: a weight is too small for masked sums to hold; rescale the target")
    return terms


def _robust(me: Seat, facts: Facts, ballot: Ballot, job: PredictOptions) -> Method[tuple[Fused, Roll, dict[str, Any]]]:
    ballots = yield from _share(ballot)
    notes = {name: note for name, other in ballots.items() if (note := other.note(False))}
    roll = Roll.read(me, notes, len(job.rows))
    if not me.opens:
        return Fused(), roll, {}
    working = {name: other for name, other in ballots.items() if other.failure is None}
    fused, weights = yield from compute(lambda: robust(working, facts, job.weighting))
    return fused, roll, dict(zip(working, weights.tolist(), strict=True))


def _share(ballot: Ballot) -> Method[dict[str, Ballot]]:
    notes = yield from gather(vars(ballot) | {"span": None, "mode": None, "width": None})
    return {name: Ballot(**note) for name, note in notes.items()}


def _answer(me: Seat, fused: Fused, roll: Roll, coverage: float, extras: dict[str, Any]) -> dict[str, Any]:
    if fused.mean is not None and fused.std is not None and fused.lower is None:
        std = np.where(extras.pop("no_spread"), np.nan, fused.std) if "no_spread" in extras else fused.std
        reach = NormalDist().inv_cdf((1 + coverage) / 2) * std
        fused = Fused(fused.mean, std, lower=fused.mean - reach, upper=fused.mean + reach)
    arrays = {name: values for name, values in fused._asdict().items() if values is not None}
    if (short := roll.voters < me.needed).any():
        arrays = {name: np.where(short, np.nan, values.T).T for name, values in arrays.items()}
    return {**arrays, **extras, "voters": roll.voters, "needed": me.needed, "notes": roll.notes}


def ballots(me: Seat, facts: Facts, job: BallotsOptions) -> Method[dict[str, Any]]:
    """Each site's own vote, for `evaluate` and `calibrate`."""
    me.refuse_masks("scoring or weighting each site")
    ballot = yield from cast(me, facts, job.rows, not facts.no_support)
    if facts.unsure:
        yield from borrow_spread(ballot, facts.y_centre)
    every = yield from _share(ballot)
    me.require_quorum({name: other.failure for name, other in every.items() if other.failure is not None})
    return {"ballots": {name: vars(other) for name, other in every.items()}}
