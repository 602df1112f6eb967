"""The settings of a forest, and what all members know of the rows that it is grown on."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.experts.people import MIN_COUNT
from peerfuse.fusion.runtime.sums import Holds, counts

LARGEST_TOTAL = 2**26  # which keeps a number to four bytes, with up to 31 sites and a million rows
EARLY = 8  # rounds
COARSEST = 64  # the fewest units that the largest residual is rounded to


class Settings(Frozen):
    levels: int = Field(ge=1, le=20)
    width: int = Field(ge=1, le=128)  # the most nodes, for each tree, that one level tries to split
    candidates: int = Field(ge=1, le=64)  # for each of those
    least_rows: int = Field(ge=MIN_COUNT)  # in a leaf, unless `min_count` is more
    rate: float = Field(gt=0, le=2)
    ridge: float = Field(gt=0)  # added to a leaf's curvature
    abreast: int = Field(default=1, ge=1, le=8)  # rounds that choose their splits at once, and so share their sums

    def batches(self, first: int, end: int) -> Iterator[range]:
        """The rounds that go abreast. The earliest change the residuals most, so they go in twos at most."""
        while first < end:
            batch = range(first, min(first + (self.abreast if first >= EARLY else min(self.abreast, 2)), end))
            yield batch
            first = batch.stop


class Pool(NamedTuple):
    rows: int
    last_bins: Array  # of each feature
    chances: Array  # of each feature being drawn for a candidate
    least_people: int = 0  # in a leaf, where a person can have several rows

    @property
    def largest_term(self) -> int:
        """Of one row. It doesn't go by the number of sites, so that the trees don't."""
        return max(LARGEST_TOTAL // self.rows, COARSEST)

    @property
    def holds(self) -> Holds:
        return counts(self.largest_term * self.rows)
