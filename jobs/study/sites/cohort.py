"""The first step of every analysis: who takes part, what their columns hold, and which rows meet the criteria."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.experts.data.table import SiteTable
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.people import People
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.job import Job, Masks
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather_or_absent
from peerfuse.fusion.survey.fills import own_fills, suspected_fills
from peerfuse.jobs.study.approval import NotApproved, approved
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.language.expressions import Scope
from peerfuse.jobs.study.language.syntax import Expression, nearest, shortened
from peerfuse.jobs.study.language.values import Kind, Values, kind_of
from peerfuse.tables.column import Column
from peerfuse.tables.names import match_names

MOST_LACKING = 20  # columns that a site names

Options = TypeVar("Options", bound=Frozen)
Outcome = TypeVar("Outcome", bound=Frozen)


def study_job(name: str, options: type[Options], outcome: type[Outcome], method: Any) -> Job[Options, Outcome]:
    masks = Masks("required", "a study")
    return Job(name, options, outcome, permission="study", masks=masks, method=method, needs_target=False)


class Enrolment(Frozen):
    """What a site says of itself."""

    version: str
    kinds: dict[str, Kind | None]  # of those wanted columns that it has; None for one with only gaps
    offers: dict[str, str]  # for each that it lacks, the end of a sentence
    remarks: tuple[str, ...]  # on what is in doubt in them
    by_site: bool


class Exclusion(NamedTuple):
    """The rows that one criterion removes, of those that met the ones before it."""

    criterion: str
    rows: Array
    unknown: Array  # those among them for which it is neither true nor false


@dataclass(frozen=True)
class Cohort:
    """One member's part of it. One that only relays has no rows."""

    sites: dict[str, Enrolment]
    missing: dict[str, str]
    kinds: dict[str, Kind]  # by the sites' own columns
    not_shared: list[str]  # with `every_column`, those that some sites lack
    scope: Scope
    people: People
    exclusions: list[Exclusion]
    inside: Array  # which rows meet every criterion

    def require_by_site(self, me: Seat, what: str) -> None:
        """All must allow it, since the last site's figure would follow from the others' and the pooled one."""
        if unwilling := [name for name, own in self.sites.items() if not own.by_site]:
            raise InputError(
                f"{what} shows single sites' figures, so each must have `by_site` in its `allow`; "
                f"that is not so at {', '.join(unwilling)}"
            )
        me.allows("by_site")  # which records it as disclosed

    def mixed_kinds(self, expression: Expression) -> str:
        """The end of a sentence, if it has a column that some sites read as words and others as numbers."""
        for name in expression.columns:
            kinds = {site: own.kinds.get(name) for site, own in self.sites.items()}
            if {"words", "numbers"} <= set(kinds.values()):
                wordy = ", ".join(site for site, kind in kinds.items() if kind == "words")
                return f". {name} holds words at {wordy}, and numbers elsewhere; see to it with `na_values` or `types`"
        return ""


def enrol(
    me: Seat,
    facts: Facts,
    study: Definition,
    expressions: Sequence[Expression],
    analysis: str,
    every_column: bool = False,
) -> Method[Cohort]:
    """It takes one sum, of notes alone: nothing is added up until enough sites have agreed.

    Args:
        me: The seat. It withdraws if the site has not approved the study, or has no table.
        facts: The survey's, by which a site tells values far beyond all others.
        study: As the asker sent it.
        expressions: All that the analysis will evaluate.
        analysis: What it is, for the site's record of disclosures.
        every_column: Whether it also wants each column that all the sites lend to the study.
    """
    wanted = study.sources(list(expressions))
    columns: dict[str, Column] = {}

    def own_enrolment() -> Method[Enrolment]:
        try:
            lent = yield from compute(lambda: _consent(me, study, wanted, analysis))
            found = yield from compute(lambda: _own_columns(me.site, lent, wanted, every_column))
            columns.update(found)
            return (yield from compute(lambda: _enrolment(me, facts, lent, wanted, found)))
        except (ModelFailure, NotApproved) as refusal:
            me.withdraw(str(refusal))
            raise ModelFailure(str(refusal)) from None

    sites, missing = yield from gather_or_absent(Enrolment, own_enrolment())
    me.require_quorum(missing)
    _require_columns(sites)
    first = next(iter(sites.values()))
    shared = [name for name in first.kinds if all(name in own.kinds for own in sites.values())]
    kinds = {name: _agreed_kind(name, sites) for name in shared}
    not_shared = sorted({name for own in sites.values() for name in own.kinds} - set(shared))

    def apply_criteria() -> Cohort:
        table = None if me.refusal else me.site.table
        rows = len(table) if table else 0
        values = {name: Values.of_column(columns.get(name, Column(np.empty(0))), kind) for name, kind in kinds.items()}
        scope = Scope(values, rows, study.derived)
        inside, exclusions = np.ones(rows, bool), []
        for criterion in study.criteria:
            met = scope.evaluate(criterion)
            if met.kind != "truths":
                raise InputError(
                    f"the criterion {shortened(criterion.text)!r} is not true or false; write a comparison"
                )
            exclusions.append(Exclusion(criterion.text, inside & (met.data != 1), inside & met.gaps))
            inside = inside & (met.data == 1)
        return Cohort(sites, missing, kinds, not_shared, scope, table.people if table else None, exclusions, inside)

    return (yield from compute(apply_criteria))


