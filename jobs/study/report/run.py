"""From a study file to the sections of its report."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from peerfuse.errors import InputError, PeerfuseError
from peerfuse.jobs.study.ask import Study
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.language.formula import read_formula
from peerfuse.jobs.study.language.syntax import nearest
from peerfuse.jobs.study.results.base import Described, interval_text, p_sentence
from peerfuse.jobs.study.results.fit import Fit, measure_of
from peerfuse.jobs.study.results.propensity import Propensity
from peerfuse.jobs.study.study_file import Analysis, StudyFile

METHODS = ("flow", "describe", "glm", "cox", "kaplan_meier", "cumulative_incidence", "propensity", "validate")


@dataclass(frozen=True)
class Section:
    """It has a result, or else the error that there was in its place."""

    do: str
    title: str
    result: Described | None = None
    error: PeerfuseError | None = None
    tests: list[str] = field(default_factory=list)  # a fit's contrasts and joint tests, as sentences


@dataclass(frozen=True)
class Report:
    study: Definition
    swarm: str
    made: str
    sections: list[Section]

    @property
    def results(self) -> dict[int, Described]:
        """By the number of the section, from 1."""
        return {number: own.result for number, own in enumerate(self.sections, 1) if own.result is not None}

    @property
    def sets_of_sites(self) -> dict[tuple[str, ...], list[int]]:
        """The sections that rest on each."""
        sets: dict[tuple[str, ...], list[int]] = {}
        for number, result in self.results.items():
            sets.setdefault(tuple(sorted(result.contributors)), []).append(number)
        return sets

    @property
    def cautions(self) -> list[str]:
        """What a reader must know before any figure."""
        cautions, sets = [], self.sets_of_sites
        if len(sets) > 1:
            everyone = {name for sites in sets for name in sites}
            lacking = [
                f"{_sections(numbers)} without {', '.join(sorted(everyone - set(sites)))}"
                for sites, numbers in sets.items()
                if everyone - set(sites)
            ]
            cautions.append(
                f"The sections rest on different sets of sites, so don't compare them: {'; '.join(lacking)}."
            )
        if absent := [name for name, (version, _) in self.sites.items() if not version]:
            cautions.append(f"These sites took no part: {', '.join(absent)}.")
        if failed := [number for number, own in enumerate(self.sections, 1) if own.error]:
            cautions.append(f"There is no result in {_sections(failed)}.")
        return cautions

    @property
    def sites(self) -> dict[str, tuple[str, str]]:
        """Each one's version of peerfuse, if it ever took part; and the sections that it took part in."""
        versions: dict[str, str] = {}
        absences: dict[str, dict[str, list[int]]] = {}
        for number, result in self.results.items():
            versions |= result.about.provenance.versions
            for name, why in result.missing.items():
                absences.setdefault(name, {}).setdefault(why, []).append(number)

        def part(name: str) -> str:
            reasons = absences.get(name, {}).items()
            return "; ".join(f"not {_sections(numbers)}: {why}" for why, numbers in reasons) or "every section"

        return {name: (versions.get(name, ""), part(name)) for name in sorted({*versions, *absences})}

    @property
    def withheld(self) -> list[tuple[int, str]]:
        """With the number of each one's section."""
        found = [(number, what) for number, result in self.results.items() for what in result.withheld]
        return sorted(
            [*found, *((n, f"all of it: {own.error}") for n, own in enumerate(self.sections, 1) if own.error)]
        )


def _sections(numbers: list[int]) -> str:
    return f"section{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"


def check_analyses(file: StudyFile, source: str) -> None:
    """Finds the mistakes that need no site, before any is asked."""
    for number, analysis in enumerate(file.analysis, 1):
        try:
            _check(analysis)
        except InputError as error:
            raise InputError(f"{source}: analysis {number}: {error}") from None


def _check(analysis: Analysis) -> None:
    do, keywords = analysis.do, analysis.keywords
    if do not in METHODS:
        raise InputError(f"there is no `do` {do!r}" + (nearest(do, METHODS) or f"; choose from {', '.join(METHODS)}"))
    _, *parameters = inspect.signature(getattr(Study, do)).parameters.values()
    known = [parameter.name for parameter in parameters]
    if stranger := next((key for key in keywords if key not in known), None):
        raise InputError(f"{do} has no key {stranger!r}" + (nearest(stranger, known) or f"; it has {', '.join(known)}"))
    if lacking := [each.name for each in parameters if each.default is each.empty and each.name not in keywords]:
        raise InputError(f"{do} needs `{lacking[0]}`")
    if do not in ("glm", "cox") and (analysis.by_site or analysis.contrast or analysis.wald_test):
        raise InputError("by_site, contrast and wald_test are for a glm or a cox")
    if "formula" in keywords:
        read_formula(str(keywords["formula"]))


def run_analyses(study: Study, file: StudyFile, swarm: str, progress: Callable[[int, int], None]) -> Report:
    """The flow of rows comes first. If there is none, nothing else could run, so its error is raised.

    Any later analysis that is refused gets a section that says why. A file with no analysis gets Table 1.
    """
    flow, analyses = study.flow(), file.analysis or (Analysis(do="describe"),)
    sections = [Section("flow", flow.about.title, flow)]
    weights: dict[str, Propensity | None] = {}
    for done, analysis in enumerate(analyses):
        progress(done, len(analyses))
        if analysis.do != "flow":
            sections += _sections_of(study, analysis, weights)
    return Report(file.definition, swarm, datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"), sections)


def _sections_of(study: Study, analysis: Analysis, weights: dict[str, Propensity | None]) -> Iterator[Section]:
    """`weights` has the propensities so far that have a name, with None for one that was refused."""

    def run() -> Described:
        keywords = analysis.keywords
        if isinstance(name := keywords.get("weights"), str) and name in weights:
            if weights[name] is None:
                raise InputError(f"there are no weights {name!r}, because that propensity has no result")
            keywords["weights"] = weights[name]
        return getattr(study, analysis.do)(**keywords)  # type: ignore[no-any-return]

    asked = ": ".join(filter(None, [analysis.do, analysis.keywords.get("formula")]))
    section = _section(analysis.do, analysis.title, asked, run)
    yield section
    if analysis.name and analysis.do == "propensity":
        weights[analysis.name] = section.result if isinstance(section.result, Propensity) else None
    if isinstance(fit := section.result, Fit):
        try:
            section.tests.extend(_contrast_in_words(fit, text) for text in analysis.contrast)
            section.tests.extend(repr(fit.wald_test(text)) for text in analysis.wald_test)
        except InputError as error:
            yield Section("contrast", f"Contrasts and tests of {section.title}", error=error)
        for term in analysis.by_site:
            yield _section("by_site", None, f"{term}, site by site", partial(fit.by_site, term))


def _section(do: str, title: str | None, asked: str, run: Callable[[], Described]) -> Section:
    try:
        result = run()
    except PeerfuseError as error:
        return Section(do, title or asked, error=error)
    return Section(do, title or result.about.title, result)


def _contrast_in_words(fit: Fit, text: str) -> str:
    contrast = fit.contrast(text)
    measure, (interval,) = measure_of(contrast.to_frame().T)
    return f"Contrast {text}: {measure} {interval_text(*interval)}, {p_sentence(contrast['p_value'])}"
