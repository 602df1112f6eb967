"""The scaling that a model is trained under."""

from typing import Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.experts.site_data import Labelled
from peerfuse.fusion.facts import Facts
from peerfuse.fusion.tasks import Classification, Regression, Task, classes_of, task_of
from peerfuse.tables.rows import Rows

FARTHEST = 1000.0  # standard deviations. Among under a million values, only one that was not counted can be so far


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
            return cls(columns=columns, classes=classes_of(task))
        target = task if isinstance(task, Regression) else Regression()
        return cls(
            columns=columns,
            classes=classes_of(task),
            centres=facts.centres,
            scales=facts.scales,
            y_centre=target.centre,
            y_scale=target.unit,
        )

    @property
    def task(self) -> Task:
        return task_of(self.classes)

    def inputs(self, rows: Rows) -> Array:
        rows = rows.flattened().select(self.columns)
        x = np.column_stack([rows.numbers(name) for name in rows.names]) if rows.texts else rows.values
        return np.asarray((x - self.centres) / self.scales) if self.scales else x

    def pairs(self, data: Labelled) -> tuple[Array, Array]:
        """The complete rows that hold no fill value and whose class is one of ours, and their targets."""
        assert data.y is not None
        x, task = self.inputs(data.rows), self.task
        keep = (np.abs(x) < (FARTHEST if self.scales else np.inf)).all(axis=1)
        if isinstance(task, Classification):
            y = task.places(data.y)
            keep &= y >= 0
        else:
            y = (data.y - self.y_centre) / self.y_scale
            keep &= np.abs(y) < (FARTHEST if self.scales else np.inf)
        return x[keep], y[keep]
