"""The job that comes before any other among the same members: it finds the facts that the others are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.permissions import PRIVATE
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather
from peerfuse.fusion.survey.classes import match_classes
from peerfuse.fusion.survey.findings import compare_sites
from peerfuse.fusion.survey.kinds import odd_kinds
from peerfuse.fusion.survey.knee import find_knee
from peerfuse.fusion.survey.lenders import relabel_lenders
from peerfuse.fusion.survey.profile import Profile, profile
from peerfuse.fusion.survey.scales import Scales, numbers_of, pooled_scales
from peerfuse.fusion.tasks import Classification, Regression, Task
from peerfuse.tables.names import column_key


class SurveyOptions(Frozen):
    """As the swarm file has them."""

    classes: tuple[str, ...] | None = None
    target_range: tuple[float, float] | None = None


class Survey(Frozen):
    facts: Facts
    profiles: dict[str, Profile]  # of the sites that are not excluded
    warnings: tuple[str, ...]


class _Pooled(NamedTuple):
    columns: tuple[str, ...]
    texts: set[str]  # among them
    numbers: Array  # this site's part: those columns, and then the target
    scales: Scales


def survey(me: Seat, _: Facts, options: SurveyOptions) -> Method[Survey]:
    if not me.refusal and me.site.allow == {PRIVATE}:
        me.withdraw("its privacy_budget doesn't cover a survey")
    profiles = yield from gather(Profile, None if me.refusal else profile(me.site))
    warnings = [f"site {name}: {text}" for name, own in profiles.items() for text in own.warnings]
    state = _Surveying(me, options, profiles)

    yield from state.settle_classes()
    trained_on, any_data = yield from state.pool()
    if (yield from state.compare(any_data)):
        trained_on, any_data = yield from state.pool()

    facts = state.facts(trained_on, any_data)
    if not facts.no_distance and state.may_sum(state.voters):
        knee = yield from find_knee(me.train if me.name in state.voters else None, facts)
        facts = facts.model_copy(update={"knee": knee})

    warnings = [*state.warnings, *_assumed_spreads(state.voters), *warnings]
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
        return _Pooled(columns, texts, numbers, (yield from pooled_scales(numbers)))

    def compare(self, pooled: _Pooled) -> Method[bool]:
        """Each site compares its data with the others'. Returns whether any was excluded."""
        sites = self.with_data
        if len(sites) < 2 or not self.may_sum(sites):
            return False

        is_regressor = self.me.name in sites and sites[self.me.name].votes and not self.classes
        error = self.me.site.error if is_regressor else None
        findings = yield from compare_sites(pooled.numbers, pooled.columns, pooled.scales, error)

        self.warnings += [f"site {name}: {text}" for name, own in findings.items() for text in own.warnings]
        unfit = {name: own.unfit for name, own in findings.items() if own.unfit}
        self.exclude(unfit)
        return bool(unfit)

    def facts(self, pooled: _Pooled, any_data: _Pooled) -> Facts:
        everyone, voters = self.profiles.values(), self.voters.values()
        no_distance = self._why_no_distance(pooled.columns)
        is_text = np.array([name in pooled.texts for name in pooled.columns], bool)

        if self.classes:
            has_a_guide = any(own.has_holdout or len(own.classes) < len(self.classes) for own in voters)
        else:
            has_a_guide = all(own.has_holdout for own in voters)
        return Facts(
            task=self._task(pooled.scales, any_data.scales),
            excluded=self.excluded,
            densities=any(own.kind == "density" for own in everyone),
            unsure=any(not own.knows_spread for own in everyone),
            unchecked=any(own.kind == "gaussian" and not own.has_holdout for own in voters),
            adaptable=has_a_guide or not no_distance,
            most_classes=max((len(own.classes) for own in voters), default=0),
            no_distance=no_distance,
            columns=pooled.columns,
            centres=tuple(pooled.scales.centres[:-1]),
            scales=tuple(np.where(is_text, 0, pooled.scales.units[:-1])),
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

    def _why_no_distance(self, columns: tuple[str, ...]) -> str:
        holders = self.holders
        if lacking := [name for name in self.voters if name not in holders]:
            return f"site {lacking[0]} has no train_data"
        if not columns:
            return "the sites' models have no column of numbers or categories in common"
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


SURVEY = Job("survey", SurveyOptions, Survey, permission=None, masks=EITHER_WAY, method=survey)
