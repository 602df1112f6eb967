"""The job: what all sites' rows look like together, and which site looks out of line in which column."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array, Frozen
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.describe.levels import pooled_levels, spelling
from peerfuse.fusion.describe.quantiles import pooled_quantiles
from peerfuse.fusion.describe.table import FEWEST_ROWS, Heading, Kind, agree_on_headings, headings_of, own_table
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute, decide, gather, gather_or_absent
from peerfuse.fusion.runtime.sums import COUNTS, VOTES
from peerfuse.fusion.survey.comparing import compare_columns
from peerfuse.fusion.survey.fills import within_limits
from peerfuse.fusion.survey.scales import LARGEST_VALUE, pooled_scales
from peerfuse.tables.column import Column
from peerfuse.tables.names import column_key

MORE_GAPS = 0.3  # by which a site's share of gaps must exceed the others', to be out of line
OWN_WORDS = "mostly holds values that no other site has"


class DescribeOptions(Frozen):
    target: str = "target"  # what to call it


class Summary(Frozen):
    """Of one column. What is withheld, or has no meaning for its kind, is left at its default."""

    name: str
    kind: Kind
    sites: int  # that have values in it
    count: int | None = None  # of values
    gaps: int | None = None
    mean: float | None = None
    std: float | None = None
    quantiles: tuple[float, ...] = ()  # at LEVELS, with NaN for one that is withheld
    levels: tuple[tuple[str, int], ...] = ()  # the common values and their rows, the commonest first


class Oddity(NamedTuple):
    site: str
    column: str
    what: str  # the end of a sentence about the column


class Description(Frozen):
    sites: tuple[str, ...]
    columns: tuple[Summary, ...]
    oddities: tuple[Oddity, ...]
    absent: dict[str, str]


def describe(me: Seat, facts: Facts, options: DescribeOptions) -> Method[Description]:
    table: dict[str, Column] = {}

    def own_headings() -> Method[list[Heading]]:
        table.update((yield from compute(lambda: own_table(me, facts.task, options.target))))
        if not table:
            raise ModelFailure("its data is not a table")
        return headings_of(table)

    by_site, absent = yield from gather_or_absent(list[Heading], own_headings())
    me.require_quorum(absent)

    pooling = _Pooling(me, agree_on_headings(by_site, options.target), table)
    yield from pooling.count_sites()
    yield from pooling.pool_numbers()
    yield from pooling.pool_gaps()
    yield from pooling.pool_words()

    noted = yield from gather(list[Oddity], pooling.oddities or None)
    oddities = _without_the_usual([each for own in noted.values() for each in own], len(by_site))
    oddities += [Oddity(name, options.target, f"doesn't fit: {why}") for name, why in facts.excluded.items()]
    return Description(
        sites=tuple(by_site), columns=tuple(pooling.summaries.values()), oddities=tuple(oddities), absent=absent
    )


class _Pooling:
    """One member's side. Each step adds to the summaries, and to what this site finds odd about itself."""

    def __init__(self, me: Seat, headings: list[Heading], table: dict[str, Column]) -> None:
        self._me = me
        self._kinds = dict(headings)
        self._rows = max((len(column.values) for column in table.values()), default=0)
        by_key = {column_key(name): column for name, column in table.items()}
        self._own = {name: by_key[column_key(name)] for name in self._kinds if column_key(name) in by_key}
        self._given = {name: int((~np.isnan(column.values)).sum()) for name, column in self._own.items()}

        self.summaries: dict[str, Summary] = {}
        self.oddities: list[Oddity] = []

    def count_sites(self) -> Method[None]:
        """Under masks, a column with values at too few sites goes no further."""
        sites = yield from add_up(np.array([self._given.get(name, 0) > 0 for name in self._kinds]), VOTES)
        for (name, kind), count in zip(self._kinds.items(), sites, strict=True):
            self.summaries[name] = Summary(name=name, kind=kind, sites=count)
        if self._me.masked:
            self._kinds = {
                name: self._kinds[name] for name, own in self.summaries.items() if own.sites >= MASKED_QUORUM
            }

    def pool_numbers(self) -> Method[None]:
        names = [name for name, kind in self._kinds.items() if kind in ("number", "time")]
        if not names:
            return
        numbers = yield from compute(lambda: np.column_stack([self._numbers(name) for name in names]))
        scales = yield from pooled_scales(numbers)
        comparisons = yield from compare_columns(numbers, scales)

        kept = within_limits(numbers, scales.centres, scales.limits)
        counts, centres, spreads = yield from decide(self._me, Array, np.stack(scales[:3]))
        quantiles = yield from pooled_quantiles(kept, counts, centres, spreads)

        has_fills = (np.isnan(kept) & ~np.isnan(numbers)).any(axis=0)
        for index, name in enumerate(names):
            self._given[name] = int((~np.isnan(kept[:, index])).sum())
            if has_fills[index]:
                self._note(name, "holds values far beyond all others, such as 999999, which are counted as gaps")
            if oddity := comparisons[index]._replace(otherwise_alike=True).oddity:  # another population counts here
                self._note(name, oddity)
            if (count := counts[index]) >= FEWEST_ROWS:
                std = float(spreads[index] * np.sqrt(count / (count - 1)))
                self._add(name, mean=float(centres[index]), std=std, quantiles=tuple(quantiles[index].tolist()))

    def pool_gaps(self) -> Method[None]:
        own = np.array([(self._given[name], self._rows) if name in self._own else (0, 0) for name in self._kinds])
        totals = yield from add_up(own, COUNTS)
        for name, (given, rows), (all_given, all_rows) in zip(self._kinds, own, totals.tolist(), strict=True):
            if all_given >= FEWEST_ROWS or not all_given:
                self._add(name, count=all_given, gaps=all_rows - all_given)
            if FEWEST_ROWS <= rows < all_rows and (all_given - given) / (all_rows - rows) - given / rows > MORE_GAPS:
                self._note(name, "has far more gaps than the other sites'")

    def pool_words(self) -> Method[None]:
        names = [name for name, kind in self._kinds.items() if kind == "category"]
        if not names:
            return
        own = yield from compute(lambda: [self._words(name) for name in names])
        pooled = yield from pooled_levels(own)

        for name, own_rows, all_rows in zip(names, own, pooled, strict=True):
            levels = sorted(all_rows.items(), key=lambda level: (-level[1], level[0]))
            self._add(name, levels=tuple((word.decode(errors="ignore"), rows) for word, rows in levels))
            only_here = sum(rows for word, rows in levels if own_rows[word] == rows)
            if 2 * only_here > own_rows.total():
                self._note(name, OWN_WORDS)

    def _numbers(self, name: str) -> Array:
        if name not in self._own:
            return np.full(self._rows, np.nan)
        numbers = self._own[name].numbers()
        return np.where(np.abs(numbers) < LARGEST_VALUE, numbers, np.nan)

    def _words(self, name: str) -> Counter[bytes]:
        words: Counter[bytes] = Counter()
        if name in self._own:
            for word, rows in pd.Series(self._own[name].words(), dtype=object).value_counts().items():
                words[spelling(str(word))] += rows
        return words

    def _add(self, name: str, **figures: object) -> None:
        self.summaries[name] = self.summaries[name].model_copy(update=figures)

    def _note(self, name: str, what: str) -> None:
        self.oddities.append(Oddity(self._me.name, name, what))


def _without_the_usual(oddities: list[Oddity], sites: int) -> list[Oddity]:
    """In a column such as the town, most sites have values of their own."""
    with_own_words = Counter(each.column for each in oddities if each.what == OWN_WORDS)
    return [each for each in oddities if each.what != OWN_WORDS or 2 * with_own_words[each.column] < sites]


DESCRIBE = Job("describe", DescribeOptions, Description, permission="describe", masks=EITHER_WAY, method=describe)
