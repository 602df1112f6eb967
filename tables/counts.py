"""Accounting for rows: how many there were, how many were used, and why the rest were left out."""

from collections.abc import Mapping
from typing import SupportsInt

from pydantic import Field

from peerfuse._types import Frozen


class RowCount(Frozen):
    """Each row that is left out is counted once, under the first reason that it met.

    Example:
        >>> print(RowCount(had=300).without("no target", 90))
        210 of 300 rows used; left out: no target (90)
    """

    had: int = 0
    left_out: dict[str, int | None] = Field(default_factory=dict)  # by the reason. None: a few, which `had` omits too

    @property
    def used(self) -> int:
        return self.had - sum(rows or 0 for rows in self.left_out.values())

    def without(self, reason: str, rows: SupportsInt) -> "RowCount":
        """With so many more of the rows in use left out."""
        if not int(rows):
            return self
        return RowCount(had=self.had, left_out={**self.left_out, reason: (self.left_out.get(reason) or 0) + int(rows)})

    def withholding(self, people: Mapping[str, float], min_count: int) -> "RowCount":
        """A reason of under `min_count` `people` is counted with the next smallest or, if all are few, only named."""
        few = {reason: rows or 0 for reason, rows in self.left_out.items() if people[reason] < min_count}
        if not few:
            return self
        for reason in sorted(self.left_out, key=people.__getitem__):
            if sum(people[each] for each in few) < min_count:
                few[reason] = self.left_out[reason] or 0
        others, joint = {reason: rows for reason, rows in self.left_out.items() if reason not in few}, " or ".join(few)
        if sum(people[reason] for reason in few) >= min_count:
            return RowCount(had=self.had, left_out=others | {joint: sum(few.values())})
        return RowCount(had=self.had - sum(few.values()), left_out=others | {joint: None})

    @property
    def of_all(self) -> str:
        """As in "210 of 300"."""
        return f"{self.used:,} of {'about ' * (None in self.left_out.values())}{self.had:,}"

    def __add__(self, other: "RowCount") -> "RowCount":
        total = RowCount(had=self.had + other.had, left_out=self.left_out)
        for reason, rows in other.left_out.items():
            total = total.without(reason, rows or 0)
        return total

    @property
    def reasons(self) -> str:
        return ", ".join(f"{reason} ({f'{rows:,}' if rows else 'a few'})" for reason, rows in self.left_out.items())

    def __str__(self) -> str:
        if not self.left_out:
            return f"all {self.had:,} rows used"
        return f"{self.of_all} rows used; left out: {self.reasons}"
