"""Each site's own vote on the asker's rows, for `evaluate` and `calibrate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from peerfuse._types import Array, Frozen
from peerfuse.fusion.rules.base import Rule, ScreeningRule, Weighting
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.fusion.tasks import Ballot, Predictions
from peerfuse.jobs.evaluate.scores import Rival, Standard, compare
from peerfuse.jobs.predict.calibration.adjustment import Adjustment
from peerfuse.jobs.predict.spreads import borrow_spread
from peerfuse.jobs.predict.vote import cast_ballot, share_ballots
from peerfuse.tables.rows import Rows


class PollOptions(Frozen):
    rows: Rows


class Ballots(Frozen):
    by_site: dict[str, Ballot]


def joined_ballots(batches: Sequence[Ballots]) -> dict[str, Ballot]:
    joined = {}
    for name, first in batches[0].by_site.items():
        parts: list[Any] = [batch.by_site[name] for batch in batches]
        joined[name] = first.joined(parts)
    return joined


def poll(me: Seat, facts: Facts, options: PollOptions) -> Method[Ballots]:
    ballot = yield from cast_ballot(me, facts, options.rows, with_distance=not facts.no_distance)
    yield from borrow_spread(ballot, facts)
    ballots = yield from share_ballots(ballot)
    me.require_quorum({name: own.failure for name, own in ballots.items() if own.failure is not None})
    return Ballots(by_site=ballots)


POLL_TO_EVALUATE = Job(
    "evaluate",
    PollOptions,
    Ballots,
    permission="evaluate",
    masks=Masks("refused", "scoring or weighting each site on your own rows (unlike --at-sites, on their holdouts)"),
    method=poll,
)


def recount(rule: Rule, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting) -> Predictions:
    """What the swarm answers, but that a density counts as the Gaussian with its mean and spread."""
    if isinstance(rule, ScreeningRule):
        ballots, _ = rule.screen(ballots, facts, weighting)
    return rule.base(facts).fuse(ballots, facts, weighting)


def without_each_site(
    rule: Rule, ballots: Mapping[str, Ballot], facts: Facts, y: Array, standard: Standard, adjustment: Adjustment
) -> dict[str, Rival]:
    """The fusion of all the others, as a rival of the whole. The calibration stays as it is."""
    if len(ballots) < 2:
        return {}

    def fusion_without(left_out: str | None) -> Predictions:
        kept = {name: ballot for name, ballot in ballots.items() if name != left_out}
        return adjustment.apply(recount(rule, kept, facts, adjustment.weighting), facts.task.classes)

    whole = fusion_without(None)
    return {name: compare(whole, fusion_without(name), y, standard) for name in ballots}
