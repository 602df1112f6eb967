"""The common values of columns of words, found with no site listing its own.

The rows are counted by the start of their word's hash, and the starts that enough rows have are followed further.
Only a word whose whole hash lasts is spelled out, and that by a sum too, which doesn't show who has it.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.people import MIN_COUNT
from peerfuse.fusion.pooled.cells import MOST_CROWDED, Cells, crowded, pooled_cells
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts

HASH_BYTES, BITS_A_PASS = 6, 6
MOST_FOLLOWED = 1 << 14  # the rare words of half a million rows don't fill that many starts
LONGEST_WORD = 200  # in bytes; a longer text is no category


def pooled_levels(
    own: Sequence[Mapping[str, int]], all_rows: int, least_rows: int = MIN_COUNT, most: int | None = None
) -> Method[list[dict[str, int]]]:
    """For each column, the words that `least_rows` of all sites' rows have, and how many rows that is.

    `own` says how many of this site's rows have each word. No column has more than `all_rows` in all.
    With `most`, only so many are wanted, and more starts are followed to be sure that they are the commonest.
    """
    words = yield from compute(lambda: [_by_key(column) for column in own])
    keys = yield from compute(lambda: [_sorted_keys(column) for column in words])
    followed = MOST_CROWDED if most is None else MOST_FOLLOWED
    found = yield from pooled_cells(
        keys, lambda _, cells: crowded(cells, least_rows, followed), all_rows, 8 * HASH_BYTES, BITS_A_PASS
    )
    common = [(column, *word) for column, cells in enumerate(found) for word in _commonest(cells, least_rows, most)]

    # Each row adds its word's bytes, so the total is those bytes times the number of rows.
    terms = np.zeros((len(common), LONGEST_WORD), np.int64)
    for line, (column, key, _) in zip(terms, common, strict=True):
        word, own_rows = words[column].get(key, (b"", 0))
        line[: len(word)] = np.array(list(word)) * own_rows
    totals = yield from add_up(terms, counts(255 * max(all_rows, 1)))

    levels: list[dict[str, int]] = [{} for _ in own]
    for (column, _, rows), total in zip(common, totals, strict=True):
        levels[column][(total // rows).astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="replace")] = rows
    return levels


def _commonest(cells: Cells, least_rows: int, most: int | None) -> list[tuple[int, int]]:
    """The keys of whole words, with their rows."""
    whole = np.flatnonzero((cells.first == cells.last) & (cells.rows >= least_rows))
    chosen = np.sort(whole[np.argsort(-cells.rows[whole], kind="stable")[:most]])
    return [(int(cells.first[place]), int(cells.rows[place])) for place in chosen]


def _by_key(rows_by_word: Mapping[str, int]) -> dict[int, tuple[bytes, int]]:
    spelled = ((word.encode(errors="replace"), rows) for word, rows in rows_by_word.items())
    return {
        int.from_bytes(hashlib.sha256(word).digest()[:HASH_BYTES]): (word, rows)
        for word, rows in spelled
        if 0 < len(word) <= LONGEST_WORD
    }


def _sorted_keys(words: dict[int, tuple[bytes, int]]) -> Array:
    """One for each row."""
    return np.sort(np.repeat(np.array(list(words), np.uint64), [rows for _, rows in words.values()]))
