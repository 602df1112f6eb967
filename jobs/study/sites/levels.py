"""The levels of a model's categories, and the groups of a table or a curve, with no site listing its own.

`pooled_categories` finds the common words among any number of rare ones, in ten sums. Here a rare word ends the
analysis, so two sums do: one counts the people in each bucket of a hash, and the next spells each bucket's word. Words
that share a bucket go round again, with another hash.
"""

import hashlib
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.people import People, people_by_cell
from peerfuse.fusion.pooled.levels import LONGEST_WORD
from peerfuse.fusion.runtime.gate import Gate
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import VOTES, counts
from peerfuse.jobs.study.language.syntax import Expression, shortened
from peerfuse.jobs.study.language.values import Values, told_apart
from peerfuse.jobs.study.sites.cohort import Cohort
from peerfuse.jobs.study.sites.support import too_few
from peerfuse.tables.names import loosely, sorted_labels

BUCKETS, CHECK_BYTES = 4096, 6
MOST_LEVELS, MOST_GROUPS = 400, 50
LAST_RANK = 4095
EVERYONE = "all"  # the one group, where there is no `by`


class Levels(NamedTuple):
    """In order: the one that the sites declare, or else by value."""

    words: tuple[str, ...] = ()
    problem: Literal["rare", "many"] | None = None

    def checked(self, gate: Gate, cohort: Cohort, expression: Expression) -> tuple[str, ...]:
        name, mixed = shortened(expression.text), cohort.mixed_kinds(expression)
        if self.problem == "many":
            raise InputError(f"{name} has over {MOST_LEVELS} values, so it is no category{mixed}")
        if self.problem == "rare":
            raise too_few(gate, f"a level of {name}", f"merge it with another, by cut(), ifelse() or `in`{mixed}")
        return self.words


class _Word(NamedTuple):
    people: int
    rank: int  # its place in the site's declared order, from 1; or 0 if there is none
    is_exact: bool  # whether the site tells it from another spelling


class _Spelled(NamedTuple):
    word: str
    sites: int
    rank: int  # 0 unless the sites agree on one
    is_exact: bool  # at any site


def find_levels(gate: Gate, people: People, columns: Sequence[Values]) -> Method[list[Levels]]:
    unspelled = yield from compute(lambda: [_own_words(people, column) for column in columns])
    levels: list[list[_Spelled]] = [[] for _ in columns]
    problems: dict[int, Literal["rare", "many"]] = {}
    unsettled = list(range(len(columns)))

    for salt in count():
        if not unsettled:
            break
        own = yield from compute(partial(_by_buckets, [unspelled[column] for column in unsettled], salt))
        terms = np.zeros((len(unsettled), BUCKETS))
        for line, buckets in zip(terms, own, strict=True):
            line[list(buckets)] = [sum(each.people for each in words.values()) for words in buckets.values()]

        to_spell = []
        for column, buckets, total in zip(unsettled, own, (yield from gate.pooled(terms)), strict=True):
            if np.count_nonzero(total) > MOST_LEVELS:
                problems[column] = "many"
            elif gate.few(total).any():
                problems[column] = "rare"
            else:
                to_spell += [(column, buckets.get(bucket, {})) for bucket in np.flatnonzero(total).tolist()]

        spelled = yield from _spell([words for _, words in to_spell])
        unsettled = sorted({column for (column, _), found in zip(to_spell, spelled, strict=True) if not found})
        for (column, _), found in zip(to_spell, spelled, strict=True):
            if found:
                levels[column].append(found)
                unspelled[column].pop(found.word, None)

    return [
        Levels(problem=problems[place]) if place in problems else Levels(_in_order(levels[place]))
        for place in range(len(columns))
    ]


def _own_words(people: People, column: Values) -> dict[str, _Word]:
    words = column.as_words()
    holders = people_by_cell(people, words.codes, len(words.words))
    ranks = np.minimum(np.arange(1, len(holders) + 1), LAST_RANK) * words.ordered
    distinct = told_apart(words.words)
    found = zip(words.words, holders.tolist(), ranks.tolist(), strict=True)
    return {word: _Word(people, rank, loosely(word) in distinct) for word, people, rank in found if people}


