"""What an asker's calibration and threshold do to the swarm's answer."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.label_sets import class_thresholds, in_label_sets
from peerfuse.fusion.formats.calibration_file import Calibration
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.rules.base import UNWEIGHTED, Weighting
from peerfuse.tables.names import label, match_names

YES_OR_NO = {frozenset({"0", "1"}): "1", frozenset({"-1", "1"}): "1", frozenset({"False", "True"}): "True"}


class Cutoff(Frozen):
    """Say `positive` from this probability up, and otherwise the likeliest of the other classes."""

    threshold: float = Field(ge=0, le=1)
    positive: str


class Adjustment(Frozen):
    coverage: float = Field(default=0.9, gt=0, lt=1)
    calibration: Calibration | None = None
    target_range: tuple[float, float] | None = None
    cutoff: Cutoff | None = None

    @property
    def weighting(self) -> Weighting:
        return self.calibration.weighting if self.calibration else UNWEIGHTED

    def apply(self, said: Predictions, classes: tuple[str, ...]) -> Predictions:
        learned = self.calibration
        if learned is None:
            return said
        if isinstance(said, Probabilities):
            return Probabilities(learned.tempering.apply(said.proba, classes)) if learned.tempering else said

        stds = np.asarray(learned.threshold(self.coverage))
        if learned.size_scores:
            stds = learned.size_scores.thresholds(said.mean, self.coverage, otherwise=float(stds))
        reach = stds * said.std
        return Numbers(said.mean, said.std, said.mean - reach, said.mean + reach).clipped(self.target_range)

    def label_sets(self, said: Predictions, classes: tuple[str, ...]) -> Array | None:
        """From adjusted probabilities: whether each class is in each row's set. Only a calibration gives sets."""
        learned = self.calibration
        if learned is None or isinstance(said, Numbers):
            return None
        if learned.class_scores is None:
            return in_label_sets(said.proba, learned.threshold(self.coverage))
        return in_label_sets(said.proba, class_thresholds(learned.class_scores, classes, self.coverage))


def choose_classes(proba: Array, classes: Sequence[str], cutoff: Cutoff | None) -> Array:
    """The place of the class that is predicted for each row."""
    if cutoff is None or cutoff.positive not in classes:  # the one site that knows that class may have left
        return np.asarray(proba.argmax(axis=1))
    positive = classes.index(cutoff.positive)
    others = np.where(np.arange(len(classes)) == positive, -1, proba)
    return np.where(proba[:, positive] >= cutoff.threshold, positive, others.argmax(axis=1))


def find_positive(positive: object, classes: Sequence[str]) -> str | None:
    """The class that the asker named, or else the one that plainly means yes."""
    if positive is None:
        return YES_OR_NO.get(frozenset(classes))
    if not classes:
        raise InputError("`positive` names a class, but the target is a number")

    found = match_names([label(positive)], classes)
    if not found:
        raise InputError(f"`positive` is {label(positive)!r}, but the classes are {', '.join(classes[:12])}")
    return found[label(positive)]


def make_cutoff(threshold: object, positive: object, classes: Sequence[str]) -> Cutoff:
    """From what an asker gave."""
    if not classes:
        raise InputError("`threshold` and `positive` are for classes, but the target is a number")
    if threshold is None:
        raise InputError("`positive` needs a `threshold`: the probability from which that class is predicted")
    if isinstance(threshold, bool) or not isinstance(threshold, int | float | np.number) or not 0 <= threshold <= 1:
        raise InputError(f"`threshold` is a probability between 0 and 1, such as 0.1; got {threshold!r}")

    name = find_positive(positive, classes)
    if name is None:
        raise InputError(f"`threshold` needs `positive`, the class that it is for: one of {', '.join(classes[:12])}")
    return Cutoff(threshold=float(threshold), positive=name)
