"""The main job: one fused prediction for each row of a batch."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predict.casting import cast_ballot
from peerfuse.fusion.predict.cigar import cigar
from peerfuse.fusion.predict.claims import Claim, claim, warnings_about
from peerfuse.fusion.predict.densities import Recount, search
from peerfuse.fusion.predict.options import MAX_CELLS, Fusion, PredictOptions, cells_per_row
from peerfuse.fusion.predict.roll import Roll, call_roll, share_ballots
from peerfuse.fusion.predict.spread import borrow_spread, centre_on_votes
from peerfuse.fusion.predictions import Numbers, Predictions, only_where
from peerfuse.fusion.rules.ballot import Abstention, Ballot, NumberBallot
from peerfuse.fusion.rules.base import AS_GIVEN, Origin, Overruled, Rule, ScreeningRule, SummedRule
from peerfuse.fusion.rules.table import AUTO, choose_rule, is_screening
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, Sum, Total, compute
from peerfuse.fusion.runtime.sums import REALS
from peerfuse.fusion.tasks import Classification, Regression

SMALLEST_MASKED_WEIGHT = 2.0 ** (40 - REALS.fraction_bits)  # a total weight above this is right to 12 digits
LARGEST_MASKED_VOTE = REALS.largest**0.5 / 4  # in the origin's unit, so that a squared difference fits


def predict(me: Seat, facts: Facts, options: PredictOptions) -> Method[Fusion | None]:
    me.require_quorum({})  # first, or an outage under masks would be blamed on the rule
    rule = _rule_for(options, facts)
    cells = cells_per_row(facts, len(me.members), isinstance(rule, ScreeningRule), options.cigar)
    if len(options.rows) * cells > MAX_CELLS:
        raise InputError("the batch is over the limit for one job; ask for fewer rows at a time")

    base = rule.base(facts)
    ballot = yield from cast_ballot(me, facts, options.rows, base.needs_distance, base.adapts)
    count = _Count(me, facts, options, ballot)
    if isinstance(rule, ScreeningRule):
        said = yield from count.by_screening(rule)
    elif isinstance(ballot, NumberBallot) and (options.cigar or (facts.densities and rule.is_product)):
        said = yield from count.by_solver(rule, ballot)
    else:
        said = yield from count.in_one_sum(rule)
    return count.outcome(rule, said) if said else None


def _rule_for(options: PredictOptions, facts: Facts) -> Rule:
    if not options.cigar:
        return choose_rule(options.rule, facts)
    rule = choose_rule("gpoe" if options.rule == AUTO else options.rule, facts)
    if isinstance(facts.task, Classification) or isinstance(rule, ScreeningRule) or not rule.is_product:
        raise InputError("the cigar solver climbs a product of densities: use it for regression, with a rule like gpoe")
    return rule


@dataclass
class _Count:
    """One member's side of counting the ballots. Each way of doing it gives the predictions at the opener."""

    me: Seat
    facts: Facts
    options: PredictOptions
    ballot: Ballot
    roll: Roll | None = None
    no_spread: Array | None = None  # the rows on which no voter knows or can borrow one
    overruled: dict[str, Overruled] = field(default_factory=dict)
    trace: Array | None = None
    warnings: tuple[str, ...] = ()

    def in_one_sum(self, rule: SummedRule) -> Method[Predictions | None]:
        me, ballot, origin = self.me, self.ballot, Origin.of(self.facts.task)
        if me.masked:
            self._strike_what_masks_cannot_hold(rule, origin)
            self.roll = yield from call_roll(me, ballot)
        if self.facts.unsure:
            yield from self._borrow_spread()
        if rule.squares_means and isinstance(ballot, NumberBallot):
            origin = yield from centre_on_votes(ballot, origin)

        terms = rule.terms(ballot, self._power(rule), origin)
        if rule.doubts_claims and self.facts.unchecked:
            return (yield from self._sum_with_claims(rule, terms, origin))

        total: Total = yield Sum(terms, REALS, None if self.roll else ballot.abstention(masked=False), True)
        if not me.opens:
            return None
        self.roll = self.roll or Roll.of(me, total.read_notes(Abstention), len(ballot.ok))
        return rule.read(total.values, self.roll.voters, self.facts.task, origin)

    def _sum_with_claims(self, rule: SummedRule, terms: Array, origin: Origin) -> Method[Predictions | None]:
        me, ballot = self.me, self.ballot
        assert isinstance(ballot, NumberBallot)
        total: Total = yield Sum(terms, REALS, (yield from claim(ballot, origin.unit, me.masked)), True)
        if not me.opens:
            return None

        claims = total.read_notes(Claim)
        abstentions = {name: each.abstention for name, each in claims.items() if each.abstention}
        self.roll = self.roll or Roll.of(me, abstentions, len(ballot.ok))
        self.warnings = warnings_about(claims)
        return rule.read(total.values, self.roll.voters, self.facts.task, origin)

    def by_solver(self, rule: SummedRule, ballot: NumberBallot) -> Method[Predictions | None]:
        me, rows, climb = self.me, self.options.rows, self.options.cigar
        while True:
            self.roll = yield from call_roll(me, ballot)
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

    def by_screening(self, rule: ScreeningRule) -> Method[Predictions | None]:
        facts, weighting = self.facts, self.options.weights
        yield from self._borrow_spread()
        ballots = yield from share_ballots(self.ballot)
        self.roll = Roll.of_ballots(self.me, ballots)
        if not self.me.opens:
            return None
        cast = {name: ballot for name, ballot in ballots.items() if ballot.failure is None}
        kept, self.overruled = yield from compute(lambda: rule.screen(cast, facts, weighting))
        return (yield from compute(lambda: rule.base(facts).fuse(kept, facts, weighting)))

    def outcome(self, rule: Rule, said: Predictions) -> Fusion:
        assert self.roll is not None
        if isinstance(said, Numbers):
            if self.no_spread is not None and said.lower is None:
                said = Numbers(said.mean, np.where(self.no_spread, np.nan, said.std))
            if bounds := cast(Regression, self.facts.task).range:
                said = said.clipped(bounds).with_interval(self.options.coverage).clipped(bounds)
            else:
                said = said.with_interval(self.options.coverage)
        enough = self.roll.voters >= self.me.needed
        return Fusion(
            rule=rule.name,
            task=self.facts.task,
            said=said if enough.all() else only_where(said, enough),
            voters=self.roll.voters,
            needed=self.me.needed,
            abstentions=self.roll.abstentions,
            overruled=self.overruled,
            trace=self.trace,
            warnings=self.warnings,
        )

    def _power(self, rule: SummedRule) -> Array:
        return rule.power(self.me.name, self.ballot, self.facts, self.options.weights)

    def _borrow_spread(self) -> Method[None]:
        if self.facts.unsure and isinstance(self.ballot, NumberBallot):
            self.no_spread = yield from borrow_spread(self.ballot, Origin.of(self.facts.task))

    def _strike_what_masks_cannot_hold(self, rule: SummedRule, origin: Origin) -> None:
        """An absurd vote then costs only its own row, where the sum's own check would end the job."""
        ballot = self.ballot
        if not isinstance(ballot, NumberBallot):
            return
        known = replace(ballot, std=np.nan_to_num(ballot.std, nan=origin.unit)) if self.facts.unsure else ballot
        with np.errstate(all="ignore"):
            terms = rule.terms(known, self._power(rule), origin)
        fits = (np.abs(terms).max(axis=0) <= REALS.largest) & (terms[0] >= SMALLEST_MASKED_WEIGHT)
        fits &= np.abs(ballot.mean - origin.centre) <= LARGEST_MASKED_VOTE * origin.unit
        if origin is AS_GIVEN and ballot.ok.any() and not fits.any():
            ballot.fail("its votes are outside what masked sums can hold; give the sites data with the target in it")
        ballot.strike(~fits, "a vote is outside what masked sums can hold")


def _masks(options: PredictOptions) -> Masks:
    if options.cigar:
        return Masks("refused", "the cigar solver")
    return Masks("refused", f"the {options.rule} rule") if is_screening(options.rule) else EITHER_WAY


PREDICT = Job("predict", PredictOptions, Fusion, permission="predict", masks=_masks, method=predict)