def _consent(me: Seat, asked: Definition, wanted: list[str], analysis: str) -> Definition:
    """The study as the site knows it. A local swarm runs any."""
    site, me.purpose = me.site, _purpose(asked, analysis)
    if not site.deployed:
        return asked
    study = approved(site.state_dir, asked, site.asker.name)
    me.purpose = _purpose(study, analysis)
    if strangers := sorted(set(wanted) - match_names(wanted, study.columns or ()).keys()):
        raise NotApproved(f"the column {shortened(strangers[0])!r} is not in the study that it approved")
    return study


def _table_of(site: LoadedSite) -> SiteTable:
    if site.table is None or not site.table.features:
        raise ModelFailure("it has no table of train_data")
    return site.table


def _own_columns(site: LoadedSite, study: Definition, wanted: list[str], every_column: bool) -> dict[str, Column]:
    """Those that it has, by the study's names for them."""
    columns = _table_of(site).columns
    names = dict.fromkeys([*(study.columns or columns), *wanted] if every_column else wanted)
    return {name: columns[own] for name, own in match_names(names, list(columns)).items()}


def _enrolment(me: Seat, facts: Facts, study: Definition, wanted: list[str], columns: dict[str, Column]) -> Enrolment:
    site, table = me.site, _table_of(me.site)
    lacking = [name for name in wanted if name not in columns][:MOST_LACKING]
    known = [*match_names(study.columns or table.columns, list(table.columns)), *study.derive]
    person = match_names(lacking, [site.register.person or ""])
    remarks = table.remarks
    return Enrolment(
        version=version("peerfuse"),
        kinds={name: kind_of(column) for name, column in columns.items()},
        offers={name: ": it is the `person`" if name in person else nearest(name, known) for name in lacking},
        remarks=(
            *(text for own in match_names(columns, list(remarks)).values() for text in remarks[own]),
            *_fills(site, facts, columns),
        ),
        by_site=me.would_allow("by_site"),
    )


def _fills(site: LoadedSite, facts: Facts, columns: dict[str, Column]) -> list[str]:
    """Sentences about values such as 999999. They are analysed as they stand."""
    sentences = []
    for name, surveyed in match_names(columns, facts.columns).items():
        if kind_of(columns[name]) == "numbers":
            place = [facts.columns.index(surveyed)]
            centre, limit = np.array(facts.centres)[place], np.array(facts.limits)[place]
            sentences += own_fills(
                site, [name], np.append(suspected_fills(columns[name].values[:, None], centre, limit), 0)
            )
    return sentences


def _purpose(study: Definition, analysis: str) -> str:
    cohort = f"where {' and '.join(study.where)}" if study.where else None
    return "; ".join(filter(None, [study.name, study.purpose, analysis, cohort]))


def _require_columns(sites: dict[str, Enrolment]) -> None:
    for own in sites.values():
        for name, offer in own.offers.items():
            lacking = [site for site, each in sites.items() if name in each.offers]
            if len(lacking) == len(sites):
                raise InputError(f"no site has a column {name!r}{offer}")
            raise InputError(
                f"there is no column {name!r} at {', '.join(lacking)}{offer}"
                f"{'' if offer.endswith('?') else '.'} A site that calls it something else can `rename` it"
            )


def _agreed_kind(name: str, sites: dict[str, Enrolment]) -> Kind:
    """What the column would be read as, if the sites' tables were one."""
    by_kind = {kind: site for site, own in sites.items() if (kind := own.kinds[name])}
    if len(by_kind) < 2:
        return next(iter(by_kind), "numbers")
    if by_kind.keys() == {"numbers", "truths"}:
        return "numbers"
    if by_kind.keys() == {"numbers", "words"}:
        return "words"
    held = " and ".join(f"{kind} at {site}" for kind, site in by_kind.items())
    raise InputError(f"the column {name!r} holds {held}; the sites can settle it with `types` or `na_values`")
