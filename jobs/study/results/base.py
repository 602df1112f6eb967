"""What all results share."""

import math
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from peerfuse.client.display.console import printable, table_lines
from peerfuse.jobs.study.definition import Definition
from peerfuse.jobs.study.sites.sieve import Provenance
from peerfuse.jobs.study.sites.weights import PropensityModel, Weights, weights_in_short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WITHHELD = "withheld"
NAMES_SHOWN = 8


@dataclass(frozen=True)
class About:
    """What a result is of, in words."""

    title: str
    study: Definition
    provenance: Provenance
    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def header(self) -> dict[str, str]:
        provenance, sites = self.provenance, list(self.provenance.versions)
        people = f"; {provenance.people:,} people" if provenance.people != provenance.count.used else ""
        named = f": {', '.join(sites)}" if len(sites) <= NAMES_SHOWN else ""
        idle = f" ({provenance.sites_with_rows} had rows)" if provenance.sites_with_rows < len(sites) else ""
        cohort = {"cohort": "; ".join(self.study.where)} if self.study.where else {}
        return {**self.facts, **cohort, "rows": f"{provenance.count}{people}", "sites": f"{len(sites)}{named}{idle}"}

    @property
    def remarks(self) -> list[str]:
        provenance = self.provenance
        missing = [f"Site {name} is missing: {why}." for name, why in provenance.missing.items()]
        withheld = [f"Withheld: {'; '.join(provenance.withheld)}."] if provenance.withheld else []
        return [*self.notes, *missing, *withheld, *(f"At {text}." for text in provenance.remarks)]


class Described(ABC):
    """A result. It prints what it is of above its figures.

    Attributes:
        about: Its `title`, the `header` that is printed, and its `remarks`.

    Example:
        >>> result = study.describe(by="arm")
        >>> result.nobs, result.left_out, result.withheld
    """

    about: About

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """Its figures, as a plain DataFrame."""

    @property
    def statistics(self) -> dict[str, Any]:
        """The figures that are not in its table."""
        return {}

    @abstractmethod
    def for_reading(self) -> pd.DataFrame:
        """Its figures as a paper would print them.

        Returns:
            A table of text, with no index.

        Example:
            >>> fit.for_reading().to_csv("table2.csv", index=False)
        """

    @abstractmethod
    def plot(self) -> "Figure":
        """Draw it.

        Returns:
            A matplotlib Figure, to show in a notebook or to save.

        Example:
            >>> fit.plot().savefig("forest.png")
        """

    @property
    def contributors(self) -> list[str]:
        """The sites that took part."""
        return list(self.about.provenance.versions)

    @property
    def missing(self) -> dict[str, str]:
        """Why each of the others took none."""
        return dict(self.about.provenance.missing)

    @property
    def withheld(self) -> list[str]:
        """What is not shown, because it would rest on fewer people than the sites' `min_count`."""
        return list(self.about.provenance.withheld)

    @property
    def nobs(self) -> int:
        """The rows used."""
        return self.about.provenance.count.used

    @property
    def left_out(self) -> dict[str, int]:
        """The cohort's other rows, by the first reason that each met."""
        return {reason: rows for reason, rows in self.about.provenance.count.left_out.items() if rows}

    def __repr__(self) -> str:
        header, shown = self.about.header, self.for_reading()
        width = max(map(len, header))
        above = [self.about.title, *(f"  {name:<{width}}  {text}" for name, text in header.items())]
        below = [line for text in self.about.remarks for line in textwrap.wrap(text, 110, subsequent_indent="  ")]
        lines = [*above, "", *table_lines(list(shown), shown.to_numpy()), *([""] if below else []), *below]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        header = "".join(f"<br>{escape(name)}: {escape(text)}" for name, text in self.about.header.items())
        remarks = "".join(f"<p>{escape(text)}</p>" for text in self.about.remarks)
        table = self.for_reading().to_html(index=False, border=0)
        return f"<div><p><b>{escape(self.about.title)}</b>{header}</p>{table}{remarks}</div>"


class DescribedFrame(Described, pd.DataFrame):  # type: ignore[misc]
    """A result that is a DataFrame. Whatever is made from it is a plain one."""

    _metadata: ClassVar[list[str]] = ["about"]

    @classmethod
    def of(cls, table: pd.DataFrame, about: About) -> Self:
        frame = cls(table)
        frame.about = about
        return frame

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self)


def weights_in_words(weights: Weights, provenance: Provenance) -> tuple[dict[str, str], list[str]]:
    """A fact for the header, if there are weights; and a note, if they come from other sites than the result."""
    facts = {"weights": text} if (text := weights_in_short(weights)) else {}
    if not isinstance(weights, PropensityModel) or set(weights.sites) == set(provenance.versions):
        return facts, []
    return facts, [f"The propensity model was fitted at another set of sites: {', '.join(weights.sites)}."]


def figure_text(value: float, digits: int = 3) -> str:
    """To that many significant digits, and with no exponent unless it is far from 1."""
    if math.isnan(value):
        return ""
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def interval_text(value: float, lower: float, upper: float) -> str:
    """With enough digits to tell its ends apart."""
    if math.isnan(value):
        return ""
    digits = next((digits for digits in (3, 4, 5) if abs(upper - lower) > abs(value) * 10 ** (1.5 - digits)), 6)
    return f"{figure_text(value, digits)} ({figure_text(lower, digits)} to {figure_text(upper, digits)})"


def p_text(p_value: float) -> str:
    return "" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def p_sentence(p_value: float) -> str:
    return "p is undefined" if math.isnan(p_value) else "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def count_text(count: Any) -> str:
    return WITHHELD if pd.isna(count) else f"{int(count):,}"
