"""The report's figures, as pieces of HTML."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from peerfuse._types import Array
from peerfuse.client.display.figures import BLUE, GREY, ORANGE, draw_tree, image, new_figure
from peerfuse.client.display.html import heading, note
from peerfuse.fusion.tasks import Numbers, Predictions
from peerfuse.fusion.tasks.metrics import Metric
from peerfuse.fusion.tasks.regression import ranges
from peerfuse.jobs.evaluate.results.standings import AVERAGE, Predicted, VoteShares, Workings
from peerfuse.jobs.evaluate.scores import Gain, Rival, Scores, Standard, in_words

LINE_HEIGHT = 0.28
LONGEST_NAME = 30
LIGHT_GREY = "#d3d8dc"


def against_rivals(lines: Sequence[tuple[str, Rival]], metric: Metric) -> str:
    """The last three lines are the constant guess, the plain average and the fusion."""
    figure, scores = _beside_gains(lines, metric, "fusion", 1)
    colours = [GREY] * (len(lines) - 3) + [LIGHT_GREY, ORANGE, BLUE]
    scores.barh(range(len(lines)), _values([rival.scores for _, rival in lines], metric), color=colours)
    return image(figure, "Each site's score, and the fusion's gain on it")


def alone_and_fused(sites: dict[str, tuple[Rival, Scores]], metric: Metric, subject: str) -> str:
    figure, scores = _beside_gains([(name, own) for name, (own, _) in sites.items()], metric, subject, 1.5)
    places, alone, fused = np.arange(len(sites)), *zip(*sites.values(), strict=True)
    scores.barh(places - 0.18, _values([own.scores for own in alone], metric), 0.36, color=GREY, label="its own model")
    scores.barh(places + 0.18, _values(fused, metric), 0.36, color=BLUE, label=f"the {subject}")
    figure.legend(frameon=False, loc="outside lower left", ncols=2)
    return image(figure, "Each site's score alone and fused, and its gain")


def _beside_gains(
    lines: Sequence[tuple[str, Rival]], metric: Metric, subject: str, height: float
) -> tuple[Figure, Any]:
    """Axes for the scores, which are left to draw, beside those of the gains."""
    figure, (scores, gains) = new_figure(9.5, height * (1 + LINE_HEIGHT * len(lines)), 1, 2)
    better = "lower" if metric.is_loss else "higher"
    _name_lines(scores, [name for name, _ in lines], f"The {metric.title}: {better} is better")
    _draw_gains(gains, [rival.metric_gain for _, rival in lines], metric)
    _name_lines(gains, [""] * len(lines), f"Against each, the {subject}'s {metric.title} (95% intervals)")
    return figure, scores


def _values(scores: Sequence[Scores], metric: Metric) -> Array:
    return np.array([each.values.get(metric.name) for each in scores], float)


def contributions(gains: dict[str, Gain | None], metric: Metric) -> str:
    figure, axes = new_figure(9.5, 0.9 + LINE_HEIGHT * len(gains))
    _draw_gains(axes, list(gains.values()), metric)
    _name_lines(axes, list(gains), f"With each site, the fusion's {metric.title} (95% intervals)")
    return image(figure, "Each site's contribution")


def workings(workings: Workings) -> list[str]:
    tree, axes = new_figure(9.5, 2.6)
    draw_tree(axes, workings.root, workings.tree)
    return [
        heading("Who carries the vote where"),
        note("Each site's mean share of the weight, for rows grouped by their true value."),
        image(_vote_shares(workings.vote), "Each site's share of the vote"),
        heading("The tree"),
        note("Sums travel along these links. No site is a server."),
        image(tree, "The spanning tree"),
    ]


def _vote_shares(vote: VoteShares) -> Figure:
    figure, axes = new_figure(9.5, 1.6 + LINE_HEIGHT * len(vote.overall))
    cells = axes.imshow(list(vote.by_group.values()), cmap="Blues", vmin=0, aspect="auto")
    names = [f"{name[:LONGEST_NAME]} ({share:.0%})" for name, share in vote.overall.items()]
    axes.set_yticks(range(len(names)), names)

    slanted = {"rotation": 30, "ha": "right"} if max(map(len, vote.groups)) > 4 else {}
    axes.set_xticks(range(len(vote.groups)), [name[:LONGEST_NAME] for name in vote.groups], **slanted)
    figure.colorbar(cells, format=PercentFormatter(1, decimals=0))
    return figure


def _draw_gains(axes: Any, gains: Sequence[Gain | None], metric: Metric) -> None:
    for line, gain in enumerate(gains):
        if gain:
            colour = ORANGE if gain.middle < 0 else BLUE
            axes.plot([gain.low, gain.high], [line, line], color=colour, marker="|")
            axes.plot(gain.middle, line, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)

    def tick(gain: float, _: object) -> str:
        size, direction = in_words(100 * gain if metric.is_loss else gain, metric, ".3g").split()
        return f"{size}{'%' * metric.is_loss}\n{direction}" if abs(gain) > 1e-12 else "the same"

    axes.xaxis.set_major_formatter(tick)


def _name_lines(axes: Any, names: list[str], title: str) -> None:
    axes.set_yticks(range(len(names)), [name[:LONGEST_NAME] for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_title(title, loc="left")


MOST_POINTS, MOST_DOTS, MOST_SITES = 300, 1500, 20  # so that the page stays small
RELIABILITY_BINS, ROWS_IN_A_BIN = 12, 20
GUIDE: dict[str, Any] = {"color": "black", "linewidth": 0.7, "linestyle": ":"}


def class_curves(predicted: Predicted, standard: Standard, subject: str) -> list[str]:
    figure, (roc, precision_recall, reliability) = new_figure(9.5, 3.5, 1, 3)
    positive = standard.pair(predicted.fused, predicted.y).positive

    for said, style in _lines(predicted, subject):
        proba, y = said.outputs[said.answered], predicted.y[said.answered]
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

    about = "ROC, precision and recall pool all the classes; reliability is that of the likeliest one."
    if standard.positive:
        about = f"For the class {standard.positive}."
    return [
        heading("Ranking and reliability"),
        note(f"{about} Probabilities that can be taken at their word lie on the dotted line."),
        image(figure, "ROC, precision-recall and reliability"),
    ]


def number_curves(predicted: Predicted, standard: Standard, subject: str) -> list[str]:
    figure, (residuals, coverage) = new_figure(9.5, 3.5, 1, 2)
    fused, y = cast(Numbers, predicted.fused).take(predicted.fused.answered), predicted.y[predicted.fused.answered]

    shown = np.random.default_rng(0).permutation(len(y))[:MOST_DOTS]
    residuals.plot(fused.mean[shown], (y - fused.mean)[shown], ".", color=BLUE, markersize=3, alpha=0.5)
    residuals.axhline(0, **GUIDE)
    _label(residuals, "Residuals", "Prediction", "Truth − prediction")

    covered, quarters = (
        fused.with_interval(standard.coverage).clipped(standard.task.range).covers(y),
        ranges(fused.mean, 4),
    )
    bars = coverage.bar(range(len(quarters)), [covered[rows].mean() for rows in quarters.values()], color=BLUE)
    coverage.bar_label(bars, fmt="{:.0%}", label_type="center", color="white")
    coverage.set_xticks(range(len(quarters)), [name.replace(" to ", "\nto ") for name in quarters])
    coverage.axhline(standard.coverage, **GUIDE)
    coverage.set_ylim(0, 1)
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    _label(coverage, "Coverage by size", "Prediction, in quarters", f"Inside the {standard.coverage:.0%} interval")
    return [heading("Residuals and coverage"), image(figure, "Residuals, and coverage by size of the prediction")]


CURVES = {"regression": number_curves, "classification": class_curves}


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
