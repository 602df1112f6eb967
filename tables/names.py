"""Spelling labels, and matching names as people vary them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from peerfuse._types import Array


def label(value: Any) -> str:
    """One spelling for a class or a category, so that 1, 1.0 and "1" are the same."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def loosely(name: str) -> str:
    """A name without what people vary: letter case, and spaces, hyphens or underscores between words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", name).strip()).casefold()


def tidy_word(word: str) -> str:
    """Without what can't be seen: spaces at its ends, and the two ways to store an accent."""
    return unicodedata.normalize("NFC", word).strip()


def column_key(name: str) -> str:
    """What all spellings of one column's name share. LightGBM writes `mass (kg)` as `mass_(kg)`."""
    return loosely(name).replace("_", " ")


def match_names(wanted: Iterable[str], given: Sequence[str]) -> dict[str, str]:
    """For each wanted name, the given one that is the same, or else the only one that is loosely the same."""
    exact, wanted = set(given), list(wanted)
    if exact.issuperset(wanted):
        return {name: name for name in wanted}
    loose: dict[str, list[str]] = {}
    for name in given:
        loose.setdefault(column_key(name), []).append(name)
    found = {name: [name] if name in exact else loose.get(column_key(name), []) for name in wanted}
    return {name: matches[0] for name, matches in found.items() if len(matches) == 1}


def sorted_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """By their numbers if they all spell one, so that 2 comes before 10."""
    labels = sorted(labels)
    return tuple(sorted(labels, key=float) if are_numbers(labels) else labels)


def are_numbers(labels: Iterable[str]) -> bool:
    try:
        return all(np.isfinite(float(name)) for name in labels)
    except ValueError:
        return False


def typed_labels(labels: Sequence[str], as_text: bool = False) -> Array:
    """Labels as the numbers or truth values that they spell, if they all do."""
    if as_text:
        return np.array(labels)
    if set(labels) <= {"True", "False"}:
        return np.array([name == "True" for name in labels])
    for kind in (int, float):
        try:
            if [label(kind(name)) for name in labels] == list(labels):
                return np.array([kind(name) for name in labels])
        except ValueError:
            pass
    return np.array(labels)


def no_label(labels: Array) -> str | float | int:
    """A value of their type that is none of them, for a row with no answer. Truth values have none, and get -1."""
    if labels.dtype.kind in "UO":
        return ""
    return np.nan if labels.dtype.kind == "f" else min(int(labels.min()), 0) - 1
