"""What depends only on who is present: the task, the classes and the scales. Agents cache it for each membership."""

from typing import Any

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.site import LoadedSite
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.runtime.steps import MASKED_QUORUM, Method, Seat, add_up, compute, gather
from peerfuse.fusion.survey.classes import match_classes
from peerfuse.fusion.survey.profile import Profile, profile


class SurveyOptions(Frozen):
    classes: tuple[str, ...] | None = None  # as the swarm file lists them


def survey(me: Seat, job: SurveyOptions) -> Method[dict[str, Any]]:
    notes = yield from gather(profile(me.site).model_dump() if me.site.allow else None)
    profiles = {name: Profile(**note) for name, note in notes.items()}
    voters = {name: p for name, p in profiles.items() if p.kind != "untrained" and "predict" in p.allow} or profiles
    classes, warnings = match_classes(profiles, job.classes)
    holders = {name: p for name, p in profiles.items() if p.has_train and {"predict", "distill", "train"} & {*p.allow}}
    columns = _shared_columns(list(holders.values()))
    no_support = ""
    if lacking := [name for name in voters if name not in holders]:
        no_support = f"site {lacking[0]} has no train_data"
    elif not columns:
        no_support = "the sites' models have no column in common"
    elif me.masked and len(holders) < MASKED_QUORUM:
        no_support = f"masks need {MASKED_QUORUM} sites with train_data"

    # Two passes, because a sum of squares about zero loses the spread of a column such as a timestamp.
    texts = {name for p in holders.values() for name in p.texts}
    sharing = me.name in holders and not (me.masked and len(holders) < MASKED_QUORUM)
    data = yield from compute(lambda: _numbers(me.site, columns, texts, sharing))
    count, total = yield from add_up(np.stack([np.isfinite(data).sum(axis=0), np.nansum(data, axis=0)]))
    centres = total / np.maximum(count, 1)
    squares = yield from add_up(np.nansum((data - centres) ** 2, axis=0))
    scales = np.sqrt(squares / np.maximum(count, 1))
    scales = np.where(scales > 1e-12 * np.abs(centres), scales, np.maximum(np.abs(centres), 1))
    scales[:-1][[name in texts for name in columns]] = 0

    unsure = [name for name, p in voters.items() if not p.knows_spread]
    if unsure:
        basis = "that of the other sites" if len(unsure) < len(voters) else "the disagreement between the sites"
        warnings.append(f"no holdout_data for {', '.join(unsure)}: the spread of their errors is assumed to be {basis}")
    warnings += [f"site {name}: {text}" for name, p in profiles.items() for text in p.warnings]
    facts = Facts(
        task="classification" if classes else "regression",
        classes=classes,
        text_labels=all(p.text_labels for p in profiles.values()),
        densities=any(p.kind == "density" for p in profiles.values()),
        unsure=any(not p.knows_spread for p in profiles.values()),
        no_support=no_support,
        columns=columns,
        centres=tuple(centres[:-1]),
        scales=tuple(scales[:-1]),
        y_centre=centres[-1],
        y_scale=scales[-1] if count[-1] > 1 else None,
    )
    return {"facts": facts.model_dump(), "profiles": notes, "warnings": warnings}


def _shared_columns(profiles: list[Profile]) -> tuple[str, ...]:
    lists = [p.columns or tuple(map(str, range(p.width or 0))) for p in profiles]
    return tuple(name for name in lists[0] if all(name in other for other in lists)) if lists else ()


def _numbers(site: LoadedSite, columns: tuple[str, ...], texts: set[str], sharing: bool) -> Array:
    """The site's training rows in the shared numeric columns and then the target, with NaN for all else."""
    data = np.full((len(site.train.rows) if site.train and sharing else 0, len(columns) + 1), np.nan)
    if site.train and sharing:
        for index, name in enumerate(columns):
            if name not in texts:
                data[:, index] = site.train.rows.numbers(name)
        if site.train.y is not None and site.train.y.dtype.kind == "f":
            data[:, -1] = site.train.y
    return np.where(np.isfinite(data), data, np.nan)
