"""From a cohort to the rows of one analysis, with every row that is left out counted."""

from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.people import People, count_people
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import MASKED_QUORUM
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.jobs.study.language.functions import numbers
from peerfuse.jobs.study.language.syntax import Expression, shortened
from peerfuse.jobs.study.language.values import Values
from peerfuse.jobs.study.sites.cohort import Cohort
from peerfuse.jobs.study.sites.support import too_few
from peerfuse.tables.counts import RowCount

INCOMPLETE = "incomplete"  # for the reasons that would each rest on too few people


class FlowStep(Frozen):
    """What is None is withheld."""

    criterion: str
    rows: int | None  # that are left
    unknown: int | None = None  # of those removed, the rows with a gap in what it asks


class Provenance(Frozen):
    """What a result rests on."""

    versions: dict[str, str]  # of peerfuse, by the sites that took part
    missing: dict[str, str]
    min_count: int
    flow: tuple[FlowStep, ...]
    count: RowCount  # of the cohort's rows
    people: int  # in the rows used
    sites_with_rows: int
    remarks: tuple[str, ...] = ()  # what the sites doubt in the columns used
    withheld: tuple[str, ...] = ()

    def withholding(self, *sentences: str) -> "Provenance":
        return self.model_copy(update={"withheld": self.withheld + sentences})


class Analysed(Frozen):
    """The outcome of any job of a study."""

    provenance: Provenance


class Size(NamedTuple):
    rows: int
    people: int


