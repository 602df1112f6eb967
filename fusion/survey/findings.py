"""What each site finds when it compares its own data with the others', and says about itself."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import People, one_row_each
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.pooled.scales import Scales, within_limits
from peerfuse.fusion.pooled.tally import NO_STEP, STEPS, as_steps, marks, middle_step, steps_apart
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.steps import Method, add_up, compute, gather
from peerfuse.fusion.runtime.sums import VOTES
from peerfuse.fusion.survey.fills import names_of, own_fills, suspected_fills
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import column_key

FEWEST_VALUES = 10
DECILES_TO_STD = 2.563  # a Gaussian's first and last deciles are this many standard deviations apart

# The two ladders, on which figures are measured by the pooled centre and spread.
STEPS_IN_A_SPREAD, CENTRE_STEP = 4, STEPS // 2
STEPS_IN_A_DOUBLING, POOLED_SPREAD_STEP = 2, STEPS - 16

ALIKE_SHIFT, ALIKE_RATIO = 0.5, 2.0
OTHER_UNIT = 8.0  # a ratio of spreads
OTHER_UNIT_OF_TWO = 30.0  # the same, where there is no third site to show how much populations differ
OTHER_SIZE = 4.0  # a narrow site whose values are of the usual size has only a narrow population
FAR_OFF = 10.0  # a shift that is odd in any population

# These are odd only at a site that is like the others in most of its other columns.
MOST = 0.75
DISJOINT = 3.0  # a shift
CONVERTED_SHIFT, CONVERTED_RATIO = 1.25, 1.4  # together, as from kilograms to pounds or Celsius to Fahrenheit


class Comparison(NamedTuple):
    """Of one column at one site. The defaults say that it is like the others, or that nothing is known."""

    sites: int = 0  # that have the column, if it could be compared
    ratio: float = 1.0  # of its spread to the majority's, if it stands apart
    shift: float = 0.0  # of its median from the majority's, if it stands apart, over the sum of their spreads
    rough_ratio: float = 1.0  # of its spread to the median site's, in any case
    rough_shift: float = 0.0
    size: float = 1.0  # of its values, over the median site's
    otherwise_alike: bool = False  # whether most of its other columns are alike

    @property
    def is_alike(self) -> bool:
        """Whether the site's population is much the same as the others'."""
        return abs(self.rough_shift) <= ALIKE_SHIFT and either_way(self.rough_ratio) <= ALIKE_RATIO

    @property
    def oddity(self) -> str:
        """What looks wrong, as the end of a sentence about the column; or nothing."""
        others = "most sites'" if self.sites > 2 else "the other site's"
        least = OTHER_UNIT if self.sites > 2 else OTHER_UNIT_OF_TWO
        if self.ratio >= least:
            return f"is about {roughly(self.ratio)} times as spread out as {others}"
        if self.ratio <= 1 / least and either_way(self.size) >= OTHER_SIZE:
            return f"is about {roughly(1 / self.ratio)} times less spread out than {others}"

        converted = abs(self.shift) >= CONVERTED_SHIFT and either_way(self.rough_ratio) >= CONVERTED_RATIO
        stands_alone = self.otherwise_alike and (converted or abs(self.shift) >= DISJOINT)
        if self.sites > 2 and (stands_alone or abs(self.shift) >= FAR_OFF):
            return f"lies far {'above' if self.shift > 0 else 'below'} {others}"
        return ""


def either_way(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def roughly(number: float) -> str:
    """To one digit."""
    rounded = float(f"{number:.0e}")
    return f"{rounded:,.0f}" if rounded < 1e7 else f"{rounded:.0e}"


def spread_steps(spreads: Array, units: Array) -> Array:
    return as_steps(POOLED_SPREAD_STEP + STEPS_IN_A_DOUBLING * np.log2(spreads / units))


def ratio_of(steps: float) -> float:
    """Of two spreads that are so many steps apart."""
    return float(2 ** (steps / STEPS_IN_A_DOUBLING))


def compare_columns(numbers: Array, pooled: Scales, people: People, gate: Gate) -> Method[list[Comparison]]:
    """`numbers` are this site's rows, and `pooled` are the scales of all sites' together."""

    def own_figures() -> tuple[Array, Array]:
        singles = numbers[one_row_each(people, len(numbers))]  # or one person's many rows could set the site apart
        return _own_figures(within_limits(singles, pooled.centres, pooled.limits), max(FEWEST_VALUES, gate.min_count))

    medians, spreads = yield from compute(own_figures)
    places = as_steps(CENTRE_STEP + STEPS_IN_A_SPREAD * (medians - pooled.centres) / pooled.units)
    widths = spread_steps(spreads, pooled.units)
    place_tallies, width_tallies = yield from add_up(marks(np.stack([places, widths])), VOTES)

    def compare(column: int) -> Comparison:
        place = _Figure(medians[column], places[column], place_tallies[column])
        width = _Figure(spreads[column], widths[column], width_tallies[column])
        return _compare(place, width, pooled.centres[column], pooled.units[column])

    return (yield from compute(lambda: _in_company([compare(column) for column in range(len(places))])))


def _in_company(columns: list[Comparison]) -> list[Comparison]:
    """Another population differs in many columns at once. Another unit is found in one."""
    known = sum(each.sites > 0 for each in columns)
    alike = sum(each.is_alike for each in columns if each.sites)
    return [each._replace(otherwise_alike=alike >= MOST * (known - 1)) for each in columns]


class _Figure(NamedTuple):
    own: float
    step: int
    tally: Array


def _own_figures(numbers: Array, fewest: int) -> tuple[Array, Array]:
    """Each column's median and spread. A column that mostly holds one value, or has only a few, has no spread."""
    medians, spreads = np.full((2, numbers.shape[1]), np.nan)
    for index, column in enumerate(numbers.T):
        given = column[~np.isnan(column)]
        if len(given) < fewest:
            continue
        low, medians[index], high = np.quantile(given, [0.1, 0.5, 0.9])
        repeats = np.unique(given, return_counts=True)[1]
        if len(repeats) > 2 and repeats.max() <= len(given) / 2:
            spreads[index] = (high - low) / DECILES_TO_STD
    return medians, spreads


