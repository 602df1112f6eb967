"""Values that may be fill values, such as 999999. No job takes one for a gap unless `na_values` lists it.

The site that has them is named, and a job whose result they would ruin is refused until the site has settled it.
"""

from collections.abc import Sequence

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.site import LoadedSite
from peerfuse.experts.site_data import Labelled
from peerfuse.experts.vote import ModelFailure
from peerfuse.fusion.pooled.scales import RARE, numbers_of
from peerfuse.fusion.runtime.facts import Facts
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.runtime.steps import Method, compute, gather
from peerfuse.fusion.tasks import Task
from peerfuse.tables.names import match_names

FILLS = (
    "holds values far beyond all others; if they are fill values such as 999999, list them in the site's "
    "`na_values`, and if they are true, give the column an empty list there"
)
LARGEST_AMOUNT = 1e15  # that is round because someone chose it. netCDF's fill value is round too


def suspected_fills(numbers: Array, centres: Array, limits: Array) -> Array:
    """Which of one site's columns may hold fill values. The centres and limits are those of all sites together."""
    is_far = np.abs(numbers - centres) > limits
    suspected = is_far.any(axis=0)
    for place in np.flatnonzero(suspected):
        far = numbers[is_far[:, place], place]
        suspected[place] = not (len(far) > max(1, RARE * len(numbers)) and all(map(_is_round, np.unique(far))))
    return np.asarray(suspected)


def is_vouched_for(site: LoadedSite, column: str | None) -> bool:
    """Whether its `na_values` says that the column has no fill value. None stands for the target."""
    table = site.table or site.holdout_table
    if table is None:
        return False
    return table.target in table.complete if column is None else bool(match_names([column], list(table.complete)))


def own_fills(site: LoadedSite, columns: Sequence[str], suspected: Array) -> list[str]:
    """A sentence for each that is `suspected` and not vouched for, of those columns and then the target."""
    named = zip([*columns, None], names_of(columns), suspected, strict=True)
    return [f"{name} {FILLS}" for column, name, is_so in named if is_so and not is_vouched_for(site, column)]


def refuse_fills(me: Seat, facts: Facts, data: Labelled | None, in_inputs: bool = False) -> Method[None]:
    """In the target of the rows that this site would use, or `in_inputs` too. As a rule it takes no step."""
    columns = facts.columns if in_inputs else ()
    centres = np.array([*facts.centres[: len(columns)], facts.task.centre])
    limits = np.array([*facts.limits[: len(columns)], facts.task.limit])
    if not np.isfinite(limits).any():
        return

    suspected = yield from compute(lambda: suspected_fills(numbers_of(data, columns), centres, limits))
    own = own_fills(me.site, columns, suspected) if suspected.any() else []
    if found := (yield from gather(str, next(iter(own), None))):
        raise InputError(f"site {min(found)}: {found[min(found)]}")


def check_target(site: LoadedSite, data: Labelled, task: Task) -> None:
    """For a job in which each site has a result of its own, and so can be refused by itself."""
    suspected = suspected_fills(numbers_of(data, ()), np.array([task.centre]), np.array([task.limit]))
    if own := own_fills(site, (), suspected):
        raise ModelFailure(own[0])


def names_of(columns: Sequence[str]) -> list[str]:
    """Of those columns and then the target, in a sentence about a site."""
    return [*(f"its column {name!r}" for name in columns), "its target"]


def _is_round(value: float) -> bool:
    """As a dose of 1000 or a limit of 250,000 is. Where it is also common, it is no suspect."""
    return abs(value) < LARGEST_AMOUNT and float(f"{value:.2g}") == value
