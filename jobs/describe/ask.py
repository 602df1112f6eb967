"""`Swarm.describe`"""

import math
from typing import Any, NamedTuple

import pandas as pd

from peerfuse.client.connection import Route
from peerfuse.client.session import HasSession, Session
from peerfuse.errors import warn
from peerfuse.fusion.describe.describe import DESCRIBE, DescribeOptions, Description, Summary
from peerfuse.fusion.describe.quantiles import LEVELS

QUANTILES = [f"{level:.0%}" for level in LEVELS]
FIGURES = ["mean", "std", *QUANTILES]
SHOWN_LEVELS = 3  # in one line of text


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[object]]


class Describing(HasSession):
    def describe(self, *, via: str | None = None) -> pd.DataFrame:
        """Pooled statistics of the training rows of the sites that allow `describe`. It works under masks.

        Args:
            via: The agent to ask first.

        Returns:
            A row for each column, and last the target. It has the column's `kind`; how many `sites` have it; its
            `count` of values and of `gaps`; for numbers and times, the `mean`, `std` and quantiles from `5%` to
            `95%`; for categories, a dict of `shares`; and in `out_of_line`, a dict from each site that looks unlike
            the others to the reason. Whatever rests on fewer than 5 rows is withheld.

        Raises:
            NoQuorum: Too few sites have data and allow it.
        """
        description = describe_swarm(self.session, via)
        for name, why in description.absent.items():
            warn(f"site {name} is not in the description: {why}")
        return as_frame(description)


def describe_swarm(session: Session, via: str | None = None) -> Description:
    """Its `absent` includes the sites that can't be reached."""
    options = DescribeOptions(target=session.roster.target or "target")
    description, report = session.connection.ask(DESCRIBE, options, Route(via))
    return description.model_copy(update={"absent": {**report.missing, **description.absent}})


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
        if own.kind in ("number", "time"):
            numbers.rows.append([*counts, *_figures(own)])
        else:
            words.rows.append([*counts, _shares_in_words(own)])
    return [table for table in (numbers, words) if table.rows]


def _figures(summary: Summary) -> list[Any]:
    """One for each of FIGURES, with NaN for those that it doesn't have."""
    if summary.mean is None or summary.std is None:
        return [math.nan] * len(FIGURES)
    if summary.kind != "time":
        return [summary.mean, summary.std, *summary.quantiles]
    mean, *quantiles = pd.to_datetime([summary.mean, *summary.quantiles], unit="s", errors="coerce").round("s")
    return [mean, pd.Timedelta(round(summary.std), "s"), *quantiles]


def shares_of(summary: Summary) -> dict[str, float]:
    return {word: rows / summary.count for word, rows in summary.levels} if summary.count else {}


def _shares_in_words(summary: Summary) -> str:
    shares = [f"{word} ({share:.1%})" for word, share in shares_of(summary).items()]
    more = [f"and {len(shares) - SHOWN_LEVELS} more"] if len(shares) > SHOWN_LEVELS else []
    return ", ".join([*shares[:SHOWN_LEVELS], *more])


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
