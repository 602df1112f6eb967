"""The job that comes before any other among the same members: it finds the facts that the others are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from peerfuse._types import ADDED, Array, Frozen
from peerfuse.experts.encoders.mark import agreed_encoding
from peerfuse.experts.people import MIN_COUNT, People
from peerfuse.experts.permissions import PRIVATE
from peerfuse.fusion.pooled.scales import Scales, numbers_of, pooled_scales
from peerfuse.fusion.rules.adaptive import are_dealt_out
from peerfuse.fusion.runtime.each_target import for_each_target
from peerfuse.fusion.runtime.facts import IGNORED, Facts
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather
from peerfuse.fusion.survey.classes import match_classes, odd_kinds, relabel_lenders, with_scattered_classes
from peerfuse.fusion.survey.familiar import find_ranges
from peerfuse.fusion.survey.findings import compare_sites, mixed_readings
from peerfuse.fusion.survey.knee import find_knee
from peerfuse.fusion.survey.profile import Profile, profile
from peerfuse.fusion.tasks import Classification, Regression, Task
from peerfuse.fusion.tasks.several import by_target
from peerfuse.tables.names import column_key


class SurveyOptions(Frozen):
    """As the swarm file has them."""

    classes: tuple[str, ...] | None = None
    target_range: tuple[float, float] | None = None
    targets: Annotated[tuple[str, ...], ADDED] = ()


class Survey(Frozen):
    facts: Facts
    profiles: dict[str, Profile]  # of the sites that are not excluded
    warnings: tuple[str, ...]


class _Pooled(NamedTuple):
    columns: tuple[str, ...]
    texts: set[str]  # among them
    numbers: Array  # this site's part: those columns, and then the target
    scales: Scales
    is_rare: Array | bool = False  # whether all but a few people have one value, in each of those
    people: People = None  # of `numbers`


def survey(me: Seat, _: Facts, options: SurveyOptions) -> Method[Survey]:
    if not options.targets:
        return (yield from _survey(me, options))
    return _of_all_targets((yield from for_each_target(me, options.targets, lambda seat, _: _survey(seat, options))))


def _of_all_targets(surveys: Mapping[str, Survey]) -> Survey:
    """A site that doesn't fit the others for some targets still takes part in the rest."""
    facts = {target: own.facts for target, own in surveys.items()}
    profiles = {name: profile for own in reversed(list(surveys.values())) for name, profile in own.profiles.items()}
    first = next(iter(facts.values()))
    excluded = {name: why for name, why in first.excluded.items() if name not in profiles}
    return Survey(
        facts=first.model_copy(update={"targets": facts, "excluded": excluded}),
        profiles=dict(sorted(profiles.items())),
        warnings=tuple(by_target({target: own.warnings for target, own in surveys.items()})),
    )


def _survey(me: Seat, options: SurveyOptions) -> Method[Survey]:
    if not me.refusal and me.site.allow == {PRIVATE}:
        me.withdraw("its privacy_budget doesn't cover a survey")
    profiles = yield from gather(Profile, None if me.refusal else profile(me.site))
    warnings = [f"site {name}: {text}" for name, own in profiles.items() for text in own.warnings]
    me.gate = Gate(max((own.min_count for own in profiles.values()), default=MIN_COUNT))
    state = _Surveying(me, options, profiles)

    yield from state.settle_classes()
    trained_on, any_data = yield from state.pool()
    if (yield from state.compare(any_data)):
        trained_on, any_data = yield from state.pool()

    facts = state.facts(trained_on, any_data)
    if not facts.no_distance and state.may_sum(state.voters):
        knee = yield from find_knee(me.site if me.name in state.voters and me.train else None, facts)
        facts = facts.model_copy(update={"knee": knee})
    if not me.with_old:
        ranges = yield from find_ranges(any_data.numbers, any_data.columns, any_data.texts, any_data.scales)
        facts = facts.model_copy(update={"familiar": ranges})

    warnings = [*state.warnings, *mixed_readings(state.profiles), *_assumed_spreads(state.voters), *warnings]
    return Survey(facts=facts, profiles=state.profiles, warnings=tuple(warnings))


