"""Figures with a line for each site: scores, gains, and shares of the vote."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from peerfuse.client.evaluation.at_sites import EvaluationAtSites
from peerfuse.client.evaluation.on_rows import EvaluationOnRows, Vote
from peerfuse.client.report.figures import BLUE, GREY, ORANGE, new_figure
from peerfuse.fusion.evaluate.losses import Gain
from peerfuse.fusion.evaluate.metrics import Metric
from peerfuse.fusion.evaluate.scoring import Rival, Scores

LINE_HEIGHT = 0.28
LONGEST_NAME = 30
LIGHT_GREY = "#d3d8dc"


def scores_and_gains(evaluation: EvaluationOnRows) -> Figure:
    metric, lines = evaluation.standard.metric, evaluation.contenders(evaluation.overall)
    figure, (scores, gains) = new_figure(9.5, 1 + LINE_HEIGHT * len(lines), 1, 2)

    colours = [GREY] * len(evaluation.overall.sites) + [LIGHT_GREY, ORANGE, BLUE]
    scores.barh(range(len(lines)), [_value(rival.scores, metric) for _, rival in lines], color=colours)
    _name_lines(scores, [name for name, _ in lines], _score_title(metric))

    _draw_gains(gains, [rival.metric_gain for _, rival in lines], metric)
    _name_lines(gains, [""] * len(lines), "The fusion's gain, with 95% intervals")
    return figure


def gains_at_sites(evaluation: EvaluationAtSites) -> Figure:
    metric, sites = evaluation.standard.metric, evaluation.sites
    figure, (scores, gains) = new_figure(9.5, 1.4 + 1.5 * LINE_HEIGHT * len(sites), 1, 2)
    own: list[Rival | None] = [each.own for each in sites.values()]

    places = np.arange(len(sites))
    alone = [_value(rival.scores, metric) if rival else np.nan for rival in own]
    fused = [_value(each.fusion, metric) for each in sites.values()]
    scores.barh(places - 0.18, alone, 0.36, color=GREY, label="its own model")
    scores.barh(places + 0.18, fused, 0.36, color=BLUE, label=f"the {evaluation.subject}")
    _name_lines(scores, list(sites), _score_title(metric))
    figure.legend(frameon=False, loc="outside lower left", ncols=2)

    _draw_gains(gains, [rival.metric_gain if rival else None for rival in own], metric)
    _name_lines(gains, [""] * len(sites), "Its gain, with 95% intervals")
    return figure


def contributions(gains: dict[str, Gain | None], metric: Metric) -> Figure:
    figure, axes = new_figure(9.5, 0.9 + LINE_HEIGHT * len(gains))
    _draw_gains(axes, list(gains.values()), metric)
    _name_lines(axes, list(gains), f"The gain in {metric.title} from having the site, with 95% intervals")
    return figure


def vote_shares(vote: Vote) -> Figure:
    figure, axes = new_figure(9.5, 1.6 + LINE_HEIGHT * len(vote.overall))
    image = axes.imshow(list(vote.by_group.values()), cmap="Blues", vmin=0, aspect="auto")
    names = [f"{name[:LONGEST_NAME]} ({share:.0%})" for name, share in vote.overall.items()]
    axes.set_yticks(range(len(names)), names)

    slanted = {"rotation": 30, "ha": "right"} if max(map(len, vote.groups)) > 4 else {}
    axes.set_xticks(range(len(vote.groups)), [name[:LONGEST_NAME] for name in vote.groups], **slanted)
    figure.colorbar(image, format=PercentFormatter(1, decimals=0))
    return figure


def _draw_gains(axes: Any, gains: Sequence[Gain | None], metric: Metric) -> None:
    for line, gain in enumerate(gains):
        if gain:
            colour = ORANGE if gain.middle < 0 else BLUE
            axes.plot([gain.low, gain.high], [line, line], color=colour, marker="|")
            axes.plot(gain.middle, line, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    if metric.is_loss:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _name_lines(axes: Any, names: list[str], title: str) -> None:
    axes.set_yticks(range(len(names)), [name[:LONGEST_NAME] for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_title(title, loc="left")


def _score_title(metric: Metric) -> str:
    return f"The {metric.title}: {'lower' if metric.is_loss else 'higher'} is better"


def _value(scores: Scores, metric: Metric) -> float:
    value = scores.values.get(metric.name)
    return np.nan if value is None else value
