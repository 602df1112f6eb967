"""Whether the swarm predicts a number or a class, and which sites then don't fit."""

from collections.abc import Collection, Mapping

from peerfuse.errors import InputError
from peerfuse.fusion.survey.profile import Profile


def odd_kinds(profiles: Mapping[str, Profile], listed: bool) -> dict[str, str]:
    """The sites on the losing side, each with the reason. `listed` is whether the swarm file lists classes."""
    classifiers = [name for name, own in profiles.items() if own.classes]
    regressors = [name for name, own in profiles.items() if own.kind not in ("classifier", "untrained")]
    if not regressors or not (classifiers or listed):
        return {}

    if classifiers and (listed or outnumber(classifiers, regressors, profiles)):
        return dict.fromkeys(regressors, "it predicts a number, but the swarm predicts a class")
    if not listed and outnumber(regressors, classifiers, profiles):
        return dict.fromkeys(classifiers, "it has classes, but the swarm predicts a number")

    other = "the swarm file lists classes" if listed else f"site {min(classifiers)} has a classifier"
    raise InputError(f"site {regressors[0]} predicts a number, but {other}; a swarm does one or the other")


def outnumber(these: Collection[str], those: Collection[str], profiles: Mapping[str, Profile]) -> bool:
    """Only the sites that vote are counted, unless none of them does."""
    voters = {name for name in (*these, *those) if profiles[name].votes} or {*these, *those}
    return len(voters.intersection(these)) > len(voters.intersection(those))
