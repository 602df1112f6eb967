"""What whoever holds every site's ballot can work out, without asking again."""

from collections.abc import Mapping

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.evaluate.adjustment import Adjustment
from peerfuse.fusion.evaluate.scoring import Rival, Standard, compare
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.rules.ballot import Ballot
from peerfuse.fusion.rules.base import Rule, ScreeningRule, Weighting
from peerfuse.fusion.tasks import Classification, Task, classes_of


def recount(rule: Rule, ballots: Mapping[str, Ballot], facts: Facts, weighting: Weighting) -> Predictions:
    """What the swarm answers, but that a density counts as the Gaussian with its mean and spread."""
    if isinstance(rule, ScreeningRule):
        ballots, _ = rule.screen(ballots, facts, weighting)
    return rule.base(facts).fuse(ballots, facts, weighting)


def no_predictions(task: Task, count: int) -> Predictions:
    if isinstance(task, Classification):
        return Probabilities(np.full((count, task.outputs), np.nan))
    return Numbers(*np.full((4, count), np.nan))


def without_each_site(
    rule: Rule, ballots: Mapping[str, Ballot], facts: Facts, y: Array, standard: Standard, adjustment: Adjustment
) -> dict[str, Rival]:
    """The fusion of all the others, as a rival of the whole. The calibration stays as it is."""
    if len(ballots) < 2:
        return {}

    def fusion_without(left_out: str | None) -> Predictions:
        kept = {name: ballot for name, ballot in ballots.items() if name != left_out}
        return adjustment.apply(recount(rule, kept, facts, adjustment.weighting), classes_of(facts.task))

    whole = fusion_without(None)
    return {name: compare(whole, fusion_without(name), y, standard) for name in ballots}
