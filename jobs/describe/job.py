"""The job: what all sites' rows look like together, and which site looks out of line in which column."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import count_people
from peerfuse.fusion.pooled.categories import Categories, OwnWords, pooled_categories
from peerfuse.fusion.pooled.quantiles import pooled_quantiles
from peerfuse.fusion.pooled.scales import LARGEST_VALUE, pooled_moments, pooled_scales
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide, gather, gather_or_absent
from peerfuse.fusion.runtime.sums import COUNTS, VOTES
from peerfuse.fusion.survey.fills import FILLS, is_vouched_for, suspected_fills
from peerfuse.fusion.survey.findings import compare_columns
from peerfuse.jobs.describe.table import (
    MEASURED,
    Heading,
    Kind,
    OwnTable,
    agree_on_headings,
    headings_of,
    misreading,
    own_table,
)
from peerfuse.tables.column import Column
from peerfuse.tables.names import loosely, match_names

MORE_GAPS = 0.3  # by which a site's share of gaps must exceed the others', to be out of line
MOST_LEVELS = 128  # of one column
SPELLINGS_A_LEVEL = 2  # that are looked for, on average
LONGEST_LEVEL = 120  # in bytes; the rest is cut off
OWN_WORDS = "mostly holds values that no other site has"


class DescribeOptions(Frozen):
    target: str = "target"  # what to call it


class Summary(Frozen):
    """Of one column. What is withheld, or has no meaning for its kind, is left at its default."""

    name: str
    kind: Kind
    zone: str | None = None  # of times. They and durations are given in seconds
    sites: int = 0  # that have values in it
    count: int | None = None  # of values
    gaps: int | None = None
    mean: float | None = None
    std: float | None = None
    quantiles: tuple[float, ...] = ()  # at the LEVELS, with NaN for one that is withheld
    levels: tuple[tuple[str, int], ...] = ()  # the common values and their rows, the commonest first
    among: int = 0  # the rows that those are shares of
    is_blurred: bool = False  # a few people differ from the rest, so some figures are withheld or rounded


class Oddity(NamedTuple):
    site: str
    column: str
    what: str  # the end of a sentence about the column


class Description(Frozen):
    sites: tuple[str, ...]
    columns: tuple[Summary, ...]
    oddities: tuple[Oddity, ...]
    absent: dict[str, str]
    min_count: int


def describe(me: Seat, facts: Facts, options: DescribeOptions) -> Method[Description]:
    table = OwnTable({}, {})

    def own_headings() -> Method[list[Heading]]:
        nonlocal table
        table = yield from compute(lambda: own_table(me, facts.task, options.target))
        return headings_of(table.columns)

    by_site, absent = yield from gather_or_absent(list[Heading], own_headings())
    me.require_quorum(absent)

    pooling = _Pooling(me, agree_on_headings(by_site, options.target), table, options.target)
    yield from pooling.count_sites()
    yield from pooling.pool_numbers()
    yield from pooling.pool_gaps()
    yield from pooling.pool_words()

    noted = yield from gather(list[Oddity], pooling.oddities or None)
    oddities = _without_the_usual([each for own in noted.values() for each in own], len(by_site))
    oddities += [Oddity(name, options.target, f"doesn't fit: {why}") for name, why in facts.excluded.items()]
    columns, min_count = tuple(pooling.summaries.values()), me.gate.min_count
    return Description(
        sites=tuple(by_site), columns=columns, oddities=tuple(oddities), absent=absent, min_count=min_count
    )


class _Pooling:
    """One member's side. Each step adds to the summaries, and to what this site finds odd about itself."""

    def __init__(self, me: Seat, headings: list[Heading], table: OwnTable, target: str) -> None:
        self._me, self._gate, self._people, self._target = me, me.gate, table.people, target
        self._kinds = {name: kind for name, kind, _ in headings}
        self._rows = max((len(column.values) for column in table.columns.values()), default=0)
        own_names = match_names(self._kinds, list(table.columns))
        self._own = {name: table.columns[own] for name, own in own_names.items()}
        self._given = {name: ~np.isnan(column.values) for name, column in self._own.items()}  # by row
        self._values: dict[str, int] = {}  # how many each column has, at all sites together

        self.summaries = {name: Summary(name=name, kind=kind, zone=zone) for name, kind, zone in headings}
        self.oddities = [Oddity(me.name, name, what) for name, own in own_names.items() for what in table.remarks[own]]
        agreed = {heading.name: heading for heading in headings}
        for own in headings_of(self._own):
            if self._given[own.name].any() and (what := misreading(own, agreed[own.name])):
                self._note(own.name, what)

    def count_sites(self) -> Method[None]:
        """Under masks, a column with values at too few sites goes no further."""
        sites = yield from add_up(
            np.array([name in self._own and self._given[name].any() for name in self._kinds]), VOTES
        )
        for name, count in zip(self._kinds, sites, strict=True):
            self._add(name, sites=int(count))
        if self._me.masked:
            self._kinds = {
                name: self._kinds[name] for name, own in self.summaries.items() if own.sites >= MASKED_QUORUM
            }

    def pool_numbers(self) -> Method[None]:
        names = [name for name, kind in self._kinds.items() if kind in MEASURED]
        if not names:
            return
        numbers = yield from compute(lambda: np.column_stack([self._numbers(name) for name in names]))
        self._given |= {name: ~np.isnan(own) for name, own in zip(names, numbers.T, strict=True) if name in self._own}
        about_a_few, _ = yield from self._gate.exceptions(self._people, numbers)
        numbers[:, about_a_few] = np.nan
        scales = yield from pooled_scales(numbers)
        comparisons = yield from compare_columns(numbers, scales, self._people, self._gate)

        moments = (yield from pooled_moments(numbers)) if np.isfinite(scales.limits).any() else scales
        counts, centres, spreads = yield from decide(self._me, Array, np.stack(moments[:3]))
        quantiles = yield from self._quantiles(numbers, counts)

        has_fills = suspected_fills(numbers, scales.centres, scales.limits)
        for index, name in enumerate(names):
            if has_fills[index] and not is_vouched_for(self._me.site, None if name == self._target else name):
                self._note(name, FILLS)
            if oddity := comparisons[index]._replace(otherwise_alike=True).oddity:  # another population counts here
                self._note(name, oddity)
            if about_a_few[index]:
                self._add(name, is_blurred=True)
            elif (count := counts[index]) > 1:
                std = float(spreads[index] * np.sqrt(count / (count - 1)))
                self._add(name, mean=float(centres[index]), std=std, quantiles=tuple(quantiles[index].tolist()))

    def pool_gaps(self) -> Method[None]:
        """If few people have a gap, or few a value, both counts are withheld: each gives the other."""
        own = np.array([self._values_and_gaps(name) for name in self._kinds], int).reshape(-1, 4)
        totals = yield from add_up(own, COUNTS)
        for name, (given, gaps, *_), (all_given, all_gaps, *people) in zip(
            self._kinds, own, totals.tolist(), strict=True
        ):
            self._values[name] = all_given
            if self._gate.few(np.array(people)).any():
                self._add(name, is_blurred=True)
            else:
                self._add(name, count=all_given, gaps=all_gaps)

            rows, others = given + gaps, all_given + all_gaps - given - gaps
            if gaps >= self._gate.min_count and others and gaps / rows - (all_gaps - gaps) / others > MORE_GAPS:
                self._note(name, "has far more gaps than the other sites'")

    def pool_words(self) -> Method[None]:
        names = [name for name, kind in self._kinds.items() if kind == "category"]
        if not names:
            return
        own = yield from compute(lambda: [self._words(name) for name in names])
        most_values, most_words = max(self._values.values()), SPELLINGS_A_LEVEL * MOST_LEVELS
        pooled = yield from pooled_categories(own, most_values, self._gate.min_count, most_words)
        others = yield from compute(lambda: np.array(list(map(self._people_beyond, names, pooled))))
        few_others = self._gate.few((yield from self._gate.pooled(others)))

        for name, own_words, found, has_a_few in zip(names, own, pooled, few_others, strict=True):
            levels = sorted(found.rows.items(), key=lambda level: (-level[1], level[0]))[:MOST_LEVELS]
            self._add_levels(name, levels, has_a_few)
            only_here = sum(rows for word, rows in levels if own_words.rows[word] == rows)
            if 2 * only_here > own_words.rows.total():
                self._note(name, OWN_WORDS)
            elif not own_words.rows.keys().isdisjoint(found.other_spellings):
                self._note(name, "has values in another letter case or spacing than other sites', and counts as theirs")

    def _quantiles(self, numbers: Array, counts: Array) -> Method[Array]:
        """NaN for one that has few people on either side, however many rows those have."""
        quantiles = yield from pooled_quantiles(numbers, counts, least_rows=self._gate.min_count)

        def on_either_side(column: Array, own: Array) -> list[Array]:
            return [count_people(self._people, side) for side in (column[:, None] <= own, column[:, None] >= own)]

        people = yield from compute(lambda: np.array(list(map(on_either_side, numbers.T, quantiles))))
        return np.where(self._gate.few((yield from self._gate.pooled(people))).any(axis=1), np.nan, quantiles)

    def _values_and_gaps(self, name: str) -> list[Array]:
        """How many rows have each, and how many people."""
        sides = (
            np.column_stack([self._given[name], ~self._given[name]]) if name in self._own else np.zeros((0, 2), bool)
        )
        return [*sides.sum(axis=0), *count_people(self._people if len(sides) else None, sides)]

    def _people_beyond(self, name: str, found: Categories) -> int:
        """Those with a value that is none of the levels."""
        if name not in self._own:
            return 0
        codes, words = pd.factorize(self._column(name).words())
        known = set(map(loosely, found.rows.keys() - found.exact))
        is_other = np.array([*(word not in found.rows and loosely(word) not in known for word in words), False])
        return int(count_people(self._people, is_other[codes]))

    def _add_levels(self, name: str, levels: list[tuple[str, int]], has_a_few_others: bool) -> None:
        """Exact counts would give a few others, or a few gaps, as their remainder. The shares then leave those out."""
        among, step = self._values[name], self._gate.min_count
        if has_a_few_others or self.summaries[name].is_blurred:
            beyond = 0 if has_a_few_others else among - sum(rows for _, rows in levels)
            levels = [(word, round(rows / step) * step) for word, rows in levels]
            among = sum(rows for _, rows in levels) + round(beyond / step) * step
            self._add(name, is_blurred=True)
        self._add(name, levels=tuple(levels), among=among)

    def _numbers(self, name: str) -> Array:
        if name not in self._own:
            return np.full(self._rows, np.nan)
        numbers = self._own[name].numbers()
        return np.where(np.abs(numbers) < LARGEST_VALUE, numbers, np.nan)

    def _words(self, name: str) -> OwnWords:
        if name not in self._own:
            return OwnWords.of([])
        return OwnWords.of([(self._column(name).words(), self._own[name].type)], self._people)

    def _column(self, name: str) -> Column:
        """With its words cut to the length of a level."""
        column = self._own[name]
        if column.texts is None:
            return column
        cut = [word.encode(errors="replace")[:LONGEST_LEVEL].decode(errors="ignore") for word in column.texts]
        return replace(column, texts=cut)

    def _add(self, name: str, **figures: object) -> None:
        self.summaries[name] = self.summaries[name].model_copy(update=figures)

    def _note(self, name: str, what: str) -> None:
        self.oddities.append(Oddity(self._me.name, name, what))


def _without_the_usual(oddities: list[Oddity], sites: int) -> list[Oddity]:
    """In a column such as the town, most sites have values of their own."""
    with_own_words = Counter(each.column for each in oddities if each.what == OWN_WORDS)
    return [each for each in oddities if each.what != OWN_WORDS or 2 * with_own_words[each.column] < sites]


DESCRIBE = Job("describe", DescribeOptions, Description, permission="describe", masks=EITHER_WAY, method=describe)
