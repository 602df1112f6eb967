"""The job that comes before any other among the same members: it finds the facts that the others are given."""

from peerfuse._types import Frozen
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.job import EITHER_WAY, Job
from peerfuse.fusion.runtime.seat import MASKED_QUORUM, Seat
from peerfuse.fusion.runtime.steps import Method, gather
from peerfuse.fusion.survey.classes import match_classes
from peerfuse.fusion.survey.profile import Profile, profile
from peerfuse.fusion.survey.scales import pooled_scales
from peerfuse.fusion.tasks import Classification, Regression, Task
from peerfuse.tables.names import column_key

USES_TRAIN_DATA = {"predict", "distill", "train", "forest", "describe"}  # the permissions that need its scales


class SurveyOptions(Frozen):
    classes: tuple[str, ...] | None = None  # as the swarm file lists them


class Survey(Frozen):
    facts: Facts
    profiles: dict[str, Profile]
    warnings: tuple[str, ...]


def survey(me: Seat, _: Facts, options: SurveyOptions) -> Method[Survey]:
    profiles = yield from gather(Profile, None if me.refusal else profile(me.site))
    classes, warnings = match_classes(profiles, options.classes)
    voters = {name: own for name, own in profiles.items() if own.votes} or profiles
    holders = {name: own for name, own in profiles.items() if own.has_train and USES_TRAIN_DATA & {*own.allow}}

    columns = _shared_columns(list(holders.values()))
    text_keys = {column_key(name) for own in holders.values() for name in own.texts}
    texts = {name for name in columns if column_key(name) in text_keys}
    too_few = me.masked and len(holders) < MASKED_QUORUM
    scales = yield from pooled_scales(me.train if me.name in holders and not too_few else None, columns, texts)

    task: Task
    if classes:
        task = Classification(classes=classes, text_labels=all(own.text_labels for own in profiles.values()))
    else:
        task = Regression(centre=scales.target_centre, scale=scales.target_scale)

    no_distance = ""
    if lacking := [name for name in voters if name not in holders]:
        no_distance = f"site {lacking[0]} has no train_data"
    elif not columns:
        no_distance = "the sites' models have no column of numbers or categories in common"
    elif too_few:
        no_distance = f"masks need {MASKED_QUORUM} sites with train_data"

    facts = Facts(
        task=task,
        densities=any(own.kind == "density" for own in profiles.values()),
        unsure=any(not own.knows_spread for own in profiles.values()),
        no_distance=no_distance,
        columns=columns,
        centres=scales.centres,
        scales=scales.scales,
    )
    warnings += _assumed_spreads(voters)
    warnings += [f"site {name}: {text}" for name, own in profiles.items() for text in own.warnings]
    return Survey(facts=facts, profiles=profiles, warnings=tuple(warnings))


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
