"""A study's figures. matplotlib is slow to import, so results import this when they are first drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from peerfuse._types import Array
from peerfuse.client.display.console import printable
from peerfuse.client.display.figures import BLUE, GREY, ORANGE, figure_bytes

WIDTH, LINE = 9.0, 0.26  # inches: of a figure, and of a line of a forest plot
MOST_LINES = 150
COLOURS = (BLUE, ORANGE, "#2e8b57", "#b0306a", "#6a51a3", "#8c6d31", "#17a2b8", "#555555")
DASHES = ("-", "--", ":", "-.")


class ShownFigure(Figure):
    """A notebook shows it even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, "png")


def _new(height: float, columns: int = 1) -> tuple[Figure, Any]:
    figure = ShownFigure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(1, columns, sharey=True)


def _short(text: str, longest: int = 44) -> str:
    return printable(text if len(text) <= longest else text[: longest - 1] + "…")


def _name_lines(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_short(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def forest(
    names: Sequence[str], intervals: Array, texts: Sequence[str], measure: str, is_ratio: bool, pooled: bool = False
) -> Figure:
    """`intervals` has each line's estimate and its ends, or NaN. If `pooled`, the last line is that of all sites."""
    names, intervals, texts = names[-MOST_LINES:], intervals[-MOST_LINES:], texts[-MOST_LINES:]
    figure, axes = _new(0.9 + LINE * len(names))
    if is_ratio:
        intervals = np.clip(intervals, 1e-4, 1e4)
        axes.set_xscale("log")
        spread = np.nanmax(intervals, initial=1) / np.nanmin(intervals, initial=1)
        ticks = (1.0,) if spread > 300 else (1.0, 2.0, 5.0) if spread > 4 else (1.0, 1.25, 1.5, 2, 3, 4, 5, 6, 7, 8, 9)
        axes.xaxis.set(major_locator=LogLocator(subs=ticks), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.axvline(float(is_ratio), color=GREY, linewidth=1)

    for line, (estimate, lower, upper) in enumerate(intervals):
        colour, marker = (ORANGE, "D") if pooled and line == len(names) - 1 else (BLUE, "s")
        axes.plot([lower, upper], [line, line], color=colour, linewidth=1.4)
        axes.plot(estimate, line, marker, color=colour, markersize=5)
    _name_lines(axes, names)
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(range(len(texts)), list(texts))
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    axes.set_xlabel(measure)
    return figure


def dots(names: Sequence[str], series: Mapping[str, Array], measure: str, marks: Sequence[float]) -> Figure:
    """A line for each name, a colour for each of the `series`, and a rule at each of the `marks`."""
    names = names[:MOST_LINES]
    figure, axes = _new(1.2 + 0.8 * LINE * len(names))
    for mark in marks:
        axes.axvline(mark, color=GREY, linewidth=1, linestyle="-" if mark == 0 else ":")
    handles = [
        axes.plot(values[:MOST_LINES], range(len(names)), "o", color=COLOURS[place % len(COLOURS)], markersize=5)[0]
        for place, values in enumerate(series.values())
    ]
    _name_lines(axes, names)
    axes.grid(axis="y", color="#eef1f3")
    axes.set_xlabel(measure)
    figure.legend(handles, [_short(name) for name in series], loc="outside upper right", ncols=4, frameon=False)
    return figure


def panels(table: pd.DataFrame, ideals: Mapping[str, float | None]) -> Figure:
    """A panel for each column of `ideals`, with a line for each row of the table."""
    table = table.head(MOST_LINES)
    figure, all_axes = _new(0.9 + LINE * len(table), len(ideals))
    for axes, (column, ideal) in zip(all_axes, ideals.items(), strict=True):
        if ideal is not None:
            axes.axvline(ideal, color=GREY, linewidth=1)
        axes.plot(table[column], range(len(table)), "o", color=BLUE, markersize=5)
        axes.grid(axis="y", color="#eef1f3")
        axes.set_xlabel(column.replace("_", " "))
        _name_lines(axes, list(table.index))
    return figure


def steps(curves: Mapping[str, pd.DataFrame], column: str, start: float, time: str, caption: str) -> Figure:
    """Each curve has `time`, the `column`, `lower` and `upper`, and begins at the height `start`."""
    figure, axes = _new(4.4)
    handles = []
    for place, curve in enumerate(curves.values()):
        colour, dash = COLOURS[place % len(COLOURS)], DASHES[place // len(COLOURS) % len(DASHES)]
        times = np.append(0, curve["time"])
        heights, lower, upper = (np.append(start, curve[name]) for name in (column, "lower", "upper"))
        handles += axes.step(times, heights, dash, where="post", color=colour, linewidth=1.4)
        # Between two steps the curve could be anywhere from the one to the other.
        lower[:-1], upper[:-1] = np.minimum(lower[:-1], lower[1:]), np.maximum(upper[:-1], upper[1:])
        axes.fill_between(times, lower, upper, step="post", color=colour, alpha=0.13, linewidth=0)
    axes.set(xlabel=_short(time), ylabel=column, xlim=(0, None))
    axes.set_ylim(*((None, 1.005) if start else (0, None)))
    axes.legend(handles, [_short(name) for name in curves], title=caption or None, frameon=False)
    return figure


def flow_diagram(boxes: Sequence[str], asides: Sequence[str]) -> Figure:
    """The boxes run down the left. What leaves between two of them stands to the right."""
    figure, axes = _new(0.55 + 1.05 * len(asides))
    for line, text in enumerate(boxes):
        box = {"boxstyle": "round,pad=0.5", "facecolor": "#eaf3fb", "edgecolor": BLUE}
        axes.text(0.27, line, _two_lines(text), ha="center", va="center", bbox=box)
    for line, text in enumerate(asides):
        arrow = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (0.27, line + 0.7), (0.27, line), arrowprops=arrow, zorder=1)
        axes.annotate("", (0.565, line + 0.48), (0.27, line + 0.48), arrowprops=arrow, zorder=1)
        box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": GREY}
        axes.text(0.575, line + 0.48, _two_lines(text), va="center", bbox=box)
    axes.set(xlim=(0, 1), ylim=(len(boxes) - 0.65, -0.35))
    axes.axis("off")
    return figure


def _two_lines(text: str) -> str:
    return "\n".join(_short(line, 60) for line in text.split("\n", 1))
