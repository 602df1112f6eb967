"""Matching the sites' classes by their labels."""

import numpy as np

from peerfuse.errors import InputError
from peerfuse.fusion.survey.profile import Profile
from peerfuse.tables.names import loosely


def match_classes(profiles: dict[str, Profile], listed: tuple[str, ...] | None) -> tuple[tuple[str, ...], list[str]]:
    """The swarm's classes, and warnings. Codings that may or may not mean the same are an error, never a guess."""
    known = {name: set(p.classes) for name, p in profiles.items() if p.classes}
    regressors = [name for name, p in profiles.items() if p.kind not in ("classifier", "untrained")]
    if regressors and (known or listed):
        other = f"site {min(known)} has a classifier" if known else "the swarm file lists classes"
        raise InputError(f"site {regressors[0]} predicts a number, but {other}; a swarm does one or the other")
    if listed:
        for name, classes in known.items():
            if strange := classes - set(listed):
                raise InputError(
                    f"site {name} has the class {min(strange)!r}, which `classes` doesn't list; set its `labels`"
                )
        return listed, []
    every = set().union(*known.values())
    codings = {frozenset(classes): name for name, classes in known.items()}
    for first, first_name in codings.items():
        for second, second_name in codings.items():
            if first_name < second_name and _may_be_recoded(first, second, list(codings)):
                raise InputError(
                    f"site {first_name} has the classes {', '.join(sorted(first)[:8])} and site {second_name} has "
                    f"{', '.join(sorted(second)[:8])}, which can't be matched with certainty; set `labels` for one "
                    "of them, or list `classes` in the swarm file if they really differ"
                )
    numeric = all(map(is_number, every))
    doubtful = numeric and len(codings) > 1 and every not in known.values()
    warning = "no site knows every class, so equal numbers are taken to be the same class; list `classes` to confirm"
    return ordered_classes(every), [warning] if doubtful else []


def ordered_classes(labels: set[str]) -> tuple[str, ...]:
    return tuple(sorted(labels, key=float) if all(map(is_number, labels)) else sorted(labels))


def is_number(label: str) -> bool:
    try:
        return bool(np.isfinite(float(label)))
    except ValueError:
        return False


def _may_be_recoded(first: frozenset[str], second: frozenset[str], codings: list[frozenset[str]]) -> bool:
    if any(first | second <= coding for coding in codings):
        return False
    if {loosely(name) for name in first - second} & {loosely(name) for name in second - first}:
        return True  # Ill and ill
    numbers = [all(map(is_number, coding)) for coding in (first, second)]
    if numbers[0] != numbers[1] and not first & second:
        return True  # 0, 1 and ill, well
    if len(codings) == 2 and len(first) == len(second):
        return not first & second or (all(numbers) and len(first - second) == 1 and "0" in first ^ second)
    return False
