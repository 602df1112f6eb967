"""The settings of a forest, and what all members know of the rows that it is grown on."""

from typing import NamedTuple

from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.cells import LEAST_ROWS
from peerfuse.fusion.runtime.sums import Holds, counts

LARGEST_TOTAL = 2**26  # which keeps a number to four bytes, with up to 31 sites and a million rows
COARSEST = 64  # the fewest units that the largest residual is rounded to


class Recipe(Frozen):
    levels: int = Field(ge=1, le=20)
    width: int = Field(ge=1, le=128)  # the most nodes, for each tree, that one level tries to split
    candidates: int = Field(ge=1, le=64)  # for each of those
    least_rows: int = Field(ge=LEAST_ROWS)  # in a leaf
    rate: float = Field(gt=0, le=2)
    ridge: float = Field(gt=0)  # added to a leaf's curvature


class Pool(NamedTuple):
    rows: int
    last_bins: Array  # of each feature
    chances: Array  # of each feature being drawn for a candidate

    @property
    def largest_term(self) -> int:
        """Of one row. It doesn't go by the number of sites, so that the trees don't."""
        return max(LARGEST_TOTAL // self.rows, COARSEST)

    @property
    def holds(self) -> Holds:
        return counts(self.largest_term * self.rows)
