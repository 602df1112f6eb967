"""Scoring predictions on labelled rows, and comparing them with a rival's. The asker and the sites both do this."""

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.evaluate.adjustment import Cutoff, choose_classes
from peerfuse.fusion.evaluate.losses import Gain, loss_gain
from peerfuse.fusion.evaluate.metrics import AT_A_THRESHOLD, Answers, Metric, error_metric, find_metric, metrics_for
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities
from peerfuse.fusion.tasks import Classification, Regression, Task, classes_of

JACKKNIFE_PARTS = 20


class Standard(Frozen):
    """How predictions are to be judged."""

    task: Task
    metric_name: str | None = None
    coverage: float = 0.9
    positive: str | None = None  # the class that average precision is about; None for the mean over all
    cutoff: Cutoff | None = None

    @property
    def metric(self) -> Metric:
        """The one that decides the verdict."""
        return find_metric(self.metric_name, self.task)

    @property
    def metrics(self) -> list[Metric]:
        """All that are measured."""
        every = metrics_for(self.task)
        if self.cutoff or self.metric in AT_A_THRESHOLD:
            return every
        return [metric for metric in every if metric not in AT_A_THRESHOLD]

    def answers(self, said: Predictions, y: Array) -> Answers:
        if isinstance(said, Numbers):
            return Answers(y, said.mean, np.empty((len(y), 0)))
        classes = classes_of(self.task)
        positive = classes.index(self.positive) if self.positive in classes else None
        return Answers(y, choose_classes(said.proba, classes, self.cutoff), said.proba, positive)


class Scores(Frozen):
    rows: int  # that got a prediction
    values: dict[str, float | None]  # by metric; also `error`, and the `coverage` and `width` of intervals or sets


class Rival(Frozen):
    """Something that the fusion is compared with. The gains are the fusion's, on the rows that both answer."""

    scores: Scores
    gain: Gain | None = None  # in RMSE or error rate
    metric_gain: Gain | None = None  # in the metric that decides


def score(said: Predictions, y: Array, standard: Standard, label_sets: Array | None = None) -> Scores:
    """`label_sets` says whether each class is in each row's set."""
    answered = said.answered
    if not answered.any():
        return Scores(rows=0, values={})

    answers = standard.answers(said, y).take(answered)
    values = {metric.name: metric.measure(answers) for metric in standard.metrics}
    values["error"] = values[error_metric(standard.task).name]

    if isinstance(said, Numbers):
        lower, upper = (end[answered] for end in interval(said, standard))
        values["coverage"] = float(np.mean((lower <= answers.y) & (answers.y <= upper)))
        values["width"] = float(np.mean(upper - lower))
    elif label_sets is not None:
        values["coverage"] = float(in_own_set(label_sets, y).mean())
        values["set_size"] = float(label_sets[answered].sum(axis=1).mean())
    return Scores(rows=int(answered.sum()), values=values)


def interval(said: Numbers, standard: Standard) -> tuple[Array, Array]:
    assert isinstance(standard.task, Regression)
    said = said.with_interval(standard.coverage).clipped(standard.task.range)
    assert said.lower is not None and said.upper is not None
    return said.lower, said.upper


def in_own_set(label_sets: Array, y: Array) -> Array:
    return np.asarray((y >= 0) & label_sets[np.arange(len(y)), y])


def compare(fused: Predictions, rival: Predictions, y: Array, standard: Standard) -> Rival:
    both = fused.answered & rival.answered
    ours, theirs = standard.answers(fused, y).take(both), standard.answers(rival, y).take(both)
    return Rival(
        scores=score(rival, y, standard),
        gain=_gain(error_metric(standard.task), ours, theirs),
        metric_gain=_gain(standard.metric, ours, theirs),
    )


def constant_guess(y: Array, task: Task) -> Predictions:
    """The best answer that ignores the row: the mean of these very labels, or the rate of each class among them."""
    if not isinstance(task, Classification):
        return Numbers(np.full(len(y), y.mean()), np.full(len(y), y.std()))
    counts = np.bincount(y[y >= 0], minlength=task.outputs) if (y >= 0).any() else np.ones(task.outputs)
    return Probabilities(np.tile(counts / counts.sum(), (len(y), 1)))


def _gain(metric: Metric, ours: Answers, theirs: Answers) -> Gain | None:
    if len(ours.y) < 2:
        return None
    if metric.row_losses:
        return loss_gain(metric.row_losses(ours), metric.row_losses(theirs), metric.is_root)
    return _jackknifed_difference(metric, ours, theirs)


def _jackknifed_difference(metric: Metric, ours: Answers, theirs: Answers) -> Gain | None:
    """For a metric that is no mean over rows. Each part of the rows is left out in turn."""
    from scipy.special import stdtrit

    measure = metric.quickly or metric.measure

    def difference(kept: Array) -> float:
        first, second = measure(ours.take(kept)), measure(theirs.take(kept))
        return np.nan if first is None or second is None else first - second

    count = len(ours.y)
    parts = min(JACKKNIFE_PARTS, count)
    part = np.random.default_rng(0).permutation(count) % parts
    middle = difference(np.ones(count, bool))
    without = np.array([difference(part != left_out) for left_out in range(parts)])

    reach = float(stdtrit(parts - 1, 0.975) * np.sqrt((parts - 1) * without.var()))
    return None if np.isnan(middle + reach) else Gain(middle, middle - reach, middle + reach)


def taken(said: Predictions, index: Array) -> Predictions:
    """Those of some rows."""
    return type(said)(**{name: array[index] for name, array in vars(said).items() if array is not None})
