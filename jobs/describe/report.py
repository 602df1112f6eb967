"""The report of `describe`."""

import math
from datetime import date
from typing import Any

from matplotlib.figure import Figure

from peerfuse.client.display.figures import BLUE, image, new_figure
from peerfuse.client.display.html import heading, note, page, paragraph, table, verdict
from peerfuse.jobs.describe.ask import as_tables, oddities_in_words, shares_of
from peerfuse.jobs.describe.job import Description, Summary

MOST_DRAWN, ACROSS = 24, 3  # columns
DRAWN_LEVELS, LONGEST_LABEL = 6, 22
WITHHELD = (
    "Whatever rests on fewer than {} people is withheld: a rare value, a quantile with so few beyond it, a count of "
    "so few gaps, or the mean of a column in which only they differ. Shares that would show them are rounded. "
    "Under masks, so is a column that fewer than 3 sites have."
)


def description_page(description: Description, swarm: str) -> str:
    odd_sites = sorted({oddity.site for oddity in description.oddities})
    parts = [
        note(f"The rows of {', '.join(description.sites)} together, on {date.today()}."),
        verdict(f"Out of line: {', '.join(odd_sites)}." if odd_sites else "No site looks out of line."),
        *map(paragraph, oddities_in_words(description)),
        *(note(f"Site {name} is missing: {why}") for name, why in description.absent.items()),
    ]

    for each in as_tables(description):
        parts += [heading(each.title), table(each.header, each.rows)]

    if drawn := [own for own in description.columns if own.levels or (own.kind == "number" and own.quantiles)]:
        key = "A box spans the quartiles, and its line the quantiles from 5% to 95%. The dot is the mean."
        parts += [heading("At a glance"), note(key), image(_glance(drawn[:MOST_DRAWN]), "A chart of each column")]
    return page(f"The data of {swarm}", [*parts, note(WITHHELD.format(description.min_count))])


def _glance(summaries: list[Summary]) -> Figure:
    lines = math.ceil(len(summaries) / ACROSS)
    figure, grid = new_figure(10, 1.5 * lines, lines, ACROSS)
    for axes, summary in zip(grid.flat, summaries, strict=False):
        axes.set_title(summary.name[: 2 * LONGEST_LABEL], loc="left")
        if summary.levels:
            _draw_shares(axes, summary)
        else:
            _draw_quantiles(axes, summary)
    for axes in grid.flat[len(summaries) :]:
        axes.axis("off")
    return figure


def _draw_shares(axes: Any, summary: Summary) -> None:
    words, shares = zip(*list(shares_of(summary).items())[:DRAWN_LEVELS], strict=True)
    axes.barh(range(len(words)), shares, color=BLUE, tick_label=[word[:LONGEST_LABEL] for word in words])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter("{x:.0%}")


def _draw_quantiles(axes: Any, summary: Summary) -> None:
    low, first, median, third, high = summary.quantiles
    axes.plot([low, high], [0, 0], color=BLUE, zorder=1)
    axes.barh(0, third - first, left=first, height=0.8, color="#cfe2f3", edgecolor=BLUE)
    axes.plot([median, median], [-0.4, 0.4], color=BLUE, linewidth=2)
    axes.plot(summary.mean, 0, "o", color="black", markersize=4)
    axes.set(ylim=(-1, 1), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.use_sticky_edges = False
