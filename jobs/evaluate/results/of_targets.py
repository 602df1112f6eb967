"""An evaluation of each of several targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import pandas as pd

from peerfuse.client.display.html import heading, verdict
from peerfuse.client.session import Session
from peerfuse.fusion.tasks.several import by_target
from peerfuse.jobs.evaluate.request import Request
from peerfuse.jobs.evaluate.results.base import Evaluation, TextTable
from peerfuse.jobs.evaluate.scores import Gain


def of_each_target(
    session: Session, request: Request, evaluate: Callable[[Session, Request], Evaluation]
) -> Evaluation:
    """Or of the one that the request names."""
    if request.target:
        return evaluate(session.about(request.target), replace(request, target=None))
    return EvaluationOfTargets.of(session.for_each_target(lambda own: evaluate(own, request)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EvaluationOfTargets(Evaluation):
    """Its `targets` has the `Evaluation` of each."""

    targets: dict[str, Evaluation]

    @classmethod
    def of(cls, targets: Mapping[str, Evaluation]) -> "EvaluationOfTargets":
        first = next(iter(targets.values()))
        return cls(
            standard=first.standard,
            rule=", ".join(dict.fromkeys(own.rule for own in targets.values())),
            of_model=first.of_model,
            calibrated=first.calibrated,
            missing={name: why for own in targets.values() for name, why in own.missing.items()},
            fingerprints={name: code for own in targets.values() for name, code in own.fingerprints.items()},
            targets=dict(targets),
        )

    @property
    def verdict(self) -> str:
        return " ".join(f"{target}: {own.verdict}" for target, own in self.targets.items())

    @property
    def notes(self) -> list[str]:
        return by_target({target: own.notes for target, own in self.targets.items()})

    @property
    def contributions(self) -> dict[str, Gain | None]:
        return {}  # each target has its own

    def contribution_table(self) -> TextTable:
        return TextTable("", (), ())

    def tables(self) -> list[TextTable]:
        """The scores of all the targets are one table, if they have the same columns."""
        merged: dict[tuple[str, ...], list[list[object]]] = {}
        for target, own in self.targets.items():
            scores = own.tables()[0]
            merged.setdefault(tuple(scores.header), []).extend([target, *row] for row in scores.rows)
        others = [
            table._replace(title=f"{target}: {table.title}")
            for target, own in self.targets.items()
            for table in own.tables()[1:]
        ]
        return [*(TextTable("Scores", ["target", *header], rows) for header, rows in merged.items()), *others]

    def to_frame(self) -> pd.DataFrame:
        """The index has the target first."""
        return pd.concat({target: own.to_frame() for target, own in self.targets.items()}, names=["target"])

    def to_dict(self) -> dict[str, Any]:
        each = {target: own.to_dict() for target, own in self.targets.items()}
        return self._common_keys() | {"task": "several targets", "targets": each}

    def _sections(self, figures: ModuleType) -> list[str]:
        return [
            part
            for target, own in self.targets.items()
            for part in (heading(target), verdict(own.verdict), *own._findings(figures))
        ]
