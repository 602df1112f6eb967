"""The measures that predictions are judged by. A new one is a function and a line in `METRICS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.losses import true_class_probability
from peerfuse.fusion.tasks import Task
from peerfuse.tables.names import match_names


class Answers(NamedTuple):
    """A predictor's answers beside the truth. Classes are places, with -1 for one that no site knows."""

    y: Array
    chosen: Array  # the number or the class that is predicted
    proba: Array  # with no columns for regression
    positive: int | None = None

    def take(self, index: Array) -> "Answers":
        return Answers(self.y[index], self.chosen[index], self.proba[index], self.positive)


@dataclass(frozen=True)
class Metric:
    """A loss is the mean of `row_losses`, or its root, and lower is better. For any other metric, higher is."""

    name: str
    title: str
    task: Literal["regression", "classification"]
    measure: Callable[[Answers], float | None]  # None if these rows don't define it
    row_losses: Callable[[Answers], Array] | None = None
    is_root: bool = False
    quickly: Callable[[Answers], float | None] | None = None  # the same as `measure`, for calling hundreds of times

    @property
    def is_loss(self) -> bool:
        return self.row_losses is not None


def _sklearn() -> Any:
    """It is slow to import, and most agents never need it."""
    from sklearn import metrics

    return metrics


def _squared_errors(answers: Answers) -> Array:
    return np.asarray((answers.chosen - answers.y) ** 2)


def _absolute_errors(answers: Answers) -> Array:
    return np.asarray(np.abs(answers.chosen - answers.y))


def _rmse(answers: Answers) -> float:
    return float(_sklearn().root_mean_squared_error(answers.y, answers.chosen))


def _mae(answers: Answers) -> float:
    return float(_sklearn().mean_absolute_error(answers.y, answers.chosen))


def _r2(answers: Answers) -> float | None:
    return float(_sklearn().r2_score(answers.y, answers.chosen)) if np.ptp(answers.y) else None


def _mistakes(answers: Answers) -> Array:
    return np.asarray(answers.chosen != answers.y, float)


def _error_rate(answers: Answers) -> float:
    return float(_mistakes(answers).mean())


def _accuracy(answers: Answers) -> float:
    return 1 - _error_rate(answers)


def _balanced_accuracy(answers: Answers) -> float:
    """`balanced_accuracy_score`, without its warning about classes that are only predicted."""
    return float(_sklearn().recall_score(answers.y, answers.chosen, labels=np.unique(answers.y), average="macro"))


def _surprises(answers: Answers) -> Array:
    """With scikit-learn's bounds on a probability, by which a true class that was ruled out costs 36."""
    least = np.finfo(float).eps
    return np.asarray(-np.log(np.clip(true_class_probability(answers.proba, answers.y), least, 1 - least)))


def _log_loss(answers: Answers) -> float:
    with_unknown = np.column_stack([np.zeros(len(answers.y)), answers.proba])
    return float(_sklearn().log_loss(answers.y, with_unknown, labels=np.arange(-1, answers.proba.shape[1])))


def _brier_scores(answers: Answers) -> Array:
    """Halved for two classes, as is the custom."""
    squares = np.sum(answers.proba**2, axis=1) - 2 * true_class_probability(answers.proba, answers.y) + 1
    return np.asarray(squares / 2 if answers.proba.shape[1] == 2 else squares)


def _brier(answers: Answers) -> float:
    return float(_brier_scores(answers).mean())


def _auc(answers: Answers) -> float | None:
    return _one_against_the_rest(_sklearn().roc_auc_score, answers, None)


def _average_precision(answers: Answers) -> float | None:
    return _one_against_the_rest(_sklearn().average_precision_score, answers, answers.positive)


