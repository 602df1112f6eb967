"""A site's own rows as `describe` reads them, and agreeing on the columns of all sites."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.runtime.seat import Seat
from peerfuse.fusion.tasks import Classification, Task
from peerfuse.tables.column import Column
from peerfuse.tables.names import column_key, label

Kind = Literal["number", "time", "category", "text"]
FEWEST_ROWS = 5  # in a cell that is shown
KINDS: dict[str, Kind] = {
    "datetime": "time",
    "boolean": "category",
    "label": "category",
    "category": "category",
    "text": "text",
}


class Heading(NamedTuple):
    name: str
    kind: Kind


def own_table(me: Seat, task: Task, target: str) -> dict[str, Column]:
    """The columns of its training rows, or else of its holdout, and then the target."""
    data = me.site.train or me.site.holdout
    if data is None:
        raise ModelFailure("it has no train_data")

    table = {name: data.rows.column(name) for name in data.rows.names}
    if data.y is not None and isinstance(task, Classification):
        table[target] = Column.of_words(np.array([label(value) for value in data.y], dtype=object))
    elif data.y is not None:
        table[target] = Column(data.y)
    return table


def headings_of(table: Mapping[str, Column]) -> list[Heading]:
    return [Heading(name, KINDS.get(column.kind, "number")) for name, column in table.items()]


def agree_on_headings(by_site: Mapping[str, list[Heading]], target: str) -> list[Heading]:
    """Every column that any site has, as the first spells it and as most read it. The target comes last."""
    names: dict[str, str] = {}
    kinds: dict[str, Counter[Kind]] = {}
    for headings in by_site.values():
        for name, kind in headings:
            names.setdefault(column_key(name), name)
            kinds.setdefault(column_key(name), Counter())[kind] += 1

    agreed = [Heading(name, kinds[key].most_common(1)[0][0]) for key, name in names.items()]
    return sorted(agreed, key=lambda heading: heading.name == target)
