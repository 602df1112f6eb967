"""The scaling that a model is trained under."""

from typing import Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.runtime.facts import IGNORED, Facts
from peerfuse.fusion.tasks import Task, task_of
from peerfuse.tables.rows import Rows

FARTHEST = 1000.0  # standard deviations; one step on such a row would undo all the others


class Scaling(Frozen):
    """A scaler of each site's own would make their parameters incomparable, so all use the pooled one."""

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    centres: tuple[float, ...] = ()  # none for a PyTorch module, which takes the rows as they are
    scales: tuple[float, ...] = ()
    y_centre: float = 0.0
    y_scale: float = 1.0

    @classmethod
    def of(cls, facts: Facts, standardise: bool) -> Self:
        task, columns = facts.task, facts.columns
        if not standardise:
            return cls(columns=columns, classes=task.classes)
        return cls(
            columns=columns,
            classes=task.classes,
            centres=facts.centres,
            scales=facts.scales,
            y_centre=task.centre,
            y_scale=task.unit,
        )

    @property
    def task(self) -> Task:
        return task_of(self.classes)

    def inputs(self, rows: Rows) -> Array:
        rows = rows.flattened().select(self.columns)
        x = np.column_stack([rows.numbers(name) for name in rows.names]) if rows.texts else rows.values
        return np.asarray((x - self.centres) / self.scales) if self.scales else x

    def pairs(self, data: Labelled) -> tuple[Array, Array]:
        """The complete rows that are not far out and whose class is one of ours, and their targets."""
        assert data.y is not None
        x, task = self.inputs(data.rows), self.task
        if IGNORED in self.scales:  # however small, a weight learned there would be that of a few people
            x[:, np.equal(self.scales, IGNORED)] = 0
        farthest = FARTHEST if self.scales else np.inf
        keep = (np.abs(x) < farthest).all(axis=1)
        y = task.encode(data.y)
        if self.scales and task.has_spread:
            y = (y - self.y_centre) / self.y_scale
        keep &= (np.abs(task.as_outputs(y)) < farthest).all(axis=1)
        return x[keep], y[keep]
