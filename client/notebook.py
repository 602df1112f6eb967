"""Tables for a notebook. Names and reasons come from other sites, so all text is escaped."""

from html import escape

import pandas as pd

SHOWN_ROWS, SHOWN_COLUMNS = 20, 30


def notebook_table(frame: pd.DataFrame, *notes: str, most_rows: int | None = SHOWN_ROWS) -> str:
    """The table, and then a paragraph for each note."""
    table = frame.to_html(max_rows=most_rows, max_cols=SHOWN_COLUMNS, float_format="{:.4g}".format, na_rep="", border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div>{table}{paragraphs}</div>"


def missing_notes(missing: dict[str, str]) -> list[str]:
    return [f"Site {name} is missing: {why}" for name, why in missing.items()]
