"""What every kind of evaluation can do: be a table, a summary, a file or a page."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from peerfuse._files import write_whole
from peerfuse.client.notebook import missing_notes, notebook_table
from peerfuse.errors import InputError
from peerfuse.fusion.evaluate.losses import Gain
from peerfuse.fusion.evaluate.metrics import AT_A_THRESHOLD, Metric
from peerfuse.fusion.evaluate.scoring import Rival, Scores, Standard
from peerfuse.tables.writing import write_table

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


class TextTable(NamedTuple):
    """For the terminal and the report alike."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    strong: Collection[int] = ()  # the places of the rows to stress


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
        """The scores. `gain`, `gain_low` and `gain_high` are the fusion's, in `metric`."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `peerfuse evaluate --json` prints."""

    @abstractmethod
    def to_html(self) -> str:
        """The report: a page that loads nothing and runs nothing."""

    def save(self, path: str | Path) -> None:
        """Write it to a file.

        Args:
            path: An .html file gets the report, and a .json file `to_dict()`. A .csv, .tsv, .parquet or .xlsx file
                gets `to_frame()`.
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
            about = standard.metric.title if standard.metric in AT_A_THRESHOLD else "average precision"
            return [f"The {about} is that of the class {standard.positive}."]
        return []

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


def scores_dict(scores: Scores) -> dict[str, Any]:
    """JSON has no NaN."""
    finite = {
        name: value if value is not None and math.isfinite(value) else None for name, value in scores.values.items()
    }
    return {"rows": scores.rows, **finite}


def rival_dict(rival: Rival) -> dict[str, Any]:
    return scores_dict(rival.scores) | {"gain": gain_list(rival.gain), "metric_gain": gain_list(rival.metric_gain)}


def gain_list(gain: Gain | None) -> list[float] | None:
    return list(gain) if gain else None


def gain_columns(gain: Gain | None) -> dict[str, float]:
    return dict(zip(("gain", "gain_low", "gain_high"), gain or (math.nan,) * 3, strict=True))
