"""At the asker: what must hold before a glm is fitted, and what its reader must be told afterwards."""

from collections import Counter
from collections.abc import Mapping

from peerfuse.errors import InputError, warn
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.survey.profile import Profile
from peerfuse.jobs.distill.glm.job import GLM, GlmDetails
from peerfuse.jobs.distill.run import Distillation, Fitting, Surrogate, Traffic, ask
from peerfuse.tables.names import column_key, loosely

USUAL_STEPS, OTHER_SUMS = 8, 15
PLAIN_EVENTS = {"1", "true", "yes", "y"}
OVERDISPERSED = 1.5  # the standard errors are then a fifth too small


def fit(run: Distillation) -> Fitting[Stored]:
    family, site_effects, positive = run.request.family, run.request.site_effects, run.request.positive
    _check_columns(run.profiles)
    distilled = yield from ask(GLM, family=family, site_effects=site_effects, positive=positive)
    _warn_of_doubts(distilled.model, positive)
    return distilled.model


def traffic(run: Distillation) -> Traffic:
    columns = len(run.columns)
    return Traffic(USUAL_STEPS * 16 * (columns + 3) ** 2 + 2000 * columns, USUAL_STEPS + OTHER_SUMS)


def _check_columns(profiles: Mapping[str, Profile]) -> None:
    """Without one of its columns, every estimate of a glm means something else."""
    holders = {name: own.measurable for name, own in profiles.items() if own.pools_train}
    keys = {name: set(map(column_key, columns)) for name, columns in holders.items()}
    sites = Counter(key for own in keys.values() for key in own)
    for column in dict.fromkeys(column for columns in holders.values() for column in columns):
        if len(holders) / 2 < sites[column_key(column)] < len(holders):
            lacking = min(name for name, own in keys.items() if column_key(column) not in own)
            raise InputError(
                f"site {lacking} has no column {column!r}, which most sites have; add or `rename` it there, "
                "leave it out of the others' `features`, or choose the terms in a study's glm"
            )

    times = {name: set(map(column_key, profiles[name].times)) for name in holders}
    for site, column in ((name, column) for name in holders for column in profiles[name].times):
        if others := [name for name in holders if column_key(column) in keys[name] - times[name]]:
            raise InputError(
                f"the column {column!r} holds times at site {site}, but not at site {others[0]}; "
                "write them there as 2024-03-31, or set its `types`"
            )


def _warn_of_doubts(stored: Stored, positive: str | None) -> None:
    glm = stored.details(GlmDetails)
    if glm.event is not None and positive is None and loosely(glm.event) not in PLAIN_EVENTS:
        warn(f"the estimates are for the event {glm.event!r}; `positive` (--positive) chooses the class")
    if glm.pearson_dispersion and glm.pearson_dispersion > OVERDISPERSED:
        warn(
            f"the counts vary {glm.pearson_dispersion:.3g} times as much as a Poisson's (their dispersion), so the "
            f"standard errors are about {glm.pearson_dispersion**0.5:.2g} times too small; "
            'a study\'s glm can correct them, with cov="robust"'
        )


POOLED_GLM = Surrogate(fit, traffic, takes=("family", "site_effects", "positive"))