def _by_buckets(columns: list[dict[str, _Word]], salt: int) -> list[dict[int, dict[str, _Word]]]:
    found: list[dict[int, dict[str, _Word]]] = [{} for _ in columns]
    for buckets, words in zip(found, columns, strict=True):
        for word, own in words.items():
            digest = hashlib.sha256(f"{salt} {word}".encode()).digest()
            buckets.setdefault(int.from_bytes(digest[:4]) % BUCKETS, {})[word] = own
    return found


def _with_check(spelling: bytes) -> bytes:
    return hashlib.sha256(spelling).digest()[:CHECK_BYTES] + spelling


def _spell(buckets: list[dict[str, _Word]]) -> Method[list[_Spelled | None]]:
    """Each bucket's word, or None if the bucket has several words.

    Each site that has the word adds its bytes, so the total is those bytes times the number of such sites.
    """
    if not buckets:
        return []
    terms = np.zeros((len(buckets), 6 + CHECK_BYTES + LONGEST_WORD))
    for line, words in zip(terms, buckets, strict=True):
        line[:2] = bool(words), len(words) > 1
        if len(words) == 1:
            ((word, (_, rank, is_exact)),) = words.items()
            if len(spelling := word.encode()) > LONGEST_WORD:
                raise InputError(f"a level is over the limit of {LONGEST_WORD} bytes; free text is no category")
            line[2 : 6 + CHECK_BYTES + len(spelling)] = is_exact, rank, rank**2, len(spelling), *_with_check(spelling)

    found: list[_Spelled | None] = []
    totals = yield from add_up(terms, counts(LAST_RANK**2))
    for sites, crowded, exact, ranks, squares, length, *letters in totals.tolist():
        checked = bytes(letter // sites for letter in letters[: CHECK_BYTES + length // sites])
        is_one = not crowded and checked == _with_check(checked[CHECK_BYTES:])
        rank = ranks // sites if ranks**2 == sites * squares else 0
        found.append(_Spelled(checked[CHECK_BYTES:].decode(), sites, rank, exact > 0) if is_one else None)
    return found


def _in_order(spelled: list[_Spelled]) -> tuple[str, ...]:
    """Spellings that no site tells apart are one level, which goes by the one that most sites use."""
    exact = {loosely(each.word) for each in spelled if each.is_exact}
    usual: dict[str, _Spelled] = {}
    for each in sorted(spelled, key=lambda each: (-each.sites, each.word)):
        usual.setdefault(loosely(each.word), each)
    ranks = {each.word: each.rank for each in spelled if loosely(each.word) in exact or each in usual.values()}
    if all(ranks.values()) and len(set(ranks.values())) == len(ranks):
        return tuple(sorted(ranks, key=ranks.__getitem__))
    return sorted_labels(ranks)


def find_groups(
    me: Seat, cohort: Cohort, people: People, by: Expression | None, values: Values | None, rows: int
) -> Method[tuple[tuple[str, ...], Array]]:
    """Their names, and each row's. A group that one site has alone shows that site, which must then allow it."""
    if by is None or values is None:
        return (EVERYONE,), np.zeros(rows, int)
    (levels,) = yield from find_levels(me.gate, people, [values])
    names = levels.checked(me.gate, cohort, by)
    if len(names) > MOST_GROUPS:
        raise InputError(f"{shortened(by.text)} makes {len(names)} groups, over the limit of {MOST_GROUPS}; use cut()")

    groups = values.places(names).astype(int)
    has = np.bincount(groups, minlength=len(names)) > 0
    sites, unwilling = yield from add_up(np.stack([has, has & (not me.would_allow("by_site"))]), VOTES)
    if ((sites == 1) & (unwilling > 0)).any():
        raise InputError(f"a group of {shortened(by.text)} is all at one site, which lacks `by_site` in its `allow`")
    if ((sites == 1) & has).any():
        me.allows("by_site")  # which records it as disclosed
    return names, groups
