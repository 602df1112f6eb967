"""Learning from labelled rows: the rule, a weight for each site, and a correction of the probabilities.

It is written once, over sums. An asker with a labelled file runs it alone, and sites run it together on their holdouts.

Two fifths of the rows fit some candidates. The others judge them, simplest first: one takes over from the default
only if it does better there, and can't be much worse by chance.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.rules.base import UNWEIGHTED, Rule, ScreeningRule, Weighting
from peerfuse.fusion.rules.table import AUTO, RULES, choose_rule
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.steps import Method
from peerfuse.fusion.tasks import Predictions
from peerfuse.jobs.calibrate.conformal import ConformalScores
from peerfuse.jobs.calibrate.contest import Candidate, Contest, Evidence
from peerfuse.jobs.calibrate.minimise import add_up_losses
from peerfuse.jobs.predict.calibration.file import Calibration, Tempering

MAX_ROWS = 9000


@dataclass(frozen=True)
class Learned:
    """The winner, and its live answers on this party's rows that are fit to set conformal thresholds."""

    rule: Rule
    weighting: Weighting
    tempering: Tempering | None
    said: Predictions
    y: Array

    def as_calibration(
        self,
        facts: Facts,
        scores: ConformalScores,
        fingerprints: dict[str, str],
        missing: dict[str, str],
        holdouts: tuple[str, ...] = (),
    ) -> Calibration:
        """`fingerprints` are those of the sites that voted. Each is given a weight, if only of 1."""
        if not scores.of_all:
            raise InputError("the swarm knows no spread for these rows; give the sites holdout_data, or add a site")
        weights = {name: self.weighting.weights.get(name, 1.0) for name in fingerprints}
        exponent = self.weighting.exponent
        if exponent is None and self.rule.base(facts).needs_distance:
            exponent = facts.task.distance_exponent
        return Calibration(
            task=facts.task.name,
            rule=self.rule.name,
            weighting=Weighting(weights=weights, exponent=exponent),
            fingerprints=fingerprints,
            scores=scores.of_all,
            class_scores=scores.by_class,
            size_scores=scores.by_size,
            tempering=self.tempering,
            holdouts=holdouts,
            missing=missing,
        )


def rules_to_try(name: str, facts: Facts, masked: bool) -> list[Rule]:
    """The default comes first. A rule that the asker names is the only one."""
    rules = [choose_rule(name, facts)]
    if name != AUTO:
        return rules
    for other in RULES:
        if other.name != rules[0].name and not (masked and isinstance(other, ScreeningRule)):
            with contextlib.suppress(InputError):  # these sites can't use it
                rules.append(choose_rule(other.name, facts))
    return rules


def learn(evidence: Evidence, facts: Facts, rules: Sequence[Rule]) -> Method[Learned]:
    default = Candidate(rules[0], UNWEIGHTED, (yield from evidence.ask(rules[0], UNWEIGHTED)))
    contest = yield from Contest.around(default, evidence, facts)

    unweighted = [(yield from contest.tempered(default))]
    for rule in rules[1:]:
        unweighted.append((yield from contest.tempered((yield from contest.candidate(rule, UNWEIGHTED)))))
    on_fit_rows = yield from add_up_losses([contest.total_loss(candidate) for candidate in unweighted])

    finalists = [unweighted[place] for place in sorted({0, int(on_fit_rows.argmin())})]
    if len(evidence.sites) > 1:
        for candidate in list(finalists):
            finalists.append((yield from contest.weighted(candidate)))

    best = default
    for candidate in finalists:
        if (yield from contest.safely_beats(candidate, best)):
            best = candidate

    if best.said is not default.said:
        best = replace(best, said=(yield from evidence.ask(best.rule, best.weighting)))
    if best.tempering:  # it has few numbers to fit, so it may as well see all the rows
        best = yield from contest.tempered(best, contest.fit | contest.test)

    # Weights flatter the rows that they were fitted on, which would make intervals too narrow.
    unspoilt = contest.test if best.weighting.weights else contest.fit | contest.test
    unspoilt = unspoilt & best.said.answered
    said = contest.corrected(best.said.take(unspoilt), best.tempering)
    return Learned(best.rule, best.weighting, best.tempering, said, evidence.y[unspoilt])