class Sieve:
    """An analysis says what it needs of each row, and then `counted` makes the one sum."""

    def __init__(self, cohort: Cohort, gate: Gate) -> None:
        self._cohort, self._gate = cohort, gate
        self._kept = cohort.inside.copy()
        self._left_out: dict[str, Array] = {}
        self._forbidden: dict[str, Array] = {}
        self._watched: list[tuple[str, Array]] = []

    @property
    def kept(self) -> Array:
        return self._kept

    @property
    def people(self) -> People:
        """Of the rows that are kept."""
        return None if self._cohort.people is None else self._cohort.people[self._kept]

    def values(self, expression: Expression) -> Values:
        """For every row. One with a gap is left out. One that the expression itself makes a gap of is an error."""
        scope = self._cohort.scope
        values = scope.evaluate(expression)
        sources = ", ".join(expression.columns)
        self.leave_out(f"a gap in {sources}", values.gaps & scope.source_gaps(expression))
        self.forbid(
            f"{shortened(expression.text)} has no finite value in some rows, as with log(0), a division by 0 or a "
            "value outside a cut; change it, or leave those rows out with `where`",
            values.gaps,
        )
        return values

    def numbers(self, expression: Expression, what: str) -> Array:
        """`what` is its part in the analysis, such as "the offset"."""
        return self.check_numbers(expression, self.values(expression), what)

    def check_numbers(self, expression: Expression, values: Values, what: str) -> Array:
        named = f"{what} {shortened(expression.text)}"
        try:
            data = numbers(values)
        except InputError as error:
            raise InputError(f"{named} is no number: {error}{self._cohort.mixed_kinds(expression)}") from None
        self.watch(named, data != 0, data != 1)
        return data

    def events(self, expression: Expression) -> Array:
        """Truths."""
        named = f"the event {shortened(expression.text)}"
        problem = f'{named} must be true or false, or 1 or 0; say which value is the event, as in "status == 2"'
        values = self.values(expression)
        if values.kind not in ("truths", "numbers"):
            raise InputError(problem)
        self.forbid(problem, (values.data != 0) & (values.data != 1))
        self.watch(named, values.data == 1)
        return np.asarray(values.data == 1)

    def leave_out(self, reason: str, rows: Array) -> None:
        """A row is counted under the first reason that it meets."""
        self._left_out[reason] = self._left_out.get(reason, False) | (rows & self._kept)
        self._kept &= ~rows

    def forbid(self, problem: str, rows: Array) -> None:
        """If any of them is kept, at any site, that is the error."""
        self._forbidden[problem] = rows

    def watch(self, what: str, *groups: Array) -> None:
        """Each group must have nobody or enough people, among the rows that are kept."""
        self._watched += [(what, rows) for rows in groups]

    def counted(self, chosen: str = "") -> Method[Provenance]:
        """`chosen` is a reason for leaving rows out that the asker controls, so it is held to the criteria's rule."""
        cohort, gate, kept = self._cohort, self._gate, self._kept
        exclusions = [(each.rows, each.unknown, each.rows & ~each.unknown) for each in cohort.exclusions]

        def own_sizes() -> Array:
            groups = [np.ones(len(kept), bool), kept, *(rows for each in exclusions for rows in each)]
            groups += self._left_out.values()
            groups += [rows & kept for _, rows in (*self._forbidden.items(), *self._watched)]
            return np.array([(kept.any(), 0), *((rows.sum(), count_people(cohort.people, rows)) for rows in groups)])

        sizes = (Size(*each) for each in (yield from add_up((yield from compute(own_sizes)), COUNTS)).tolist())
        sites, everyone, used = next(sizes).rows, next(sizes), next(sizes)
        removed = [(next(sizes), next(sizes), next(sizes)) for _ in exclusions]
        left_out = {reason: next(sizes) for reason in self._left_out}
        problems = [problem for problem in self._forbidden if next(sizes).rows]
        unsupported = [what for what, _ in self._watched if gate.few(next(sizes).people)]

        flow = self._flow(everyone.rows, removed)
        if used.people < gate.min_count:
            reasons = ", ".join(reason for reason, size in left_out.items() if size.people >= gate.min_count)
            raise InputError(
                f"too few people: fewer than {gate.min_count} meet the criteria and have what the analysis needs"
                + (f"; rows are left out for {reasons}" if reasons else "")
            )
        if sites < MASKED_QUORUM:
            raise InputError(f"masks need rows at {MASKED_QUORUM} sites, and only {sites} have any for this analysis")
        if problems:
            raise InputError(problems[0])
        if chosen in left_out and gate.few(left_out[chosen].people):
            raise too_few(gate, f"leaving out the rows with {chosen}")
        if unsupported:
            raise too_few(gate, unsupported[0], "leave it out, or widen it")

        return Provenance(
            versions={name: own.version for name, own in cohort.sites.items()},
            missing=cohort.missing,
            min_count=gate.min_count,
            flow=flow,
            count=self._count(used.rows, left_out),
            people=used.people,
            sites_with_rows=sites,
            remarks=tuple(f"site {name}: {text}" for name, own in cohort.sites.items() for text in own.remarks),
        )

    def _flow(self, rows: int, removed: list[tuple[Size, Size, Size]]) -> tuple[FlowStep, ...]:
        """A criterion that removes few people is counted with the next that removes enough, and there must be one.

        Otherwise the same analysis without it would differ by just those people.
        """
        gate, steps, uncovered = self._gate, [FlowStep(criterion="all rows", rows=rows)], ""
        for exclusion, (gone, unknown, known) in zip(self._cohort.exclusions, removed, strict=True):
            rows -= gone.rows
            if gate.few(gone.people):
                uncovered = exclusion.criterion
            elif gone.people:
                uncovered = ""
            hides_gaps = gate.few(unknown.people) or gate.few(known.people)
            steps.append(
                FlowStep(
                    criterion=exclusion.criterion,
                    rows=None if uncovered else rows,
                    unknown=None if hides_gaps else unknown.rows,
                )
            )
        if uncovered:
            raise InputError(
                f"too few people: the criterion {shortened(uncovered)} removes fewer than {gate.min_count}, whom "
                "the same study without it would give away; drop it, or put it before one that removes more"
            )
        return tuple(steps)

    def _count(self, used: int, left_out: dict[str, Size]) -> RowCount:
        count = RowCount(had=used + sum(size.rows for size in left_out.values()))
        hidden = self._gate.hidden(np.array([size.people for size in left_out.values()], int))
        for (reason, size), is_hidden in zip(left_out.items(), hidden, strict=True):
            count = count.without(INCOMPLETE if is_hidden else reason, size.rows)
        return count