def _compare(place: _Figure, width: _Figure, centre: float, unit: float) -> Comparison:
    sites = int(place.tally.sum())
    if place.step == NO_STEP or 2 * width.tally.sum() <= sites:
        return Comparison()

    usual_spread = unit * ratio_of(middle_step(width.tally) - POOLED_SPREAD_STEP)
    usual_median = centre + unit * (middle_step(place.tally) - CENTRE_STEP) / STEPS_IN_A_SPREAD
    own_spread = 0.0 if width.step == NO_STEP else width.own
    shift_of_a_step = unit / STEPS_IN_A_SPREAD / (own_spread + usual_spread)
    return Comparison(
        sites,
        ratio=ratio_of(steps_apart(width.tally, width.step)),
        shift=shift_of_a_step * steps_apart(place.tally, place.step),
        rough_ratio=own_spread / usual_spread if own_spread else 1.0,
        rough_shift=shift_of_a_step * (place.step - middle_step(place.tally)),
        size=(abs(place.own) + own_spread) / (abs(usual_median) + usual_spread),
    )


OTHER_SCALE = 50.0  # a ratio of the target's spreads that no difference of populations explains
TOO_EXACT = 30.0  # times less error than most sites
MOST_NAMED = 5  # columns, in one site's warnings


class Findings(Frozen):
    warnings: tuple[str, ...] = ()
    unfit: str = ""  # why the site must not take part


def compare_sites(
    numbers: Array,
    columns: Sequence[str],
    pooled: Scales,
    holdout_error: float | None,
    site: LoadedSite | None,
    people: People,
    gate: Gate,
) -> Method[dict[str, Findings]]:
    """`numbers` has those columns and then the target. `holdout_error` is a regressor's mean squared error."""
    *inputs, target = yield from compare_columns(numbers, pooled, people, gate)
    too_exact = yield from _is_too_exact(holdout_error, pooled)

    if _is_on_another_scale(target, inputs):
        oddity = target.oddity or "is far less spread out than most sites'"
        own = Findings(unfit=f"its target {oddity}, so it is on another scale; give every site's in the same unit")
        return (yield from gather(Findings, own))

    names = names_of(columns)
    warnings = _oddities(names, [*inputs, target])
    if site is not None:
        suspected = suspected_fills(numbers, pooled.centres, pooled.limits)
        warnings += _the_first(own_fills(site, columns, suspected), "hold such values")
    if too_exact and not target.oddity:
        warnings.append(
            "its holdout errors are far smaller than the other sites', so it takes over the vote; "
            "check that its model never saw its holdout_data"
        )
    return (yield from gather(Findings, Findings(warnings=tuple(warnings)) if warnings else None))


def mixed_readings(profiles: Mapping[str, Profile]) -> list[str]:
    """A warning for each column that some sites' data has as words, and other sites' as numbers or times."""
    sites: dict[str, tuple[str, list[str], list[str]]] = {}
    for site, own in profiles.items():
        for name in (own.columns or ()) if own.has_train and not own.has_model else ():
            _, with_words, others = sites.setdefault(column_key(name), (name, [], []))
            (with_words if name in own.texts else others).append(site)
    mixed = [
        f"the column {name!r} holds words at {', '.join(with_words)}, but not at {', '.join(others)}; "
        "look at its cells there, and set `na_values` or `types`"
        for name, with_words, others in sites.values()
        if with_words and others
    ]
    return mixed[:MOST_NAMED]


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


def _the_first(warnings: list[str], rest: str) -> list[str]:
    if len(warnings) <= MOST_NAMED + 1:
        return warnings
    return [*warnings[:MOST_NAMED], f"{len(warnings) - MOST_NAMED:,} more of its columns {rest}"]
