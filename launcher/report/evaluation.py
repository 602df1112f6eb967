"""An evaluation as one HTML file that loads nothing and runs nothing."""

import base64
from html import escape
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from peerfuse.client.evaluation import AVERAGE, contenders, score_table
from peerfuse.launcher.console import cell
from peerfuse.launcher.report.figures import BLUE, GREY, ORANGE, draw_tree, figure_bytes, new_figure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2329; max-width: 58rem; margin: 2rem auto; padding: 0 1rem }
.verdict { background: #eaf3fb; border-left: 4px solid #1f6fb2; padding: .8rem 1rem; font-size: 1.1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .25rem .6rem; border-bottom: 1px solid #dde2e6 }
th:first-child, td:first-child { text-align: left }
tr:last-child td { font-weight: 600 }
img { max-width: 100% }
.note { color: #5b656e; font-size: .9rem }
"""


def render(summary: dict[str, Any]) -> str:
    header, rows = score_table(summary)
    parts = [
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>",
        (
            "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; "
            "style-src 'unsafe-inline'\">"
        ),
        f"<title>peerfuse evaluation</title><style>{STYLE}</style>",
        f"<h1>{'Is this swarm worth joining?' if summary['sites'] else 'How good is this model?'}</h1>",
        f"<p class=verdict>{escape(summary['verdict'])}</p>",
        *(f"<p>Site {escape(name)} is missing: {escape(why)}</p>" for name, why in summary["missing"].items()),
        *(f"<p>The robust rule overruled {escape(name)} on most rows.</p>" for name in summary.get("outliers", ())),
        f"<h2>Scores on {summary['rows']:,} labelled rows</h2><table>",
        "<tr>" + "".join(f"<th>{escape(name)}</th>" for name in header) + "</tr>",
        *("<tr>" + "".join(f"<td>{escape(cell(value))}</td>" for value in row) + "</tr>" for row in rows),
        (
            "</table><p class=note>They hold for rows like these. "
            "A site whose own cases differ should evaluate on its own.</p>"
        ),
    ]
    if summary["sites"]:
        parts += [
            _image(_errors(summary), "The error of each site, and what the fusion gains on it"),
            "<h2>Who carries the vote where</h2>",
            "<p class=note>Each site's mean share of the weight, for rows grouped by their true value.</p>",
            _image(_vote(summary), "Each site's share of the vote"),
            "<h2>The tree</h2><p class=note>Sums travel along these links. No site is a server.</p>",
            _image(_tree(summary), "The spanning tree"),
        ]
    return "\n".join(parts)


def _image(figure: Figure, description: str) -> str:
    return (
        f'<img alt="{description}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(figure_bytes(figure, "svg")).decode()}">'
    )


def _errors(summary: dict[str, Any]) -> Figure:
    entries = contenders(summary)
    figure, (left, right) = new_figure(9.5, 1 + 0.28 * len(entries), 1, 2)
    colours = [GREY if name != AVERAGE else ORANGE for name, _ in entries[:-1]] + [BLUE]
    left.barh(range(len(entries)), [scores["error"] for _, scores in entries], color=colours)
    left.set_yticks(range(len(entries)), [name for name, _ in entries])
    left.set_title("RMSE" if summary["task"] == "regression" else "Error rate", loc="left")
    for line, (_, scores) in enumerate(entries):
        if scores.get("gain"):
            middle, low, high = scores["gain"]
            right.errorbar(middle, line, xerr=[[middle - low], [high - middle]], fmt="o", color=BLUE, capsize=3)
    right.axvline(0, color="black", linewidth=0.8)
    right.xaxis.set_major_formatter(PercentFormatter(1))
    right.set_yticks([])
    right.set_title("The fusion's gain, with 95% intervals", loc="left")
    for axes in (left, right):
        axes.set_ylim(len(entries) - 0.4, -0.6)
    return figure


def _vote(summary: dict[str, Any]) -> Figure:
    vote = summary["vote"]
    figure, axes = new_figure(9.5, 1.6 + 0.28 * len(vote["overall"]))
    image = axes.imshow(list(vote["by_group"].values()), cmap="Blues", vmin=0, aspect="auto")
    axes.set_yticks(range(len(vote["overall"])), [f"{name} ({share:.0%})" for name, share in vote["overall"].items()])
    slanted = {"rotation": 30, "ha": "right"} if max(map(len, vote["groups"])) > 4 else {}
    axes.set_xticks(range(len(vote["groups"])), vote["groups"], **slanted)
    figure.colorbar(image, format=PercentFormatter(1, decimals=0))
    return figure


def _tree(summary: dict[str, Any]) -> Figure:
    figure, axes = new_figure(9.5, 2.6)
    draw_tree(axes, summary["root"], summary["tree"])
    return figure