@dataclass
class _Surveying:
    """All but `me` comes from notes, so it is the same on every member."""

    me: Seat
    options: SurveyOptions
    profiles: dict[str, Profile]
    classes: tuple[str, ...] = ()
    excluded: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def voters(self) -> dict[str, Profile]:
        return {name: own for name, own in self.profiles.items() if own.votes} or self.profiles

    @property
    def holders(self) -> dict[str, Profile]:
        return {name: own for name, own in self.profiles.items() if own.pools_train}

    @property
    def with_data(self) -> dict[str, Profile]:
        return {name: own for name, own in self.profiles.items() if own.pools_train or (own.votes and own.has_holdout)}

    def may_sum(self, sites: Mapping[str, Profile]) -> bool:
        """Whether these sites' data can be added up, with none of it shown that masks should hide."""
        return len(sites) >= (MASKED_QUORUM if self.me.masked else 1)

    def exclude(self, reasons: Mapping[str, str]) -> None:
        self.excluded |= reasons
        self.profiles = {name: own for name, own in self.profiles.items() if name not in reasons}
        self.warnings += [f"site {name} is left out: {why}" for name, why in reasons.items()]

    def settle_classes(self) -> Method[None]:
        listed = self.options.classes
        self.exclude(odd_kinds(self.profiles, bool(listed)))

        self.profiles, unfit, warnings = yield from relabel_lenders(self.me, self.profiles, bool(listed))
        self.exclude(unfit)
        self.warnings += warnings

        self.classes, unfit, warnings = match_classes(self.profiles, listed)
        self.exclude(unfit)
        self.warnings += warnings
        if not listed and not self.me.with_old:
            self.classes = yield from with_scattered_classes(self.me, self.profiles, self.classes)

    def pool(self) -> Method[tuple[_Pooled, _Pooled]]:
        """Over the training rows; and over those together with the holdouts of the sites that have none."""
        trained_on = yield from self._pool(self.holders)
        if len(self.with_data) == len(self.holders):
            return trained_on, trained_on
        return trained_on, (yield from self._pool(self.with_data))

    def _pool(self, sites: Mapping[str, Profile]) -> Method[_Pooled]:
        columns = _shared_columns(list((self.holders or sites).values()))
        text_keys = {column_key(name) for own in sites.values() for name in own.texts}
        texts = {name for name in columns if column_key(name) in text_keys}
        if not self.may_sum(sites):
            return _Pooled(columns, texts, numbers_of(None, columns), Scales.unknown(len(columns) + 1))

        data = (self.me.train or self.me.holdout) if self.me.name in sites else None
        numbers = yield from compute(lambda: numbers_of(data, columns, texts))
        if self.classes:
            numbers[:, -1] = np.nan

        people, gate = data.people if data else None, self.me.gate
        if self.me.with_old:  # which expects no further sum
            _, cells = yield from compute(lambda: gate.own_exceptions(people, numbers))
            is_rare = np.zeros(len(columns) + 1, bool)
        else:
            is_rare, cells = yield from gate.exceptions(people, numbers)
        numbers[cells] = np.nan  # or the mean would be their value, over a known number
        return _Pooled(columns, texts, numbers, (yield from pooled_scales(numbers)), is_rare, people)

    def compare(self, pooled: _Pooled) -> Method[bool]:
        """Each site compares its data with the others'. Returns whether any was excluded."""
        sites = self.with_data
        if len(sites) < 2 or not self.may_sum(sites):
            return False

        is_regressor = self.me.name in sites and sites[self.me.name].votes and not self.classes
        error = self.me.site.error if is_regressor else None
        site = self.me.site if self.me.name in sites else None
        findings = yield from compare_sites(
            pooled.numbers, pooled.columns, pooled.scales, error, site, pooled.people, self.me.gate
        )

        self.warnings += [f"site {name}: {text}" for name, own in findings.items() for text in own.warnings]
        unfit = {name: own.unfit for name, own in findings.items() if own.unfit}
        self.exclude(unfit)
        return bool(unfit)

    def facts(self, pooled: _Pooled, any_data: _Pooled) -> Facts:
        everyone, voters = self.profiles.values(), self.voters.values()
        encoding, disagreement = agreed_encoding({name: own.encoding for name, own in self.holders.items()})
        self.warnings += [f"nearness does without the encoder: {disagreement}"] if disagreement else []
        encoded = encoding is not None and not self.me.with_old
        no_distance = self._why_no_distance(bool(pooled.columns) or encoded)
        is_text = np.array([name in pooled.texts for name in pooled.columns], bool)

        if self.classes:
            has_a_guide = any(own.has_holdout or len(own.classes) < len(self.classes) for own in voters)
            has_a_guide &= not are_dealt_out([own.classes for own in voters], sum(own.lopsided for own in voters))
        else:
            has_a_guide = all(own.has_holdout for own in voters)
        return Facts(
            task=self._task(pooled.scales, any_data.scales),
            excluded=self.excluded,
            min_count=self.me.gate.min_count,
            quorum=max((own.quorum for own in everyone), default=1),
            same_voters=len(voters) if any(own.same_voters for own in voters) else 0,
            densities=any(own.kind == "density" for own in everyone),
            unsure=any(not own.knows_spread for own in everyone),
            unchecked=any(own.kind == "gaussian" and not own.has_holdout for own in voters),
            adaptable=has_a_guide or not no_distance,
            most_classes=max((len(own.classes) for own in voters), default=0),
            no_distance=no_distance,
            encoded=encoded,
            columns=pooled.columns,
            centres=tuple(pooled.scales.centres[:-1]),
            scales=tuple(np.where(is_text, 0, np.where(pooled.is_rare, IGNORED, pooled.scales.units)[:-1])),
            limits=tuple(pooled.scales.limits[:-1]),
        )

    def _task(self, trained_on: Scales, any_data: Scales) -> Task:
        if self.classes:
            text_labels = all(own.text_labels for own in self.voters.values())
            return Classification(classes=self.classes, text_labels=text_labels)

        has_scale = trained_on.counts[-1] > 1
        scales = trained_on if has_scale else any_data
        return Regression(
            centre=scales.centres[-1],
            scale=scales.units[-1] if has_scale else None,
            holdout_scale=scales.units[-1] if not has_scale and scales.counts[-1] > 1 else None,
            limit=scales.limits[-1],
            range=self.options.target_range,
        )

    def _why_no_distance(self, has_a_measure: bool) -> str:
        holders = self.holders
        if lacking := [name for name in self.voters if name not in holders]:
            return f"site {lacking[0]} has no train_data"
        if not has_a_measure:
            return "the sites' models have no column of numbers or categories in common, and no `encoder`"
        if not self.may_sum(holders):
            return f"masks need {MASKED_QUORUM} sites with train_data"
        return ""


def _shared_columns(profiles: list[Profile]) -> tuple[str, ...]:
    """Those over which a distance means something, in the first site's order and spelling."""
    if not profiles:
        return ()
    everywhere = set.intersection(*({column_key(name) for name in own.measurable} for own in profiles))
    return tuple(name for name in profiles[0].measurable if column_key(name) in everywhere)


def _assumed_spreads(voters: dict[str, Profile]) -> list[str]:
    unsure = [name for name, own in voters.items() if not own.knows_spread]
    if not unsure:
        return []
    basis = "that of the other sites" if len(unsure) < len(voters) else "the disagreement between the sites"
    return [f"no holdout_data for {', '.join(unsure)}: the spread of their errors is assumed to be {basis}"]


SURVEY = Job("survey", SurveyOptions, Survey, permission=None, masks=EITHER_WAY, method=survey, mixes=True)
