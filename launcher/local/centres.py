"""Naming a site after each value of a column, such as a trial's centres."""

import re
from itertools import count

import pandas as pd

from peerfuse.errors import InputError, warn
from peerfuse.tables.files.read import Table
from peerfuse.tables.names import label, loosely, sorted_labels

MOST_SITES, LONGEST_NAME = 1000, 40


def homes_by(table: Table, by: str) -> pd.Series:
    """The site of each row that has a value, as a category."""
    by = table.column(by)
    values = table.frame[by].dropna().map(label).str.strip()
    values = values[values != ""]
    if gaps := len(table.frame) - len(values):
        warn(f"{gaps:,} of {len(table.frame):,} rows are left out, because they have no {by}")
    centres = sorted_labels(values.unique())
    if not 2 <= len(centres) <= MOST_SITES:
        raise InputError(f"{by} has {len(centres):,} different values; --by needs from 2 to {MOST_SITES:,}")

    spellings: dict[str, str] = {}
    names: dict[str, str] = {}
    for centre in centres:
        if (other := spellings.setdefault(loosely(centre), centre)) != centre:
            raise InputError(f"{by} has both {other!r} and {centre!r}; spell each centre in one way")
        names[centre] = _free_name(centre, {name.lower() for name in names.values()})
    return values.map(names).astype(pd.CategoricalDtype(list(names.values())))


def _free_name(centre: str, taken: set[str]) -> str:
    """Fit for an agent and for its folder, even where file names ignore case."""
    name = re.sub(r"\W+", "-", centre)[:LONGEST_NAME].strip("-") or "site"
    numbered = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(each for each in numbered if each.lower() not in taken)
