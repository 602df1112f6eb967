"""Matching the sites' classes by their labels. Codings that may or may not mean the same are never guessed at."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.survey.kinds import outnumber
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import loosely

Coding = frozenset[str]  # one site's classes
MOST_SHOWN = 8


class Matched(NamedTuple):
    classes: tuple[str, ...]
    excluded: dict[str, str]  # the sites whose classes don't fit, and why
    warnings: list[str]


def match_classes(profiles: Mapping[str, Profile], listed: tuple[str, ...] | None) -> Matched:
    """A minority whose classes don't fit is left out. If there is no majority, it is an error."""
    codings = {name: frozenset(own.classes) for name, own in profiles.items() if own.classes}
    if listed:
        return Matched(listed, _unlisted(codings, frozenset(listed), profiles), [])

    excluded = _recoded(codings, profiles)
    kept = {coding for name, coding in codings.items() if name not in excluded}
    every = frozenset().union(*kept)

    warnings = []
    if len(kept) > 1 and every not in kept and _are_numbers(every):
        warnings.append(
            "no site knows every class, so equal numbers are taken to be the same class; list `classes` to confirm"
        )
    return Matched(ordered_classes(every), excluded, warnings)


def ordered_classes(labels: Iterable[str]) -> tuple[str, ...]:
    labels = sorted(labels)
    return tuple(sorted(labels, key=float) if _are_numbers(labels) else labels)


def is_number(label: str) -> bool:
    try:
        return bool(np.isfinite(float(label)))
    except ValueError:
        return False


def _unlisted(codings: Mapping[str, Coding], listed: Coding, profiles: Mapping[str, Profile]) -> dict[str, str]:
    problems = {
        name: f"has the class {min(coding - listed)!r}, which `classes` doesn't list; set its `labels`"
        for name, coding in codings.items()
        if coding - listed
    }
    if problems and not outnumber(codings.keys() - problems.keys(), problems, profiles):
        raise InputError(f"site {min(problems)} {problems[min(problems)]}")
    return {name: f"it {problem}" for name, problem in problems.items()}


def _recoded(codings: Mapping[str, Coding], profiles: Mapping[str, Profile]) -> dict[str, str]:
    sites_with: dict[Coding, list[str]] = {}
    for name, coding in codings.items():
        sites_with.setdefault(coding, []).append(name)

    excluded: dict[str, str] = {}
    for odd, usual in combinations(sites_with, 2):
        if not _may_be_recoded(odd, usual, list(sites_with)):
            continue
        if outnumber(sites_with[odd], sites_with[usual], profiles):
            odd, usual = usual, odd

        problem = (
            f"has the classes {_shown(odd)} and site {sites_with[usual][0]} has {_shown(usual)}, which can't be "
            "matched with certainty; set `labels` for one of them, or list `classes` in the swarm file if they "
            "really differ"
        )
        excluded |= dict.fromkeys(sites_with[odd], f"it {problem}")
        others = codings.keys() - excluded.keys()
        if not (outnumber(sites_with[usual], sites_with[odd], profiles) and outnumber(others, excluded, profiles)):
            raise InputError(f"site {sites_with[odd][0]} {problem}")
    return excluded


def _may_be_recoded(first: Coding, second: Coding, codings: list[Coding]) -> bool:
    if any(first | second <= coding for coding in codings):
        return False  # some site knows them all as different classes

    only_first, only_second = first - second, second - first
    if {loosely(name) for name in only_first} & {loosely(name) for name in only_second}:
        return True  # Ill and ill

    disjoint = first.isdisjoint(second)
    if disjoint and _are_numbers(first) != _are_numbers(second):
        return True  # 0, 1 and ill, well

    # With a third coding, it is likelier that each site saw only some of the classes.
    if len(codings) > 2 or len(first) != len(second):
        return False
    counted_otherwise = _are_numbers(first | second) and len(only_first) == 1 and "0" in only_first | only_second
    return disjoint or counted_otherwise  # yes, no and ill, well; or 0, 1 and 1, 2


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(map(is_number, labels))


def _shown(coding: Coding) -> str:
    return ", ".join(sorted(coding)[:MOST_SHOWN])
