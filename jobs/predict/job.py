"""The main job: one fused prediction for each row of a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import Overruled, Rule, ScreeningRule, SummedRule
from peerfuse.fusion.rules.table import AUTO, choose_rule, is_screening
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, Masks, RowCounts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, compute
from peerfuse.fusion.runtime.sums import REALS
from peerfuse.fusion.tasks import AS_GIVEN, Abstention, Ballot, NumberBallot, Origin, Predictions
from peerfuse.jobs.predict.drift import find_unfamiliar
from peerfuse.jobs.predict.options import MAX_CELLS, Fusion, PredictOptions, cells_per_row
from peerfuse.jobs.predict.secrecy import guard_votes
from peerfuse.jobs.predict.share import SHARING
from peerfuse.jobs.predict.solvers.cigar import cigar
from peerfuse.jobs.predict.solvers.densities import Recount, search
from peerfuse.jobs.predict.spreads import Claim, borrow_spread, centre_on_votes, claim, warnings_about
from peerfuse.jobs.predict.vote import Roll, call_roll, cast_ballot, share_ballots
from peerfuse.tables.rows import Rows

SMALLEST_MASKED_WEIGHT = 2.0 ** (40 - REALS.fraction_bits)  # a total weight above this is right to 12 digits
LARGEST_MASKED_VOTE = REALS.largest**0.5 / 4  # in the origin's unit, so that a squared difference fits


def predict(me: Seat, facts: Facts, options: PredictOptions) -> Method[Fusion | None]:
    rule, faint = _settle(me, facts, options)
    return (yield from _fuse(me, facts, options, rule, faint, options.rows))


def in_one_sum(me: Seat, facts: Facts, options: PredictOptions) -> Callable[[Rows], Method[Fusion | None]] | None:
    rule, faint = _settle(me, facts, options)
    if options.cigar or isinstance(rule, ScreeningRule):
        return None
    if facts.task.has_spread and (facts.densities or facts.unsure or rule.squares_means):
        return None
    return partial(_fuse, me, facts, options.model_copy(update={"rows": None}), rule, faint)


def _settle(me: Seat, facts: Facts, options: PredictOptions) -> tuple[Rule, frozenset[str]]:
    """The rule, and the members whose votes don't count. Nothing here goes by the rows' values."""
    faint = guard_votes(me, facts, options)
    me.require_quorum({})  # first, or an outage under masks would be blamed on the rule
    rule = _rule_for(options, facts)
    cells = cells_per_row(facts, len(me.members), isinstance(rule, ScreeningRule), options.cigar)
    if len(options.rows) * cells > MAX_CELLS:
        raise InputError("the batch is over the limit for one job; ask for fewer rows at a time")
    return rule, faint


def _fuse(
    me: Seat, facts: Facts, options: PredictOptions, rule: Rule, faint: frozenset[str], rows: Rows
) -> Method[Fusion | None]:
    base = rule.base(facts)
    ballot = yield from cast_ballot(me, facts, rows, base.needs_distance, base.adapts)
    count = (_CountWithSpreads if facts.task.has_spread else _Count)(me, facts, options, ballot, faint)
    said = yield from (count.by_summing(rule) if isinstance(rule, SummedRule) else count.by_screening(rule))
    if not said:
        return None
    count.unfamiliar = find_unfamiliar(me, facts.familiar, rows)
    return count.outcome(rule, said)


def _rule_for(options: PredictOptions, facts: Facts) -> Rule:
    if not options.cigar:
        return choose_rule(options.rule, facts)
    rule = choose_rule("gpoe" if options.rule == AUTO else options.rule, facts)
    if not facts.task.has_spread or isinstance(rule, ScreeningRule) or not rule.is_product:
        raise InputError("the cigar solver climbs a product of densities: use it for regression, with a rule like gpoe")
    return rule


@dataclass
class _Count:
    """One member's side of counting the ballots. Each way of doing it gives the predictions at the opener."""

    me: Seat
    facts: Facts
    options: PredictOptions
    ballot: Ballot
    faint: frozenset[str]  # the members that the weights leave next to no say
    roll: Roll | None = None
    overruled: dict[str, Overruled] = field(default_factory=dict)
    trace: Array | None = None
    warnings: tuple[str, ...] = ()
    unfamiliar: dict[str, Array] = field(default_factory=dict)

    def by_summing(self, rule: SummedRule) -> Method[Predictions | None]:
        if self.me.masked:
            self.roll = yield from call_roll(self.me, self.ballot, self.faint)
        return (yield from self._sum(rule, self.facts.task.origin))

    def _sum(self, rule: SummedRule, origin: Origin) -> Method[Predictions | None]:
        me, ballot = self.me, self.ballot
        terms = ballot.terms(rule, self._power(rule), origin)
        total: Total = yield Sum(terms, REALS, None if self.roll else ballot.abstention(masked=False), to=me.opener)
        if not me.opens:
            return None
        self.roll = self.roll or Roll.of(me, total.read_notes(Abstention), len(ballot.ok))
        return rule.read(total.values, self.roll.voters, self.facts.task, origin)

    def by_screening(self, rule: ScreeningRule) -> Method[Predictions | None]:
        facts, weighting = self.facts, self.options.weights
        ballots = yield from share_ballots(self.ballot)
        self.roll = Roll.of_ballots(self.me, ballots)
        if not self.me.opens:
            return None
        cast = {name: ballot for name, ballot in ballots.items() if ballot.failure is None}
        kept, self.overruled = yield from compute(lambda: rule.screen(cast, facts, weighting))
        return (yield from compute(lambda: rule.base(facts).fuse(kept, facts, weighting)))

    def outcome(self, rule: Rule, said: Predictions) -> Fusion:
        assert self.roll is not None
        bounds = self.facts.task.range
        said = said.clipped(bounds).with_interval(self.options.coverage).clipped(bounds)
        enough = self.roll.voters >= self.me.needed
        return Fusion(
            rule=rule.name,
            task=self.facts.task,
            said=said if enough.all() else said.only_where(enough),
            voters=self.roll.voters,
            needed=self.me.needed,
            abstentions=self.roll.abstentions,
            overruled=self.overruled,
            trace=self.trace,
            warnings=self.warnings,
            unfamiliar=self.unfamiliar,
        )

    def _power(self, rule: SummedRule) -> Array:
        return rule.power(self.me.name, self.ballot, self.facts, self.options.weights)


