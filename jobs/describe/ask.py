"""`Swarm.describe`"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse.client.connection import Route
from peerfuse.client.session import Session
from peerfuse.errors import warn
from peerfuse.fusion.pooled.quantiles import LEVELS
from peerfuse.jobs.describe.job import DESCRIBE, DescribeOptions, Description, Summary
from peerfuse.jobs.describe.table import MEASURED

QUANTILES = [f"{level:.0%}" for level in LEVELS]
FIGURES = ["mean", "std", *QUANTILES]
SHOWN_LEVELS = 3  # in one line of text


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[object]]


def describe(session: Session, *, via: str | None) -> pd.DataFrame:
    description = describe_swarm(session, via)
    for name, why in description.absent.items():
        warn(f"site {name} is not in the description: {why}")
    for text in blurred_in_words(description):
        warn(text)
    return as_frame(description)


def describe_swarm(session: Session, via: str | None = None) -> Description:
    """Its `absent` includes the sites that can't be reached."""
    if session.roster.has_several_targets:
        return _with_every_target(session.for_each_target(lambda own: describe_swarm(own, via)))
    options = DescribeOptions(target=session.roster.target or "target")
    description, report = session.connection.ask(DESCRIBE, options, Route(via))
    return description.model_copy(update={"absent": {**report.missing, **description.absent}})


def _with_every_target(each: dict[str, Description]) -> Description:
    first, *others = each
    columns, oddities = list(each[first].columns), list(each[first].oddities)
    for target in others:
        columns += [summary for summary in each[target].columns if summary.name == target]
        oddities += [oddity for oddity in each[target].oddities if oddity.column == target]
    return each[first].model_copy(update={"columns": tuple(columns), "oddities": tuple(oddities)})


def as_frame(description: Description) -> pd.DataFrame:
    records = as_records(description)
    frame = pd.DataFrame(list(records.values()), index=pd.Index(list(records), name="column"))
    return frame.astype({"count": "Int64", "gaps": "Int64"})


def as_records(description: Description) -> dict[str, dict[str, Any]]:
    """The rows of the table, by column."""
    records = {summary.name: _record(summary) for summary in description.columns}
    for site, column, what in description.oddities:
        if column in records:
            reasons = records[column]["out_of_line"]
            reasons[site] = f"{reasons[site]}; {what}" if site in reasons else what
    return records


def as_tables(description: Description) -> list[Table]:
    """For reading: one of the numbers and times, and one of the words, if there are any."""
    header = ["column", "sites", "count", "gaps"]
    numbers = Table("Numbers", [*header, *FIGURES], [])
    words = Table("Categories and text", [*header, "shares"], [])
    for own in description.columns:
        counts = [own.name, own.sites, own.count, own.gaps]
        if own.kind in MEASURED:
            numbers.rows.append([*counts, *_figures(own)])
        else:
            words.rows.append([*counts, _shares_in_words(own)])
    return [table for table in (numbers, words) if table.rows]


def _figures(summary: Summary) -> list[Any]:
    """One for each of FIGURES, with NaN for those that it doesn't have."""
    if summary.mean is None or summary.std is None:
        return [math.nan] * len(FIGURES)
    figures = [summary.mean, summary.std, *summary.quantiles]
    if summary.kind == "number":
        return figures
    spans = pd.to_timedelta(np.round(figures, 6 if summary.kind == "duration" else 0), unit="s", errors="coerce")
    if summary.kind == "duration":
        return list(spans.round("us"))
    times = pd.to_datetime(np.round(figures), unit="s", errors="coerce", utc=bool(summary.zone))
    mean, _, *quantiles = times.tz_convert(summary.zone) if summary.zone else times
    return [mean, spans[1], *quantiles]


def shares_of(summary: Summary) -> dict[str, float]:
    return {word: rows / summary.among for word, rows in summary.levels}


def _shares_in_words(summary: Summary) -> str:
    shares = [f"{word} ({share:.1%})" for word, share in shares_of(summary).items()]
    more = [f"and {len(shares) - SHOWN_LEVELS} more"] if len(shares) > SHOWN_LEVELS else []
    return ", ".join([*shares[:SHOWN_LEVELS], *more])


def blurred_in_words(description: Description) -> list[str]:
    """A sentence, if any column has figures that were withheld or rounded for the sake of a few people."""
    names = ", ".join(summary.name for summary in description.columns if summary.is_blurred)
    why = f"they would show under {description.min_count} people"
    return [f"some figures of {names} are withheld or rounded, as {why}"] if names else []


def oddities_in_words(description: Description) -> list[str]:
    return [f"At site {site}, the column {column!r} {what}." for site, column, what in description.oddities]


def _record(summary: Summary) -> dict[str, Any]:
    return {
        "kind": summary.kind,
        "sites": summary.sites,
        "count": summary.count,
        "gaps": summary.gaps,
        **dict(zip(FIGURES, _figures(summary), strict=True)),
        "shares": shares_of(summary),
        "out_of_line": {},
    }
