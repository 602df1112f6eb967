"""Figures of single predictions: ROC, precision and recall, reliability, residuals and coverage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from peerfuse._types import Array
from peerfuse.client.evaluation.groups import ranges
from peerfuse.client.evaluation.on_rows import AVERAGE, Predicted
from peerfuse.client.report.figures import BLUE, GREY, ORANGE, new_figure
from peerfuse.fusion.evaluate.scoring import Standard, interval, taken
from peerfuse.fusion.predictions import Numbers, Predictions, Probabilities

MOST_POINTS, MOST_DOTS, MOST_SITES = 300, 1500, 20  # so that the page stays small
RELIABILITY_BINS, ROWS_IN_A_BIN = 12, 20
GUIDE: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": ":"}


def class_curves(predicted: Predicted, standard: Standard, subject: str) -> Figure:
    figure, (roc, precision_recall, reliability) = new_figure(9.5, 3.5, 1, 3)
    positive = standard.answers(predicted.fused, predicted.y).positive

    for said, style in _lines(predicted, subject):
        assert isinstance(said, Probabilities)
        proba, y = said.proba[said.answered], predicted.y[said.answered]
        truth, chance = _yes_or_no(proba, y, positive)
        if not 0 < truth.sum() < len(truth):
            continue

        false_alarms, hits, _ = roc_curve(truth, chance)
        roc.plot(*_thinned(false_alarms, hits), **style)
        precision, recall, _ = precision_recall_curve(truth, chance)
        precision_recall.plot(*_thinned(recall, precision), drawstyle="steps-post", **style)

        if positive is None:
            truth, chance = proba.argmax(axis=1) == y, proba.max(axis=1)
        bins = int(np.clip(len(truth) // ROWS_IN_A_BIN, 2, RELIABILITY_BINS))
        seen, claimed = calibration_curve(
            truth, np.clip(chance, 0, 1), pos_label=True, n_bins=bins, strategy="quantile"
        )
        reliability.plot(claimed, seen, marker="." if style["color"] != GREY else "", **style)

    roc.plot([0, 1], [0, 1], **GUIDE)
    reach = min(1, max(reliability.get_xlim()[1], reliability.get_ylim()[1]))
    reliability.plot([0, reach], [0, reach], **GUIDE)
    _label(roc, "ROC", "False positive rate", "True positive rate")
    _label(precision_recall, "Precision and recall", "Recall", "Precision")
    _label(reliability, "Reliability", "Predicted probability", "Observed rate")
    precision_recall.set_ylim(0, 1.03)
    if roc.get_legend_handles_labels()[0]:
        roc.legend(frameon=False, loc="lower right")
    return figure


def number_curves(predicted: Predicted, standard: Standard) -> Figure:
    figure, (residuals, coverage) = new_figure(9.5, 3.5, 1, 2)
    fused, y = taken(predicted.fused, predicted.fused.answered), predicted.y[predicted.fused.answered]
    assert isinstance(fused, Numbers)

    shown = np.random.default_rng(0).permutation(len(y))[:MOST_DOTS]
    residuals.plot(fused.mean[shown], (y - fused.mean)[shown], ".", color=BLUE, markersize=3, alpha=0.5)
    residuals.axhline(0, **GUIDE)
    _label(residuals, "Residuals", "Prediction", "Truth − prediction")

    lower, upper = interval(fused, standard)
    covered, quarters = (lower <= y) & (y <= upper), ranges(fused.mean, 4)
    bars = coverage.bar(range(len(quarters)), [covered[rows].mean() for rows in quarters.values()], color=BLUE)
    coverage.bar_label(bars, fmt="{:.0%}", label_type="center", color="white")
    coverage.set_xticks(range(len(quarters)), [name.replace(" to ", "\nto ") for name in quarters])
    coverage.axhline(standard.coverage, **GUIDE)
    coverage.set_ylim(0, 1)
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    _label(coverage, "Coverage by size", "Prediction, in quarters", f"Inside the {standard.coverage:.0%} interval")
    return figure


def _lines(predicted: Predicted, subject: str) -> Iterator[tuple[Predictions, dict[str, Any]]]:
    """Each predictor with its style. The fusion is drawn last, on top."""
    for place, said in enumerate(list(predicted.sites.values())[:MOST_SITES]):
        yield said, {"color": GREY, "linewidth": 0.7, "label": None if place else "each site"}
    if predicted.plain_average:
        yield predicted.plain_average, {"color": ORANGE, "linewidth": 1.3, "label": AVERAGE}
    yield predicted.fused, {"color": BLUE, "linewidth": 1.8, "label": subject}


def _yes_or_no(proba: Array, y: Array, positive: int | None) -> tuple[Array, Array]:
    """With no positive class, each pair of a row and a class is a case."""
    if positive is not None:
        return y == positive, proba[:, positive]
    return (y[:, None] == np.arange(proba.shape[1])).ravel(), proba.ravel()


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Points at about equal distances along the curve."""
    along = np.concatenate([[0], np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))])
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], MOST_POINTS)))
    return x[kept], y[kept]


def _label(axes: Any, title: str, across: str, up: str) -> None:
    axes.set_title(title, loc="left")
    axes.set(xlabel=across, ylabel=up)
