"""The parts of an HTML file that loads nothing and runs nothing. Each takes plain text, and escapes it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape

import pandas as pd

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2329; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .4rem }
p { overflow-wrap: anywhere }
.verdict { background: #eaf3fb; border-left: 4px solid #1f6fb2; padding: .8rem 1rem; font-size: 1.1rem }
.note { color: #5b656e; font-size: .9rem }
.wide { overflow-x: auto; margin-bottom: 1rem }
table { border-collapse: collapse; min-width: 50%; font-size: .85rem; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .25rem .45rem; border-bottom: 1px solid #dde2e6 }
th { vertical-align: bottom }
td:not(:last-child) { white-space: nowrap }
th:first-child, td:first-child { text-align: left }
.strong { font-weight: 600 }
dl { display: grid; grid-template-columns: max-content auto; gap: .1rem 1rem; font-size: .9rem }
dt { color: #5b656e }
dd { margin: 0; overflow-wrap: anywhere }
img { width: 100% }
"""


def page(title: str, parts: Iterable[str]) -> str:
    head = [
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>",
        f'<meta http-equiv=Content-Security-Policy content="{POLICY}">',
        f"<title>{escape(title)}</title><style>{STYLE}</style>",
        f"<h1>{escape(title)}</h1>",
    ]
    return "\n".join([*head, *parts])


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def verdict(text: str) -> str:
    return f"<p class=verdict>{escape(text)}</p>"


def note(text: str) -> str:
    return f"<p class=note>{escape(text)}</p>"


def facts(by_name: Mapping[str, str]) -> str:
    return "<dl>" + "".join(f"<dt>{escape(name)}<dd>{escape(text)}" for name, text in by_name.items()) + "</dl>"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], strong: Collection[int] = ()) -> str:
    """`strong` holds the places of the rows to stress."""
    lines = ["<tr>" + "".join(f"<th>{escape(name)}</th>" for name in header) + "</tr>"]
    for place, row in enumerate(rows):
        cells = "".join(f"<td>{escape(_cell(value))}</td>" for value in row)
        lines.append(f"<tr class=strong>{cells}</tr>" if place in strong else f"<tr>{cells}</tr>")
    return "<div class=wide><table>" + "\n".join(lines) + "</table></div>"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return "" if value is None else str(value)


SHOWN_ROWS, SHOWN_COLUMNS = 20, 30


def notebook_table(frame: pd.DataFrame, *notes: str, most_rows: int | None = SHOWN_ROWS) -> str:
    """The table, and then a paragraph for each note."""
    table = frame.to_html(max_rows=most_rows, max_cols=SHOWN_COLUMNS, float_format="{:.4g}".format, na_rep="", border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div>{table}{paragraphs}</div>"


def missing_notes(missing: dict[str, str]) -> list[str]:
    return [f"Site {name} is missing: {why}" for name, why in missing.items()]
