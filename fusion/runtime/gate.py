"""The one rule for what may be released about rows: it rests on nobody, or on at least `min_count` people.

That goes for what can be worked out as well as for what is shown. A table's hidden cells can be got from its total,
and the mean of a column that is 0 for all but one person is that person's value.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.experts.people import MIN_COUNT, People, count_people
from peerfuse.fusion.runtime.steps import Method, add_up, compute
from peerfuse.fusion.runtime.sums import counts

FIRST_LOOK = 256  # rows, which are enough to see that most columns vary


@dataclass(frozen=True)
class Gate:
    """A job finds it at `seat.gate`. It is the same on every member, with the largest `min_count` of the sites.

    The methods that make a sum are steps, which every member must take: a site with no rows passes empty arrays.

    Example:
        >>> people, ill = me.train.people, me.train.y == "ill"
        >>> if (yield from me.gate.passes(people, np.column_stack([ill, ~ill]))).all():
        ...     cases = yield from add_up(ill.sum(), COUNTS)
    """

    min_count: int = MIN_COUNT

    def few(self, people: Array | int) -> Array:
        """Which counts of people are too small to release. Nobody is not too few."""
        return np.asarray((np.asarray(people) > 0) & (np.asarray(people) < self.min_count))

    def hidden(self, people: Array) -> Array:
        """Which cells to withhold, of those that share out a known total, given the people in each.

        Those with few people are withheld. If that leaves one alone, or few people in all of them, the total would
        give them away, so the next smallest are withheld too.
        """
        hidden = self.few(people)
        for cell in np.argsort(people, kind="stable"):
            if not hidden.any() or (hidden.sum() > 1 and people[hidden].sum() >= self.min_count):
                break
            hidden[cell] |= people[cell] > 0
        return hidden

    def passes(self, people: People, groups: Array) -> Method[Array]:
        """Whether each group has nobody or enough people, over all sites. It takes one sum.

        Args:
            people: Whose each of this site's rows is, as in `Labelled.people`.
            groups: True for the rows that are in the group: [rows], or [rows, groups].
        """
        return ~self.few((yield from self.pooled(count_people(people, groups))))

    def pooled(self, own_people: Array) -> Method[Array]:
        """Counts of people over all sites, as far as `min_count`. No site adds more than that."""
        total = yield from add_up(np.minimum(own_people, self.min_count), counts(self.min_count))
        return np.asarray(np.minimum(total, self.min_count))

    def exceptions(self, people: People, numbers: Array) -> Method[tuple[Array, Array]]:
        """Finds the columns in which all but a few people have one value, or a gap. It takes one sum.

        Any mean, spread or coefficient of such a column is about those few.

        Args:
            people: Whose each of this site's rows is.
            numbers: [rows, columns], with NaN for a gap.

        Returns:
            For each column whether it is such a one, and for each of this site's cells whether it is one of the few.
        """
        usual, own_others = yield from compute(lambda: self._usual(people, numbers))
        unusual = ~np.isnan(numbers) & (numbers != usual)
        others, sites = yield from self.pooled(np.stack([own_others, unusual.any(axis=0)]))
        columns = (sites > 0) & (others < self.min_count)
        return columns, columns & unusual

    def own_exceptions(self, people: People, numbers: Array) -> tuple[Array, Array]:
        """The same by this site's rows alone, for a figure that is its own."""
        usual, others = self._usual(people, numbers)
        cells = (others < self.min_count) & ~np.isnan(numbers) & (numbers != usual)
        return cells.any(axis=0), cells

    def is_enough(self, people: People, rows: Array) -> bool:
        """Whether this site by itself has enough people in these rows, which are true, for a figure of its own."""
        return bool(count_people(people, rows) >= self.min_count)

    def _usual(self, people: People, numbers: Array) -> tuple[Array, Array]:
        """For each column, the site's usual value (NaN if few people have it), and how many people have another.

        However the sites' usual values differ, at least the sum of those counts differ from any one value.
        """
        usual, unusual = np.full(numbers.shape[1], np.nan), np.zeros(numbers.shape[1], int)
        for place, column in enumerate(numbers.T):
            value, with_it, others = _commonest(None if people is None else people[:FIRST_LOOK], column[:FIRST_LOOK])
            if others < self.min_count:
                value, with_it, others = _commonest(people, column)
            usual[place], unusual[place] = value if with_it >= self.min_count else np.nan, others
        return usual, unusual


def _commonest(people: People, column: Array) -> tuple[float, int, int]:
    """The value that most people have in all their rows, how many those are, and how many have any other."""
    if people is not None:
        ends = pd.Series(column).groupby(people).agg(["min", "max"]).dropna()
        column, everyone = ends["min"].where(ends["min"] == ends["max"]).to_numpy(), len(ends)
    else:
        everyone = int((~np.isnan(column)).sum())
    values, holders = np.unique(column[~np.isnan(column)], return_counts=True)
    if not len(values):
        return np.nan, 0, everyone
    return float(values[holders.argmax()]), int(holders.max()), everyone - int(holders.max())
