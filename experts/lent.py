"""A site's training table as it came, for the private forest.

The site's usual reading judges a column's type by all its cells, and asks the model, which has seen all the rows.
There, one row could change how the others are read.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from peerfuse.experts.data.settle import Declared
from peerfuse.experts.people import People
from peerfuse.experts.site_data import Opened
from peerfuse.tables.column import Column
from peerfuse.tables.names import match_names


class Lent(NamedTuple):
    columns: dict[str, Column]  # by the swarm's names
    blanks: dict[str, Sequence[Any]]  # each column's `na_values`
    target: Column
    labels: Mapping[str, str]  # the site's classes, as the swarm's
    people: People = None
    target_blanks: Sequence[Any] = ()


def lent_table(tables: Sequence[Opened], declared: Declared, labels: Mapping[str, str]) -> Lent | None:
    """None unless the site has training rows with a target."""
    table = next((table for table in tables if table.key == "train_data"), None)
    if table is None or table.target is None:
        return None

    rows, features = table.rows, declared.features
    if features and not rows.named and len(features) == len(rows.names):
        rows = rows.select(rows.names, features)
    own_names = list(match_names(features or rows.names, rows.names).values())
    columns = {declared.swarm_name(own): rows.column(own) for own in own_names}
    blanks = {declared.swarm_name(own): declared.blanks_of(own) for own in own_names}
    return Lent(columns, blanks, table.target, labels, table.people, declared.blanks_of(table.target_name))
