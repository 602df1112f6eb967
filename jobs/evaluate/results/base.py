"""What every kind of evaluation can do: be a table, a summary, a file or a page."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pandas as pd

from peerfuse._files import write_whole
from peerfuse.client.display.html import heading, missing_notes, note, notebook_table, page, paragraph, table, verdict
from peerfuse.errors import InputError
from peerfuse.fusion.tasks.metrics import Metric
from peerfuse.jobs.evaluate.scores import Gain, Standard
from peerfuse.tables.files.write import write_table

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
CONTRIBUTION_NOTE = "The other sites' votes are fused again without it. A site that adds nothing here may still gain."


class TextTable(NamedTuple):
    """For the terminal and the report alike."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    strong: Collection[int] = ()  # the places of the rows to stress


def section(shown: TextTable) -> list[str]:
    return [heading(shown.title), table(shown.header, shown.rows, shown.strong)]


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(ABC):
    """What `evaluate` gives.

    Attributes:
        verdict: The finding, in words.
        metric: The name of the metric that the verdict goes by.
        rule: The rule that was used, or the kind of a stored model.
        missing: The sites that had no part in it, and why.
        fingerprints: Of the sites' models.
        date: When it was made, in UTC.

    Example:
        >>> evaluation = swarm.evaluate(labelled)
        >>> print(evaluation.verdict)
    """

    standard: Standard
    rule: str
    of_model: bool = False  # a stored model stands in the place of the fusion
    calibrated: bool = False
    missing: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    date: str = field(default_factory=_now)

    def __repr__(self) -> str:
        return f"<Evaluation: {self.verdict}>"

    def _repr_html_(self) -> str:
        return notebook_table(self.to_frame(), self.verdict, *self.notes, *missing_notes(self.missing), most_rows=None)

    @property
    def metric(self) -> str:
        return self.standard.metric.name

    @property
    @abstractmethod
    def verdict(self) -> str: ...

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What a reader must know to weigh the verdict."""

    @abstractmethod
    def tables(self) -> list[TextTable]:
        """Those that the command prints."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The scores, as a table.

        Returns:
            A column for each metric. `gain`, `gain_low` and `gain_high` are the fusion's gain on that row, in `metric`.

        Example:
            >>> evaluation.to_frame()[["gain", "gain_low", "gain_high"]]
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """All that was measured.

        Returns:
            What `peerfuse evaluate --json` prints.

        Example:
            >>> evaluation.to_dict()["verdict"]
        """

    @property
    @abstractmethod
    def contributions(self) -> dict[str, Gain | None]:
        """For each site, the gain of the fusion with it on the fusion without."""

    @abstractmethod
    def contribution_table(self) -> TextTable: ...

    @abstractmethod
    def _sections(self, figures: ModuleType) -> list[str]:
        """The report's own part."""

    def _findings(self, figures: ModuleType) -> list[str]:
        if not self.contributions:
            return self._sections(figures)
        figure = figures.contributions(self.contributions, self.standard.metric)
        return [*self._sections(figures), *section(self.contribution_table()), note(CONTRIBUTION_NOTE), figure]

    def to_html(self) -> str:
        """The report.

        Returns:
            A page that loads nothing and runs nothing.

        Example:
            >>> page = evaluation.to_html()
        """
        from peerfuse.jobs.evaluate.results import figures  # matplotlib is slow to import

        what = f"The {self.rule} model" if self.of_model else f"The rule {self.rule}"
        when = self.date[:16].replace("T", " at ")
        parts = [note(f"{what}{', calibrated' if self.calibrated else ''}. Made on {when} UTC."), verdict(self.verdict)]
        parts += [*map(paragraph, missing_notes(self.missing)), *map(note, self.notes), *self._findings(figures)]
        parts += section(TextTable("What was scored", ["model", "fingerprint"], list(self.fingerprints.items())))
        return page("How good is this model?" if self.of_model else "Is this swarm worth joining?", parts)

    def save(self, path: str | Path) -> None:
        """Write it to a file.

        Args:
            path: An .html file gets the report, and a .json file `to_dict()`. A .csv, .tsv, .parquet or .xlsx file
                gets `to_frame()`.

        Example:
            >>> evaluation.save("report.html")
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix in (".html", ".htm"):
            write_whole(path, self.to_html().encode())
        elif suffix == ".json":
            write_whole(path, json.dumps(self.to_dict(), indent=1).encode() + b"\n")
        elif suffix in TABLE_SUFFIXES:
            write_table(self.to_frame().reset_index(), path)
        else:
            raise InputError(f"can't write {path}: the formats are .html, .json, {', '.join(TABLE_SUFFIXES)}")

    @property
    def subject(self) -> str:
        return "model" if self.of_model else "fusion"

    @property
    def shown_metrics(self) -> list[Metric]:
        """The one that decides comes first."""
        chosen = self.standard.metric
        others = [metric for metric in self.standard.metrics if metric is not chosen and metric.name != "accuracy"]
        return [chosen, *others]

    def _standard_notes(self) -> list[str]:
        standard = self.standard
        if standard.cutoff:
            return [f"{standard.cutoff.positive} is predicted from a probability of {standard.cutoff.threshold:g} up."]
        if standard.positive:
            about = standard.metric.title if standard.metric.needs_positive else "average precision"
            return [f"The {about} is that of the class {standard.positive}."]
        return []

    def _undefined_for(self, sites: Sequence[str]) -> list[str]:
        title = self.standard.metric.title
        return [f"The verdict leaves out {', '.join(sites)}, where the {title} is not defined."] if sites else []

    def _common_keys(self) -> dict[str, Any]:
        standard = self.standard
        return {
            "task": standard.task.name,
            "rule": self.rule,
            "nominal_coverage": standard.coverage,
            "metric": self.metric,
            "positive": standard.positive,
            "threshold": standard.cutoff.threshold if standard.cutoff else None,
            "calibrated": self.calibrated,
            "date": self.date,
            "fingerprints": self.fingerprints,
            "missing": self.missing,
            "verdict": self.verdict,
        }


def gain_columns(gain: Gain | None) -> dict[str, float]:
    return dict(zip(("gain", "gain_low", "gain_high"), gain or (math.nan,) * 3, strict=True))


class Matches(NamedTuple):
    """Names, by what the 95% interval of the gain on them shows."""

    beaten: list[str]
    ahead: list[str]
    undecided: list[str]

    @classmethod
    def of(cls, gains: Mapping[str, Gain | None]) -> "Matches":
        beaten = [name for name, gain in gains.items() if gain and gain.low > 0]
        ahead = [name for name, gain in gains.items() if gain and gain.high < 0]
        return cls(beaten, ahead, [name for name in gains if name not in {*beaten, *ahead}])
