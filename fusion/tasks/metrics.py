"""The measures that predictions are judged by. A new one is a function, and an entry in its task's `metrics`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peerfuse._types import Array


class Paired(NamedTuple):
    """A predictor's answers beside the truth, both encoded."""

    y: Array
    chosen: Array
    outputs: Array  # for classes, their probabilities
    positive: int | None = None

    def take(self, index: Array) -> "Paired":
        return Paired(self.y[index], self.chosen[index], self.outputs[index], self.positive)


@dataclass(frozen=True)
class Metric:
    """A loss is the mean of `row_losses`, or its root, and lower is better. For any other metric, higher is."""

    name: str
    title: str
    measure: Callable[[Paired], float | None]  # None if these rows don't define it
    row_losses: Callable[[Paired], Array] | None = None
    is_root: bool = False
    needs_positive: bool = False  # it is about saying one class or not, so it is shown only with a threshold

    @classmethod
    def loss(cls, name: str, title: str, row_losses: Callable[[Paired], Array], is_root: bool = False) -> "Metric":
        power = 0.5 if is_root else 1
        return cls(name, title, lambda paired: float(row_losses(paired).mean() ** power), row_losses, is_root)

    @property
    def is_loss(self) -> bool:
        return self.row_losses is not None


def at_true_class(values: Array, y: Array) -> Array:
    """From a column for each class, each row's value at its own; 0 for a class that no site knows."""
    return np.where(y >= 0, values[np.arange(len(y)), y], 0.0)


def _r2(paired: Paired) -> float | None:
    return float(1 - np.mean((paired.chosen - paired.y) ** 2) / paired.y.var()) if np.ptp(paired.y) else None


def _balanced_accuracy(paired: Paired) -> float:
    _, place, counts = np.unique(paired.y, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(place, paired.chosen == paired.y) / counts))


def _surprises(paired: Paired) -> Array:
    """With scikit-learn's bounds on a probability, by which a true class that was ruled out costs 36."""
    least = np.finfo(float).eps
    return np.asarray(-np.log(np.clip(at_true_class(paired.outputs, paired.y), least, 1 - least)))


def _brier_scores(paired: Paired) -> Array:
    """Halved for two classes, as is the custom."""
    squares = np.sum(paired.outputs**2, axis=1) - 2 * at_true_class(paired.outputs, paired.y) + 1
    return np.asarray(squares / 2 if paired.outputs.shape[1] == 2 else squares)


def _auc(truth: Array, chance: Array) -> float:
    """The share of pairs of a yes and a no that are in the right order. Ties count half."""
    yes, no = chance[truth], np.sort(chance[~truth])
    below = np.searchsorted(no, yes, side="left") + np.searchsorted(no, yes, side="right")
    return float(below.mean() / (2 * len(no)))


def _average_precision(truth: Array, chance: Array) -> float:
    """The mean, over the yeses, of the precision at each one's own probability."""
    yes, every = np.sort(chance[truth]), np.sort(chance)
    return float(np.mean((len(yes) - np.searchsorted(yes, yes)) / (len(every) - np.searchsorted(every, yes))))


def _one_against_the_rest(score: Callable[[Array, Array], float], paired: Paired, only: int | None) -> float | None:
    """The mean over the classes that some of these rows have, and some don't."""
    places = range(paired.outputs.shape[1]) if only is None else [only]
    mixed = [place for place in places if 0 < np.sum(paired.y == place) < len(paired.y)]
    each = [score(paired.y == place, paired.outputs[:, place]) for place in mixed]
    return float(np.mean(each)) if each else None


def _precision(paired: Paired) -> float | None:
    return _share(paired.y == paired.positive, among=paired.chosen == paired.positive)


def _recall(paired: Paired) -> float | None:
    return _share(paired.chosen == paired.positive, among=paired.y == paired.positive)


def _specificity(paired: Paired) -> float | None:
    return _share(paired.chosen != paired.positive, among=paired.y != paired.positive)


def _share(flags: Array, among: Array) -> float | None:
    return float(flags[among].mean()) if among.any() else None


RMSE = Metric.loss("rmse", "RMSE", lambda paired: (paired.chosen - paired.y) ** 2, is_root=True)
MAE = Metric.loss("mae", "MAE", lambda paired: np.abs(paired.chosen - paired.y))
R2 = Metric("r2", "R²", _r2)

ERROR_RATE = Metric.loss("error", "error rate", lambda paired: (paired.chosen != paired.y) * 1.0)
CLASS_METRICS = (
    Metric.loss("log_loss", "log loss", _surprises),  # first: by error rate, never predicting a rare class would win
    ERROR_RATE,
    Metric("accuracy", "accuracy", lambda paired: float(np.mean(paired.chosen == paired.y))),
    Metric("balanced_accuracy", "balanced accuracy", _balanced_accuracy),
    Metric("auc", "AUC", lambda paired: _one_against_the_rest(_auc, paired, None)),
    Metric(
        "average_precision",
        "average precision",
        lambda paired: _one_against_the_rest(_average_precision, paired, paired.positive),
    ),
    Metric.loss("brier", "Brier score", _brier_scores),
    Metric("precision", "precision", _precision, needs_positive=True),
    Metric("recall", "recall", _recall, needs_positive=True),
    Metric("specificity", "specificity", _specificity, needs_positive=True),
)