class _CountWithSpreads(_Count):
    """A vote is a density, which may lack a spread, claim too small a one, or not be Gaussian."""

    ballot: NumberBallot
    no_spread: Array | None = None  # the rows on which no voter knows or can borrow one

    def by_summing(self, rule: SummedRule) -> Method[Predictions | None]:
        me, ballot, facts, origin = self.me, self.ballot, self.facts, self.facts.task.origin
        if self.options.cigar or (facts.densities and rule.is_product):
            return (yield from self._by_solver(rule))

        if me.masked:
            self._strike_what_masks_cannot_hold(rule, origin)
            self.roll = yield from call_roll(me, ballot, self.faint)
        yield from self._borrow_spread()
        if rule.squares_means:
            origin = yield from centre_on_votes(ballot, origin)
        summing = self._sum_with_claims if rule.doubts_claims and facts.unchecked else self._sum
        return (yield from summing(rule, origin))

    def by_screening(self, rule: ScreeningRule) -> Method[Predictions | None]:
        yield from self._borrow_spread()
        return (yield from super().by_screening(rule))

    def outcome(self, rule: Rule, said: Any) -> Fusion:
        if self.no_spread is not None and said.lower is None:
            said = replace(said, std=np.where(self.no_spread, np.nan, said.std))
        return super().outcome(rule, said)

    def _sum_with_claims(self, rule: SummedRule, origin: Origin) -> Method[Predictions | None]:
        me, ballot = self.me, self.ballot
        terms = ballot.terms(rule, self._power(rule), origin)
        total: Total = yield Sum(terms, REALS, (yield from claim(ballot, origin.unit, me.masked)), to=me.opener)
        if not me.opens:
            return None

        claims = total.read_notes(Claim)
        abstentions = {name: each.abstention for name, each in claims.items() if each.abstention}
        self.roll = self.roll or Roll.of(me, abstentions, len(ballot.ok))
        self.warnings = warnings_about(claims)
        return rule.read(total.values, self.roll.voters, self.facts.task, origin)

    def _by_solver(self, rule: SummedRule) -> Method[Predictions | None]:
        me, ballot, rows, climb = self.me, self.ballot, self.options.rows, self.options.cigar
        while True:
            self.roll = yield from call_roll(me, ballot, self.faint)
            yield from self._borrow_spread()
            power = self._power(rule)
            try:
                if climb:
                    said, self.trace = yield from cigar(
                        me, ballot, rows, power, rule.tempered, climb.iterations, climb.seed
                    )
                else:
                    said = yield from search(me, ballot, rows, power, rule.tempered, self.options.coverage)
            except Recount:
                continue
            return said if me.opens else None

    def _borrow_spread(self) -> Method[None]:
        if self.facts.unsure:
            self.no_spread = yield from borrow_spread(self.ballot, self.facts)

    def _strike_what_masks_cannot_hold(self, rule: SummedRule, origin: Origin) -> None:
        """An absurd vote then costs only its own row, where the sum's own check would end the job."""
        ballot = self.ballot
        known = replace(ballot, std=np.nan_to_num(ballot.std, nan=origin.unit)) if self.facts.unsure else ballot
        with np.errstate(all="ignore"):
            terms = known.terms(rule, self._power(rule), origin)
        fits = (np.abs(terms).max(axis=0) <= REALS.largest) & (terms[0] >= SMALLEST_MASKED_WEIGHT)
        fits &= np.abs(ballot.mean - origin.centre) <= LARGEST_MASKED_VOTE * origin.unit
        if origin is AS_GIVEN and ballot.ok.any() and not fits.any():
            ballot.fail("its votes are outside what masked sums can hold; give the sites data with the target in it")
        ballot.strike(~fits, "a vote is outside what masked sums can hold")


def masks_for_rule(rule: str) -> Masks:
    return Masks("refused", f"the {rule} rule") if is_screening(rule) else EITHER_WAY


def _masks(options: PredictOptions) -> Masks:
    if options.cigar:
        return Masks("refused", "the cigar solver")
    return masks_for_rule(options.rule)


def _for_metrics(fusion: Fusion) -> RowCounts:
    unfamiliar = np.logical_or.reduce(list(fusion.unfamiliar.values())).sum() if fusion.unfamiliar else 0
    return RowCounts(len(fusion.voters), int(unfamiliar), int(fusion.voters.min()) if len(fusion.voters) else 0)


PREDICT = Job(
    "predict",
    PredictOptions,
    Fusion,
    permission="predict",
    masks=_masks,
    method=predict,
    mixes=True,
    sharing=SHARING,
    in_one_sum=in_one_sum,
    row_counts=_for_metrics,
)
