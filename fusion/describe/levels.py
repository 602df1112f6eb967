"""The common values of columns of words, found with no site listing its own.

The rows are counted by the first byte of their word's hash. The bytes that enough rows have are followed by a second,
and so on. Only a word whose whole hash lasts is spelled out, and that by a sum too, which doesn't show who has it.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.describe.table import FEWEST_ROWS
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import COUNTS, counts

HASH_BYTES = 6
MOST_LEVELS = 128  # of one column
LONGEST_WORD = 120  # bytes; the rest is cut off

Branch = tuple[int, bytes]  # a column, and the start of a hash


def spelling(word: str) -> bytes:
    return word.encode(errors="replace")[:LONGEST_WORD]


def pooled_levels(own: Sequence[Counter[bytes]]) -> Method[list[dict[bytes, int]]]:
    """For each column, the commonest spellings that five rows or more have, and how many rows that is."""
    words = yield from compute(lambda: _by_hash(own))

    branches: dict[Branch, int] = {(column, b""): 0 for column in range(len(own))}
    for depth in range(HASH_BYTES):
        terms = yield from compute(partial(_next_bytes, own, words, list(branches), depth))
        branches = _worth_following(list(branches), (yield from add_up(terms, COUNTS)))

    spellings = yield from _spell_out([words.get(branch) for branch in branches])
    levels: list[dict[bytes, int]] = [{} for _ in own]
    for ((column, _), rows), word in zip(branches.items(), spellings, strict=True):
        levels[column][word] = rows
    return levels


def _by_hash(own: Sequence[Counter[bytes]]) -> dict[Branch, bytes]:
    return {
        (column, hashlib.blake2b(word, digest_size=HASH_BYTES).digest()): word
        for column, words in enumerate(own)
        for word in words
    }


def _next_bytes(own: Sequence[Counter[bytes]], words: dict[Branch, bytes], branches: list[Branch], depth: int) -> Array:
    """For each branch, how many of this site's rows go on with each byte."""
    lines = {branch: line for line, branch in enumerate(branches)}
    terms = np.zeros((len(branches), 256))
    for (column, digest), word in words.items():
        if (line := lines.get((column, digest[:depth]))) is not None:
            terms[line, digest[depth]] += own[column][word]
    return terms


def _worth_following(branches: list[Branch], totals: Array) -> dict[Branch, int]:
    """The longer branches, the commonest first."""
    found = sorted(np.argwhere(totals >= FEWEST_ROWS).tolist(), key=lambda cell: -totals[cell[0], cell[1]])
    taken: Counter[int] = Counter()
    longer = {}
    for line, byte in found:
        column, start = branches[line]
        taken[column] += 1
        if taken[column] <= MOST_LEVELS:
            longer[column, start + bytes([byte])] = int(totals[line, byte])
    return longer


def _spell_out(words: list[bytes | None]) -> Method[list[bytes]]:
    """Each site that has a word adds a one, its length and its bytes. Dividing by the first total gives them back."""
    terms = np.zeros((len(words), 2 + LONGEST_WORD))
    for line, word in zip(terms, words, strict=True):
        if word is not None:
            line[: 2 + len(word)] = [1, len(word), *word]

    totals = yield from add_up(terms, counts(255))
    lines = (totals[:, 1:] // totals[:, :1]).tolist()
    return [bytes(letters[:length]) for length, *letters in lines]
