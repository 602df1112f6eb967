"""What a swarm predicts: a number, or a class."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.tables.names import label


class Regression(Frozen):
    """The target's pooled mean and standard deviation are known if the sites' data holds it."""

    name: Literal["regression"] = "regression"
    centre: float = 0.0
    scale: float | None = None
    holdout_scale: float | None = None  # in place of `scale`, and then with their centre, if only holdouts have it
    limit: float = np.inf  # a label further than this from the centre is a fill value
    range: tuple[float, float] | None = None  # that predictions and intervals stay inside

    @property
    def outputs(self) -> int:
        return 1

    @property
    def unit(self) -> float:
        """Sums are taken in this unit, so that the target's own doesn't matter."""
        return self.scale or self.holdout_scale or 1.0


class Classification(Frozen):
    name: Literal["classification"] = "classification"
    classes: tuple[str, ...] = Field(min_length=1)
    text_labels: bool = False  # whether classes that spell numbers are still text

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.classes)}

    def places(self, labels: Sequence[str] | Array) -> Array:
        """Where each label stands among the classes, with -1 for any other. A number stands for its spelling."""
        return np.array([self._places.get(label(name), -1) for name in labels], np.intp)

    def widen(self, proba: Array, labels: Sequence[str]) -> Array:
        """From a column for each of `labels` to one for each class. Columns with the same label add up."""
        if tuple(labels) == self.classes:
            return proba
        wide = np.zeros((len(self.classes), len(proba)))
        np.add.at(wide, self.places(labels), proba.T)
        return wide.T


Task = Annotated[Regression | Classification, Field(discriminator="name")]


def task_of(classes: Sequence[str], text_labels: bool = False) -> Task:
    """For files and models, which list classes if they classify and none if they don't."""
    return Classification(classes=tuple(classes), text_labels=text_labels) if classes else Regression()


def classes_of(task: Task) -> tuple[str, ...]:
    """The inverse of `task_of`."""
    return task.classes if isinstance(task, Classification) else ()


def has_text_labels(task: Task) -> bool:
    return isinstance(task, Classification) and task.text_labels
