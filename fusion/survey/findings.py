"""What each site finds when it compares its own data with the others', and says about itself."""

from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.steps import Method, add_up, gather
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.survey.comparing import (
    ALIKE_RATIO,
    DISJOINT,
    OTHER_UNIT,
    Comparison,
    compare_columns,
    either_way,
    ratio_of,
    spread_steps,
)
from peerfuse.fusion.survey.scales import Scales
from peerfuse.fusion.tally import marks, steps_apart

OTHER_SCALE = 50.0  # a ratio of the target's spreads that no difference of populations explains
TOO_EXACT = 30.0  # times less error than most sites
MOST_NAMED = 5  # columns, in one site's warnings


class Findings(Frozen):
    warnings: tuple[str, ...] = ()
    unfit: str = ""  # why the site must not take part


def compare_sites(
    numbers: Array, columns: Sequence[str], pooled: Scales, holdout_error: float | None
) -> Method[dict[str, Findings]]:
    """`numbers` has those columns and then the target. `holdout_error` is a regressor's mean squared error."""
    *inputs, target = yield from compare_columns(numbers, pooled)
    too_exact = yield from _is_too_exact(holdout_error, pooled)

    if _is_on_another_scale(target, inputs):
        oddity = target.oddity or "is far less spread out than most sites'"
        own = Findings(unfit=f"its target {oddity}, so it is on another scale; give every site's in the same unit")
        return (yield from gather(Findings, own))

    names = [*(f"its column {name!r}" for name in columns), "its target"]
    warnings = _oddities(names, [*inputs, target]) + _fills(names, numbers, pooled)
    if too_exact and not target.oddity:
        warnings.append(
            "its holdout errors are far smaller than the other sites', so it takes over the vote; "
            "check that its model never saw its holdout_data"
        )
    return (yield from gather(Findings, Findings(warnings=tuple(warnings)) if warnings else None))


def _is_too_exact(holdout_error: float | None, pooled: Scales) -> Method[bool]:
    if not pooled.counts[-1]:
        return False
    step = spread_steps(np.sqrt([holdout_error or np.nan]), pooled.units[-1:])
    (tally,) = yield from add_up(marks(step), VOTES)
    return ratio_of(steps_apart(tally, step[0])) <= 1 / TOO_EXACT


def _is_on_another_scale(target: Comparison, inputs: list[Comparison]) -> bool:
    """The more a site's inputs look like the others', the less it takes. Nothing here depends on the target's zero."""
    if target.sites < 3 or any(either_way(each.ratio) >= OTHER_UNIT for each in inputs):
        return False
    if either_way(target.ratio) >= OTHER_SCALE:
        return True

    known = [each for each in inputs if each.sites]
    same_population = bool(known) and all(each.is_alike for each in known)
    by_degrees = target.ratio == 1 and either_way(target.rough_ratio) > ALIKE_RATIO  # the sites' spreads all differ
    disjoint = abs(target.shift) >= DISJOINT and not by_degrees
    return same_population and (disjoint or either_way(target.ratio) >= OTHER_UNIT)


def _oddities(names: list[str], comparisons: list[Comparison]) -> list[str]:
    odd = [(name, each.oddity) for name, each in zip(names, comparisons, strict=True) if each.oddity]
    return _the_first([f"{name} {oddity}; check its unit" for name, oddity in odd], "look unlike the other sites'")


def _fills(names: list[str], numbers: Array, pooled: Scales) -> list[str]:
    has_fills = (np.abs(numbers - pooled.centres) > pooled.limits).any(axis=0)
    texts = [
        f"{names[index]} holds values far beyond all others, which are taken for gaps; "
        "if they are fill values such as 999999, list them in `na_values`"
        for index in np.flatnonzero(has_fills)
    ]
    return _the_first(texts, "hold such values")


def _the_first(warnings: list[str], rest: str) -> list[str]:
    if len(warnings) <= MOST_NAMED + 1:
        return warnings
    return [*warnings[:MOST_NAMED], f"{len(warnings) - MOST_NAMED:,} more of its columns {rest}"]
