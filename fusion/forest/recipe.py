"""The settings of a forest, and what all members know of the rows that it is grown on."""

from typing import NamedTuple

from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.fusion.distill.cells import LEAST_ROWS
from peerfuse.fusion.runtime.sums import Holds, counts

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
    members: int
    last_bins: Array  # of each feature
    chances: Array  # of each feature being drawn for a candidate

    @property
    def holds(self) -> Holds:
        """Four bytes a number, unless there are so many rows that residuals would be rounded too coarsely."""
        return counts(max((2**31 - 1) // self.members, COARSEST * self.rows))

    @property
    def largest_term(self) -> int:
        """Of one row, so that those of all rows fit a sum."""
        return int(self.holds.largest // self.rows)
