"""Matching the sites' classes by their labels. Codings that may or may not mean the same are never guessed at."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.pooled.levels import pooled_levels
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, gather
from peerfuse.fusion.runtime.sums import COUNTS
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import are_numbers, loosely, sorted_labels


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
    if len(kept) > 1 and every not in kept and are_numbers(every):
        warnings.append(
            "no site knows every class, so equal numbers are taken to be the same class; list `classes` to confirm"
        )
    return Matched(sorted_labels(every), excluded, warnings)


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
    if disjoint and are_numbers(first) != are_numbers(second):
        return True  # 0, 1 and ill, well

    # With a third coding, it is likelier that each site saw only some of the classes.
    if len(codings) > 2 or len(first) != len(second):
        return False
    counted_otherwise = are_numbers(first | second) and len(only_first) == 1 and "0" in only_first | only_second
    return disjoint or counted_otherwise  # yes, no and ill, well; or 0, 1 and 1, 2


def _shown(coding: Coding) -> str:
    return ", ".join(sorted(coding)[:MOST_SHOWN])


class Relabelled(NamedTuple):
    profiles: dict[str, Profile]  # with the lenders' classes, if the swarm has classes
    excluded: dict[str, str]
    warnings: list[str]


def relabel_lenders(me: Seat, profiles: Mapping[str, Profile], listed: bool) -> Method[Relabelled]:
    """Their values are told only once it is known that the swarm predicts a class."""
    lenders = {name: own for name, own in profiles.items() if own.numbers_lent}
    has_classes = listed or any(own.classes for own in profiles.values())
    warnings = []

    with_classes = [name for name, own in profiles.items() if own.classes or own.lends_words]
    quantities = [name for name, own in lenders.items() if own.numbers_lent == "quantities"]
    if with_classes and not listed and outnumber(quantities, with_classes, profiles):
        why = "its target holds words, but the other sites' is a number; mend it, or set `na_values` or `types`"
        return Relabelled(dict(profiles), dict.fromkeys(with_classes, why), [])

    if lenders and not has_classes and not any(own.has_model for own in profiles.values()):
        kinds = {own.numbers_lent for own in lenders.values()}
        has_classes = kinds == {"zeros and ones"}
        if has_classes:
            warnings.append("no site has a model, so the target's 0 and 1 are taken for classes; list `classes`")
        elif "quantities" not in kinds:
            warnings.append(
                "no site has a model, so the target's whole numbers are taken for a quantity; "
                "if they stand for classes, list `classes`"
            )
    if not lenders or not has_classes:
        return Relabelled(dict(profiles), {}, warnings)

    own_classes = None
    if me.name in lenders and me.name not in quantities:
        assert me.train is not None
        own_classes = me.train.common_classes(me.site.min_count)
    classes = yield from gather(tuple[str, ...], own_classes)

    relabelled = {name: profiles[name].model_copy(update={"classes": own}) for name, own in classes.items()}
    excluded = dict.fromkeys(quantities, "its target is a quantity, but the swarm predicts a class")
    return Relabelled({**profiles, **relabelled}, excluded, warnings)


def with_scattered_classes(
    me: Seat, profiles: Mapping[str, Profile], classes: tuple[str, ...]
) -> Method[tuple[str, ...]]:
    """Adds the classes that are rare at every site that lends rows, but not over all of them.

    Such a site names only the classes that enough of its people have. Sums find the rest, and don't show who has them.
    """
    lenders = [name for name, own in profiles.items() if own.kind == "untrained" and own.has_train]
    if not lenders or not (classes or any(profiles[name].lends_words for name in lenders)):
        return classes
    own = me.train.people_by_class() if me.name in lenders and me.train else Counter[str]()
    unnamed = {name: people for name, people in own.items() if name not in classes}
    total = int((yield from add_up(np.array(sum(unnamed.values())), COUNTS)))
    if total < me.gate.min_count:
        return classes
    (found,) = yield from pooled_levels([unnamed], total, me.gate.min_count)
    return sorted_labels({*classes, *found})
