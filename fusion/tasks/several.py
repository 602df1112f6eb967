"""Several targets, each with a task of its own. Each is fused as it would be alone, and the answers stand side by side.

A site, the facts, an asker's session and a stored model can all be had for just one of the targets, so the code for a
number or a class never sees the others.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from peerfuse._types import Array
from peerfuse.fusion.tasks.base import BasePredictions, BaseTask

T = TypeVar("T")
OF_THE_ROW = ("voters", "status")  # the columns of a result that are not repeated for each target


class SeveralTargets(NamedTuple):
    tasks: Mapping[str, BaseTask]

    @property
    def labels(self) -> Array | None:
        """The two classes, if the targets are yes/no labels. A target may lack one of them."""
        first, *others = self.tasks.values()
        if not all(task.classes for task in self.tasks.values()):
            return None
        every = first.including(others).labels
        return every if every is not None and len(every) == 2 else None

    @property
    def labels_by_column(self) -> dict[str, Array]:
        return _prefixed({name: task.labels_by_column for name, task in self.tasks.items()})

    def no_predictions(self, count: int) -> dict[str, BasePredictions]:
        return {name: task.no_predictions(count) for name, task in self.tasks.items()}

    def table(self, said: Mapping[str, BasePredictions]) -> dict[str, Any]:
        return _prefixed({name: task.table(said[name]) for name, task in self.tasks.items()})

    def chances_of_yes(self, said: Mapping[str, BasePredictions]) -> Array | None:
        """For each row and target, the probability of the second of `labels`."""
        if (labels := self.labels) is None:
            return None
        return np.column_stack([said[name].outputs @ (task.labels == labels[1]) for name, task in self.tasks.items()])


def side_by_side(tables: Mapping[str, Mapping[str, Array]]) -> dict[str, Array]:
    """The targets' result tables as one. A row has the fewest of their voters, and is "ok" only if they all are."""
    statuses = np.column_stack([table["status"] for table in tables.values()]).astype(object)
    status = np.full(len(statuses), "ok", dtype=object)
    for row in np.flatnonzero((statuses != "ok").any(axis=1)):
        status[row] = by_target({name: {why} - {"ok"} for name, why in zip(tables, statuses[row], strict=True)})[0]
    voters = np.min([table["voters"] for table in tables.values()], axis=0)
    return _prefixed(tables) | {"voters": voters, "status": status}


def stacked(columns: Sequence[Array | None]) -> Array | None:
    """None unless every target has one."""
    given = [column for column in columns if column is not None]
    return np.column_stack(given) if len(given) == len(columns) else None


def by_target(texts: Mapping[str, Iterable[str]]) -> list[str]:
    """Each target's warnings or reasons, each given once, and with its targets named unless it is about them all."""
    targets: dict[str, list[str]] = {}
    for name, own in texts.items():
        for text in dict.fromkeys(own):
            targets.setdefault(text, []).append(name)
    return [text if len(some) == len(texts) else f"{text} (for {', '.join(some)})" for text, some in targets.items()]


def _prefixed(tables: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    return {
        f"{target}_{name}": column
        for target, table in tables.items()
        for name, column in table.items()
        if name not in OF_THE_ROW
    }