def _quick_auc(answers: Answers) -> float | None:
    """The share of pairs of a yes and a no that are in the right order. Ties count half."""

    def auc(truth: Array, chance: Array) -> float:
        yes, no = chance[truth], np.sort(chance[~truth])
        below = np.searchsorted(no, yes, side="left") + np.searchsorted(no, yes, side="right")
        return float(below.mean() / (2 * len(no)))

    return _one_against_the_rest(auc, answers, None)


def _quick_average_precision(answers: Answers) -> float | None:
    """The mean, over the yeses, of the precision at each one's own probability."""

    def average_precision(truth: Array, chance: Array) -> float:
        yes, every = np.sort(chance[truth]), np.sort(chance)
        return float(np.mean((len(yes) - np.searchsorted(yes, yes)) / (len(every) - np.searchsorted(every, yes))))

    return _one_against_the_rest(average_precision, answers, answers.positive)


def _one_against_the_rest(score: Callable[[Array, Array], float], answers: Answers, only: int | None) -> float | None:
    """The mean over the classes that some of these rows have, and some don't."""
    places = range(answers.proba.shape[1]) if only is None else [only]
    mixed = [place for place in places if 0 < np.sum(answers.y == place) < len(answers.y)]
    each = [score(answers.y == place, answers.proba[:, place]) for place in mixed]
    return float(np.mean(each)) if each else None


def _precision(answers: Answers) -> float | None:
    return _share(answers.y == answers.positive, among=answers.chosen == answers.positive)


def _recall(answers: Answers) -> float | None:
    return _share(answers.chosen == answers.positive, among=answers.y == answers.positive)


def _specificity(answers: Answers) -> float | None:
    return _share(answers.chosen != answers.positive, among=answers.y != answers.positive)


def _share(flags: Array, among: Array) -> float | None:
    return float(flags[among].mean()) if among.any() else None


RMSE = Metric("rmse", "RMSE", "regression", _rmse, _squared_errors, is_root=True)
LOG_LOSS = Metric("log_loss", "log loss", "classification", _log_loss, _surprises)
ERROR_RATE = Metric("error", "error rate", "classification", _error_rate, _mistakes)
AT_A_THRESHOLD = [
    Metric("precision", "precision", "classification", _precision),
    Metric("recall", "recall", "classification", _recall),
    Metric("specificity", "specificity", "classification", _specificity),
]
METRICS = [
    RMSE,
    Metric("mae", "MAE", "regression", _mae, _absolute_errors),
    Metric("r2", "R²", "regression", _r2),
    LOG_LOSS,
    ERROR_RATE,
    Metric("accuracy", "accuracy", "classification", _accuracy),
    Metric("balanced_accuracy", "balanced accuracy", "classification", _balanced_accuracy),
    Metric("auc", "AUC", "classification", _auc, quickly=_quick_auc),
    Metric(
        "average_precision", "average precision", "classification", _average_precision, quickly=_quick_average_precision
    ),
    Metric("brier", "Brier score", "classification", _brier),
    *AT_A_THRESHOLD,
]
OTHER_NAMES = {"logloss": "log_loss", "roc_auc": "auc", "error_rate": "error", "ap": "average_precision"}


def metrics_for(task: Task) -> list[Metric]:
    return [metric for metric in METRICS if metric.task == task.name]


def error_metric(task: Task) -> Metric:
    """What the keys `error` and `gain` are about."""
    return RMSE if task.name == "regression" else ERROR_RATE


def find_metric(name: str | None, task: Task) -> Metric:
    """The default for classes is the log loss. Where one is rare, never predicting it would win by error rate."""
    if name is None:
        return RMSE if task.name == "regression" else LOG_LOSS

    own = {metric.name: metric for metric in metrics_for(task)}
    known = {"error": error_metric(task), **own}
    known |= {other: own[usual] for other, usual in OTHER_NAMES.items() if usual in own}
    found = match_names([str(name)], list(known))
    if not found:
        raise InputError(f"there is no metric {name!r} for {task.name}; choose from {', '.join(own)}")
    return known[found[str(name)]]
