"""The jobs that describe a cohort: the flow of rows through its criteria, and Table 1."""

import math
from collections import Counter
from itertools import chain

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import People, people_by_cell
from peerfuse.fusion.pooled.categories import OwnWords, pooled_categories
from peerfuse.fusion.pooled.quantiles import pooled_quantiles
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.runtime.together import together
from peerfuse.jobs.study.definition import Definition, Texts
from peerfuse.jobs.study.language.expressions import read_expression
from peerfuse.jobs.study.language.functions import DAY
from peerfuse.jobs.study.language.syntax import Expression
from peerfuse.jobs.study.language.values import Values, told_apart
from peerfuse.jobs.study.sites.cohort import enrol, study_job
from peerfuse.jobs.study.sites.levels import find_groups
from peerfuse.jobs.study.sites.sieve import Analysed, Provenance, Sieve
from peerfuse.jobs.study.sites.support import Moments, add_up_each, supported_moments

QUARTILES = (0.25, 0.5, 0.75)
MOST_LEVELS_SHOWN = 50
OTHER = "(other)"
YEAR = 365.2425 * DAY
UNITS = {"times": "year", "durations": "days"}


class FlowOptions(Frozen):
    study: Definition


def flow(me: Seat, facts: Facts, options: FlowOptions) -> Method[Analysed]:
    cohort = yield from enrol(me, facts, options.study, [], "the flow of rows")
    return Analysed(provenance=(yield from Sieve(cohort, me.gate).counted()))


class TableOneOptions(Frozen):
    study: Definition
    by: str | None = None
    columns: Texts | None = Field(default=None, min_length=1, max_length=2000)


class Line(Frozen):
    """Of a column of numbers, or one level of a category. Each array has a figure for each group, or NaN."""

    column: str
    level: str | None = None
    unit: str | None = None
    count: Array
    gaps: Array
    mean: Array | None = None
    std: Array | None = None
    quartiles: Array | None = None  # [groups, 3]


class TableOne(Analysed):
    groups: dict[str, int]  # the rows of each
    lines: list[Line]


def table_one(me: Seat, facts: Facts, options: TableOneOptions) -> Method[TableOne]:
    study, gate = options.study, me.gate
    by = read_expression(options.by) if options.by else None
    named = [
        Expression.of_column(name.strip("`")) for name in options.columns or [*(study.columns or ()), *study.derive]
    ]
    what = f"Table 1 of {', '.join(options.columns or ['every column'])}" + (f" by {by.text}" if by else "")
    cohort = yield from enrol(
        me, facts, study, [*named, *filter(None, [by])], what, every_column=options.columns is None
    )
    if options.columns is None:
        names = dict.fromkeys([*cohort.kinds, *study.derive])
        named = [
            Expression.of_column(name) for name in names if by is None or by.node != Expression.of_column(name).node
        ]

    sieve = Sieve(cohort, gate)
    labels = yield from compute(lambda: sieve.values(by) if by else None)
    provenance = yield from sieve.counted()
    kept, people = sieve.kept, sieve.people
    group_names, groups = yield from find_groups(me, cohort, people, by, labels and labels.take(kept), kept.sum())

    columns = yield from compute(lambda: {each.text: cohort.scope.evaluate(each).take(kept) for each in named})
    words = {name: own.as_words() for name, own in columns.items() if own.kind in ("words", "truths")}
    numbers = {name: own for name, own in columns.items() if name not in words}
    table = _Table(me, people, groups, len(group_names), provenance)
    sizes, *lines = yield from together(me, table.count_groups(), table.of_words(words), table.of_numbers(numbers))

    places = {name: place for place, name in enumerate(columns)}
    lines = sorted(chain(*lines), key=lambda line: places[line.column])
    withheld = [f"some figures of {name}" for name in columns if name in table.with_figures_withheld]
    withheld += [f"{name}, which some sites lack" for name in cohort.not_shared]
    return TableOne(
        provenance=provenance.withholding(*withheld), groups=dict(zip(group_names, sizes, strict=True)), lines=lines
    )


