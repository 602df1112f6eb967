"""Scoring predictions on labelled rows, and comparing them with a rival's. The asker and the sites both do this."""

from typing import Any, NamedTuple

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.fusion.tasks import Cutoff, Predictions, Task
from peerfuse.fusion.tasks.metrics import Metric, Paired

JACKKNIFE_PARTS = 20
Z95 = 1.96


class Gain(NamedTuple):
    """How much better one predictor is than another, with a 95% interval. For a loss, it is a share of the other's."""

    middle: float
    low: float
    high: float


def gain_list(gain: Gain | None) -> list[float] | None:
    return list(gain) if gain else None


def describe_gain(gain: Gain | None, metric: Metric) -> str:
    """As in "4.0% lower (2.1% to 5.9%)", or "1.5% higher (7.2% higher to 3.8% lower)". No figure has a sign."""
    if gain is None:
        return ""
    form = ".1%" if metric.is_loss else ".3f"
    if gain.low < 0 < gain.high:
        ends = [in_words(end, metric, form) for end in (gain.low, gain.high)]
    else:
        ends = [format(end, form) for end in sorted((abs(gain.low), abs(gain.high)))]
    return f"{in_words(gain.middle, metric, form)} ({ends[0]} to {ends[1]})"


def in_words(gain: float, metric: Metric, form: str) -> str:
    """The tables and the figures' axes both say it so, since a gain is a fall in a loss and a rise in anything else."""
    return f"{abs(gain):{form}} {'lower' if (gain >= 0) == metric.is_loss else 'higher'}"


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
        return self.task.find_metric(self.metric_name)

    @property
    def metrics(self) -> list[Metric]:
        """All that are measured."""
        at_a_threshold = self.cutoff or self.metric.needs_positive
        return [metric for metric in self.task.metrics if at_a_threshold or not metric.needs_positive]

    def pair(self, said: Predictions, y: Array) -> Paired:
        classes = self.task.classes
        positive = classes.index(self.positive) if self.positive in classes else None
        return Paired(y, said.choose(classes, self.cutoff), said.outputs, positive)


class Scores(Frozen):
    rows: int  # that got a prediction
    values: dict[str, float | None]  # by metric; also `error`, and the `coverage` and `width` of intervals or sets

    def to_dict(self) -> dict[str, Any]:
        """JSON has no NaN."""
        finite = {name: None if each is None or not np.isfinite(each) else each for name, each in self.values.items()}
        return {"rows": self.rows, **finite}


class Rival(Frozen):
    """Something that the fusion is compared with. The gains are the fusion's, on the rows that both answer."""

    scores: Scores
    gain: Gain | None = None  # in RMSE or error rate
    metric_gain: Gain | None = None  # in the metric that decides

    def value(self, metric: str) -> float | None:
        return self.scores.values.get(metric)

    def to_dict(self) -> dict[str, Any]:
        return self.scores.to_dict() | {"gain": gain_list(self.gain), "metric_gain": gain_list(self.metric_gain)}


NO_RIVAL = Rival(scores=Scores(rows=0, values={}))


def score(said: Predictions, y: Array, standard: Standard, label_sets: Array | None = None) -> Scores:
    """`label_sets` says whether each class is in each row's set."""
    answered, task = said.answered, standard.task
    if not answered.any():
        return NO_RIVAL.scores

    said, y = said.take(answered).with_interval(standard.coverage), y[answered]
    paired = standard.pair(said, y)
    values = {metric.name: metric.measure(paired) for metric in standard.metrics}
    values["error"] = values[task.error_metric.name]
    values |= said.clipped(task.range).coverage(y, None if label_sets is None else label_sets[answered])
    return Scores(rows=len(y), values=values)


def compare(fused: Predictions, rival: Predictions, y: Array, standard: Standard) -> Rival:
    both = fused.answered & rival.answered
    ours, theirs = standard.pair(fused, y).take(both), standard.pair(rival, y).take(both)
    return Rival(
        scores=score(rival, y, standard),
        gain=_gain(standard.task.error_metric, ours, theirs),
        metric_gain=_gain(standard.metric, ours, theirs),
    )


def _gain(metric: Metric, ours: Paired, theirs: Paired) -> Gain | None:
    if len(ours.y) < 2:
        return None
    if metric.row_losses:
        return loss_gain(metric.row_losses(ours), metric.row_losses(theirs), metric.is_root)
    return _jackknifed_difference(metric, ours, theirs)


def loss_gain(ours: Array, theirs: Array, is_root: bool) -> Gain | None:
    """The interval is the delta method's, for the log of the ratio of the mean losses."""
    if len(ours) < 2 or not ours.mean() or not theirs.mean():
        return None
    spread = np.std(ours / ours.mean() - theirs / theirs.mean(), ddof=1) / len(ours) ** 0.5
    ratios = ours.mean() / theirs.mean() * np.exp(np.array([0, Z95, -Z95]) * spread)
    if is_root:
        ratios = np.sqrt(ratios)
    return Gain(*(1 - ratios).tolist())


def _jackknifed_difference(metric: Metric, ours: Paired, theirs: Paired) -> Gain | None:
    """For a metric that is no mean over rows. Each part of the rows is left out in turn."""
    from scipy.special import stdtrit

    def difference(kept: Array) -> float:
        first, second = metric.measure(ours.take(kept)), metric.measure(theirs.take(kept))
        return np.nan if first is None or second is None else first - second

    count = len(ours.y)
    parts = min(JACKKNIFE_PARTS, count)
    part = np.random.default_rng(0).permutation(count) % parts
    middle = difference(np.ones(count, bool))
    without = np.array([difference(part != left_out) for left_out in range(parts)])

    reach = float(stdtrit(parts - 1, 0.975) * np.sqrt((parts - 1) * without.var()))
    return None if np.isnan(middle + reach) else Gain(middle, middle - reach, middle + reach)
