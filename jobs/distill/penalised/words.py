"""Free text as TF-IDF over hashed words and pairs of words, so that the sites need no list of words in common."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from peerfuse._types import Array, Frozen
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts
from peerfuse.tables.rows import Rows

WORD = re.compile(r"[^\W_]+")  # letters and digits
BUCKETS = 1 << 18
PAIRING = 1_000_003  # a pair's bucket is its first word's times this, plus its second's


class Words(Frozen):
    """Each word or pair counts for its inverse document frequency, and a text's are scaled to a length of one."""

    kind: Literal["words"] = "words"
    column: str
    buckets: tuple[int, ...]  # those that enough rows have
    idf: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.buckets)

    @property
    def places(self) -> Array:
        """For each bucket, its place among those that count, or -1."""
        places = np.full(BUCKETS, -1, np.int32)
        places[list(self.buckets)] = np.arange(self.width)
        return places

    def __call__(self, rows: Rows) -> Any:
        row_of, buckets = hashed(rows.words(self.column))
        places = self.places[buckets]
        row_of, places = row_of[places >= 0], places[places >= 0]
        weights = np.array(self.idf)[places]
        lengths = np.sqrt(np.bincount(row_of, weights**2, len(rows)))
        return csr_array((weights / lengths[row_of], (row_of, places)), (len(rows), self.width))


def hashed(texts: Array) -> tuple[Array, Array]:
    """For each word and each pair of neighbours: which text it is in, and its bucket."""
    from sklearn.utils import murmurhash3_32  # slow to import; ONNX Runtime has the same hash

    each = [WORD.findall(text.lower()) if isinstance(text, str) else [] for text in texts]
    row_of = np.repeat(np.arange(len(each)), [len(words) for words in each])
    codes, words = pd.factorize(np.array([word for words in each for word in words], object))
    buckets = np.array([murmurhash3_32(word, positive=True) % BUCKETS for word in words], np.int64)[codes]

    are_neighbours = row_of[:-1] == row_of[1:]
    pairs = (buckets[:-1] * PAIRING + buckets[1:])[are_neighbours] % BUCKETS
    return np.concatenate([row_of, row_of[1:][are_neighbours]]), np.concatenate([buckets, pairs])


def pooled_words(column: str, own: list[Rows], all_rows: int, least_rows: int, most: int) -> Method[Words]:
    """With the `most` commonest buckets, of those that `least_rows` of all sites' rows have."""

    def rows_by_bucket() -> Array:
        row_of, buckets = hashed(np.concatenate([np.empty(0, object), *(rows.words(column) for rows in own)]))
        return np.bincount(np.unique(row_of * BUCKETS + buckets) % BUCKETS, minlength=BUCKETS)

    rows = yield from add_up((yield from compute(rows_by_bucket)), counts(all_rows))
    commonest = np.argsort(-rows, kind="stable")[:most]
    kept = np.sort(commonest[rows[commonest] >= least_rows])
    idf = np.round(1 + np.log(all_rows / rows[kept]), 3)
    return Words(column=column, buckets=tuple(kept.tolist()), idf=tuple(idf.tolist()))
