"""The flow of rows through a study's criteria, and Table 1."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.results.base import WITHHELD, About, DescribedFrame, count_text, figure_text
from peerfuse.jobs.study.sites.sieve import Provenance
from peerfuse.jobs.study.sites.table_one import Line, TableOne

if TYPE_CHECKING:
    from matplotlib.figure import Figure

QUARTILES = ["25%", "50%", "75%"]
NOTICEABLE = 0.1  # a standardised difference, by custom


class Flow(DescribedFrame):
    """A row for all rows, and then one for each criterion: the `rows` left, those `excluded`, and how many of those
    were `unknown` because of a gap. A criterion that removes too few people is counted with the next.

    Example:
        >>> study.flow()["excluded"]
    """

    @classmethod
    def from_outcome(cls, study: Definition, provenance: Provenance) -> "Flow":
        steps = provenance.flow
        rows = pd.Series([step.rows for step in steps], dtype="Int64")
        unknown = pd.Series([step.unknown for step in steps], dtype="Int64")
        table = pd.DataFrame({"rows": rows, "excluded": rows.ffill().shift() - rows, "unknown": unknown})
        table.index = pd.Index([step.criterion for step in steps], name="criterion")
        few = f"with which fewer than {provenance.min_count} people are removed; they are counted with the next"
        provenance = provenance.withholding(
            *(f"the rows left by {own.criterion}, {few}" for own in steps if own.rows is None)
        )
        return cls.of(table, About("The flow of rows", study, provenance))

    def for_reading(self) -> pd.DataFrame:
        shown = self.table.astype(object).map(count_text)
        shown.iloc[0, 1:] = ""
        return shown.rename(columns={"unknown": "of them for a gap"}).reset_index()

    def plot(self) -> "Figure":
        from peerfuse.jobs.study.results.figures import flow_diagram

        (_, everyone), *steps = self.table.iterrows()
        boxes, asides, pending = [f"At {len(self.contributors)} sites\n{count_text(everyone.rows)} rows"], [], []
        for criterion, step in steps:
            pending.append(criterion)
            if pd.notna(step.rows):
                gaps = f"\n{step.unknown:,} of them for a gap" if pd.notna(step.unknown) and step.unknown else ""
                boxes.append(f"{' and '.join(pending)}\n{step.rows:,} rows")
                asides.append(f"{step.excluded:,} excluded{gaps}")
                pending = []
        return flow_diagram(boxes, asides)


class Characteristics(DescribedFrame):
    """Table 1. It has a row for each `column`, `level` and `group`; a column of numbers has no level.

    `count` is of a level's rows, or of a number's values; `gaps` is of the column. A level has its `share`, and numbers
    their `mean`, `std` and quartiles. `smd` is the standardised difference from the first group. NaN is withheld.

    Example:
        >>> study.describe(by="arm").query("smd > 0.1")
    """

    @classmethod
    def from_outcome(cls, study: Definition, by: str | None, outcome: TableOne) -> "Characteristics":
        records = [record for line in outcome.lines for record in _records(line, outcome.groups)]
        names = ["column", "level", "group", "rows", "count", "gaps", "share", "mean", "std", *QUARTILES, "smd"]
        table = pd.DataFrame(records, columns=names).astype({"count": "Int64", "gaps": "Int64"})
        notes = ["Shares are of the rows that have a value; or of all rows, where the count of gaps is withheld."]
        about = About(f"Table 1, by {by}" if by else "Table 1", study, outcome.provenance, notes=tuple(notes))
        return cls.of(table, about)

    def for_reading(self) -> pd.DataFrame:
        table = self.table
        sizes = table.drop_duplicates("group")
        lines = [["rows", "", *map(count_text, sizes["rows"]), ""]]
        for column, own in table.groupby("column", sort=False):
            block = [line for _, groups in own.groupby("level", sort=False, dropna=False) for line in _texts(groups)]
            if (gaps := own.drop_duplicates("group")["gaps"]).ne(0).fillna(True).any():
                block.append(["gaps", *map(count_text, gaps), ""])
            lines += [["" if place else column, *line] for place, line in enumerate(block)]
        shown = pd.DataFrame(lines, columns=["column", "", *sizes["group"], "SMD" if len(sizes) < 3 else "largest SMD"])
        return shown if len(sizes) > 1 else shown.iloc[:, :-1]

    def plot(self) -> "Figure":
        """The standardised differences between the groups; or with one group, each column's share of gaps."""
        from peerfuse.jobs.study.results.figures import dots

        (first, lines), *others = self.table.groupby("group", sort=False)
        if not others:
            lines = lines.drop_duplicates("column")
            gaps = (lines["gaps"] / lines["rows"]).to_numpy(float, na_value=np.nan)
            return dots(list(lines["column"]), {first: gaps}, "share of gaps", [0])
        names = [f"{line.column}: {line.level}" if pd.notna(line.level) else line.column for line in lines.itertuples()]
        series = {f"{group} against {first}": own["smd"].to_numpy() for group, own in others}
        return dots(names, series, "standardised difference", [-NOTICEABLE, 0, NOTICEABLE])


def standardised_difference(difference: Array, first_variance: Array, other_variance: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(difference == 0, 0, difference / np.sqrt((first_variance + other_variance) / 2))


def _records(line: Line, groups: dict[str, int]) -> Iterator[dict[str, Any]]:
    rows = np.array(list(groups.values()))
    figures = {"rows": rows, "count": line.count, "gaps": line.gaps}
    if line.mean is None or line.std is None or line.quartiles is None:
        with np.errstate(invalid="ignore"):
            means = figures["share"] = line.count / (rows - np.nan_to_num(line.gaps))
        variances = means * (1 - means)
    else:
        means, variances = line.mean, line.std**2
        figures |= {"mean": means, "std": line.std, **dict(zip(QUARTILES, line.quartiles.T, strict=True))}
    figures["smd"] = np.append(np.nan, standardised_difference(means[1:] - means[0], variances[0], variances[1:]))

    column = f"{line.column} ({line.unit})" if line.unit else line.column
    for place, group in enumerate(groups):
        yield {"column": column, "level": line.level, "group": group} | {
            name: own[place] for name, own in figures.items()
        }


def _texts(groups: pd.DataFrame) -> list[list[str]]:
    """One line for a level, and two for numbers."""
    differences = groups["smd"].dropna()
    smd = f"{max(differences, key=abs):z.3f}" if len(differences) else ""
    records = groups.to_dict("records")

    def or_withheld(form: str, *figures: float) -> str:
        return WITHHELD if np.isnan(figures).any() else form.format(*(figure_text(each, 4) for each in figures))

    if pd.notna(level := records[0]["level"]):
        shares = [
            count_text(own["count"]) + ("" if np.isnan(own["share"]) else f" ({own['share']:.1%})") for own in records
        ]
        return [[level, *shares, smd]]
    means = [or_withheld("{} ({})", own["mean"], own["std"]) for own in records]
    medians = [or_withheld("{1} ({0} to {2})", *(own[name] for name in QUARTILES)) for own in records]
    return [["mean (SD)", *means, smd], ["median (IQR)", *medians, ""]]