class _Table:
    """One member's side."""

    def __init__(self, me: Seat, people: People, groups: Array, count: int, provenance: Provenance) -> None:
        self._me, self._gate = me, me.gate
        self._people, self._groups, self._count = people, groups, count
        self._all_rows = provenance.count.used
        self._least_rows = math.ceil(me.gate.min_count * provenance.count.used / provenance.people)
        self.with_figures_withheld: set[str] = set()

    def count_groups(self) -> Method[list[int]]:
        ((rows, _),) = yield from self._crossed([(np.zeros(len(self._groups), int), 1)])
        return list(rows[0].astype(int).tolist())

    def of_words(self, columns: dict[str, Values]) -> Method[list[Line]]:
        """A level that is withheld in one group is so in all, since a table with no groups would give it back."""
        if not columns:
            return []
        own = yield from compute(lambda: [self._holders(values) for values in columns.values()])
        common = yield from pooled_categories(own, self._all_rows, self._gate.min_count, MOST_LEVELS_SHOWN)
        levels = [tuple(found.rows) for found in common]

        def cells(values: Values, known: tuple[str, ...]) -> tuple[Array, int]:
            """The levels, then any other word, then a gap."""
            places = np.nan_to_num(values.places(known), nan=len(known)).astype(int)
            return places + values.gaps, len(known) + 2

        tables = yield from self._crossed((yield from compute(lambda: list(map(cells, columns.values(), levels)))))
        lines = []
        for name, known, (rows, people) in zip(columns, levels, tables, strict=True):
            hidden = np.any([self._gate.hidden(group) for group in people.T], axis=0)
            *counts, others, gaps = np.where(hidden[:, None], np.nan, rows)
            by_level = dict(zip(known, counts, strict=True))
            if rows[-2].any() or not known:
                by_level[OTHER] = others
            lines += [Line(column=name, level=level, count=count, gaps=gaps) for level, count in by_level.items()]
            if hidden.any():
                self.with_figures_withheld.add(name)
        return lines

    def of_numbers(self, columns: dict[str, Values]) -> Method[list[Line]]:
        if not columns:
            return []
        numbers = yield from compute(lambda: np.column_stack([_in_its_unit(own) for own in columns.values()]))
        tables = yield from self._crossed([(own.gaps.astype(int), 2) for own in columns.values()])

        def moments(inside: Array) -> Method[Moments]:
            return supported_moments(
                self._gate, None if self._people is None else self._people[inside], numbers[inside]
            )

        by_group = yield from together(self._me, *(moments(self._groups == group) for group in range(self._count)))
        rows, _, means, variances, supported = (np.column_stack(figures) for figures in zip(*by_group, strict=True))
        quartiles = yield from self._quartiles(numbers, rows)

        lines = []
        for place, ((name, values), (counts, people)) in enumerate(zip(columns.items(), tables, strict=True)):
            hides_counts = self._gate.few(people).any()
            count, gaps = np.full(counts.shape, np.nan) if hides_counts else counts
            mean, std = np.where(supported[place], [means[place], np.sqrt(variances[place])], np.nan)
            figures = {"count": count, "gaps": gaps, "mean": mean, "std": std, "quartiles": quartiles[place]}
            lines.append(Line(column=name, unit=UNITS.get(values.kind), **figures))
            if hides_counts or (np.isnan([mean, *quartiles[place].T]) & (rows[place] > 0)).any():
                self.with_figures_withheld.add(name)
        return lines

    def _holders(self, values: Values) -> OwnWords:
        """It counts people, and not rows."""
        holders = people_by_cell(self._people, values.codes, len(values.words))
        people = Counter({values.words[place]: int(holders[place]) for place in np.flatnonzero(holders)})
        return OwnWords(people, told_apart(values.words), values.words if values.ordered else ())

    def _crossed(self, columns: list[tuple[Array, int]]) -> Method[list[Array]]:
        """For each column, given each row's cell and how many there are: the rows and people, by cell and group."""

        def own(cells: Array, count: int) -> Array:
            crossed, size = cells * self._count + self._groups, count * self._count
            both = [people_by_cell(people, crossed, size) for people in (None, self._people)]
            return np.reshape(both, (2, count, self._count))

        return (yield from add_up_each(COUNTS, *(yield from compute(lambda: [own(*each) for each in columns]))))

    def _quartiles(self, numbers: Array, rows: Array) -> Method[Array]:
        """[columns, groups, 3]. The groups stand side by side, padded with gaps, so that they share their sums."""
        longest = np.bincount(self._groups, minlength=1).max()
        padded = np.full((longest, numbers.shape[1], self._count), np.nan)
        for group in range(self._count):
            own = numbers[self._groups == group]
            padded[: len(own), :, group] = own
        found = yield from pooled_quantiles(
            padded.reshape(longest, rows.size), rows.ravel(), QUARTILES, self._least_rows
        )
        return found.reshape(*rows.shape, len(QUARTILES))


def _in_its_unit(values: Values) -> Array:
    if values.kind == "times":
        return 1970 + values.data / YEAR
    return values.data / DAY if values.kind == "durations" else values.data


FLOW = study_job("study flow", FlowOptions, Analysed, flow)
TABLE_ONE = study_job("study table", TableOneOptions, TableOne, table_one)
