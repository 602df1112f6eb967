"""Predicting several targets in one job: one call of each model, and the sums of one target."""

from pydantic import Field

from peerfuse._types import Frozen
from peerfuse.fusion.rules.base import Weighting
from peerfuse.fusion.rules.table import RuleName
from peerfuse.fusion.runtime.each_target import for_each_target
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job, Masks, RowCounts, facts_about
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method
from peerfuse.jobs.predict.job import PREDICT, predict
from peerfuse.jobs.predict.options import Fusion, PredictOptions
from peerfuse.tables.rows import Rows


class SeveralOptions(Frozen):
    rows: Rows
    coverage: float = Field(gt=0, lt=1)
    rules: dict[str, tuple[RuleName, Weighting | None]] = Field(min_length=1)  # by target

    @property
    def rule(self) -> str:
        """Members must have its feature. Only a calibration gives the targets different rules."""
        return next(iter(self.rules.values()))[0]

    def about(self, target: str) -> PredictOptions:
        rule, weighting = self.rules[target]
        return PredictOptions(rows=self.rows, rule=rule, coverage=self.coverage, weighting=weighting)


class Fusions(Frozen):
    by_target: dict[str, Fusion]


def predict_several(me: Seat, facts: Facts, options: SeveralOptions) -> Method[Fusions | None]:
    def one(seat: Seat, target: str) -> Method[Fusion | None]:
        own = facts_about(facts, target)
        if seat.name in own.excluded:
            seat.withdraw(own.excluded[seat.name])
        if not seat.refusal and seat.site.features.lacks_rule(rule := options.rules[target][0]):
            seat.withdraw(f"it doesn't list the plug-in that has the rule {rule}")
        return predict(seat, own, options.about(target))

    fusions = yield from for_each_target(me, options.rules, one)
    return Fusions(by_target={name: own for name, own in fusions.items() if own}) if me.opens else None


def _masks(options: SeveralOptions) -> Masks:
    each = (PREDICT.masks_for(options.about(target)) for target in options.rules)
    return next((masks for masks in each if masks != EITHER_WAY), EITHER_WAY)


def _for_metrics(fusions: Fusions) -> RowCounts:
    """Those of the target that had the fewest voters."""
    assert PREDICT.row_counts
    return min(map(PREDICT.row_counts, fusions.by_target.values()), key=lambda counts: counts.fewest_voters)


PREDICT_SEVERAL = Job(
    "predict several",
    SeveralOptions,
    Fusions,
    permission="predict",
    masks=_masks,
    method=predict_several,
    needs_target=False,
    row_counts=_for_metrics,
)
