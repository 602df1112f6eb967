"""An ensemble as it is kept and as it predicts: the sites' graphs, and their scores of each other."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError, warn
from peerfuse.experts.adapters.onnx import require_onnx
from peerfuse.experts.expert import Expert, ModelFailure, Vote
from peerfuse.experts.inputs import Inputs
from peerfuse.experts.sandbox import GraphOverran, Sandbox
from peerfuse.fusion.formats.model_file import ModelInfo, Stored
from peerfuse.fusion.rules.rule import Fused
from peerfuse.fusion.survey.classes import ordered_classes
from peerfuse.tables.rows import Rows

Scores = dict[str, dict[str, float | None]]  # scorer -> model -> accuracy, or mean squared error; None if it failed


class Member(Frozen):
    graph: np.ndarray[Any, Any]
    columns: tuple[str, ...]
    named: bool
    classes: tuple[str, ...]

    def vote(self, sandbox: Sandbox, rows: Rows) -> Vote:
        graph = _Sandboxed(sandbox, self.graph.tobytes(), len(self.classes) or 1)
        inputs = Inputs(self.columns if self.named else None, width=len(self.columns), forms=("frame",))
        try:
            return Expert(graph, "classifier" if self.classes else "point", inputs, self.classes).vote(rows)
        except GraphOverran as overrun:
            raise ModelFailure(str(overrun)) from None


@dataclass(frozen=True)
class _Sandboxed:
    sandbox: Sandbox
    data: bytes
    outputs: int

    def predict(self, rows: Any) -> Array:
        return self.sandbox.run(self.data, rows, self.outputs)

    predict_proba = predict


@dataclass
class Ensemble:
    members: dict[str, Member] = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)
    sandbox: Sandbox = field(default_factory=Sandbox)

    @property
    def classes(self) -> tuple[str, ...]:
        return ordered_classes({name for member in self.members.values() for name in member.classes})

    def add(self, members: dict[str, Member], scores: Scores) -> None:
        """A site that comes again replaces its model, and what others said of the old one no longer counts."""
        for name, member in members.items():
            if name in self.members and not np.array_equal(self.members[name].graph, member.graph):
                self.scores = {
                    scorer: {n: s for n, s in own.items() if n != name} for scorer, own in self.scores.items()
                }
        self.members = dict(sorted((self.members | members).items()))
        self.scores |= scores
        if len({bool(member.classes) for member in self.members.values()}) > 1:
            raise InputError("the ensemble would mix classifiers with regressors; use another state_dir for a new task")

    def weights(self) -> dict[str, float]:
        """Each site proposes weights in proportion to its scores, and the proposals are averaged.

        Every site's model is a member of its own, so the models from earlier visits together weigh as many times
        more than a new one as there are sites behind them.
        """
        proposed: dict[str, list[float]] = {name: [] for name in self.members}
        for own in self.scores.values():
            merit = {
                n: 0.0 if s is None else s if self.classes else 1 / max(s, 1e-300)
                for n, s in own.items()
                if n in proposed
            }
            for name, value in merit.items():
                proposed[name] += [value * len(merit) / sum(merit.values())] if any(merit.values()) else []
        raw = {name: float(np.mean(values or 1)) for name, values in proposed.items()}
        if not any(raw.values()):
            raise InputError("every model got a weight of zero; check that the sites' labels and columns match")
        return {name: value / sum(raw.values()) for name, value in raw.items()}

    def __call__(self, rows: Rows) -> Fused:
        require_onnx()
        classes = np.array(self.classes)
        total, weights = np.zeros((len(rows), len(classes) or 2)), np.zeros((len(rows), 1))
        for name, weight in self.weights().items():
            member = self.members[name]
            try:
                vote = member.vote(self.sandbox, rows)
            except ModelFailure as failure:
                warn(f"the model of site {name} is left out: {failure}")
                continue
            errors = [error for own in self.scores.values() if (error := own.get(name)) is not None]
            if len(classes):
                values = vote.values @ (np.array(member.classes)[:, None] == classes)
            else:
                values = np.column_stack([vote.values[:, 0], np.full(len(rows), np.mean(errors or np.nan))])
            total[vote.ok] += weight * values[vote.ok]
            weights[vote.ok] += weight
        total /= np.where(weights > 0, weights, np.nan)
        return Fused(proba=total) if len(classes) else Fused(total[:, 0], np.sqrt(total[:, 1]))

    def stored(self) -> Stored:
        members = self.members.values()
        if len({member.named for member in members}) > 1:
            raise InputError("some models have column names and some don't; set `features` for those that don't")
        details = {"weights": self.weights(), "scores": self.scores}
        info = ModelInfo(
            kind="ensemble",
            columns=tuple(dict.fromkeys(column for member in members for column in member.columns)),
            named=all(member.named for member in members),
            classes=self.classes,
            contributors=tuple(self.members),
            tuned_on=tuple(sorted(self.scores)),
            details=details | {"members": [member.model_dump(exclude={"graph"}) for member in members]},
        )
        return Stored(info=info, arrays={f"graph{index}": member.graph for index, member in enumerate(members)})

    @classmethod
    def of(cls, stored: Stored) -> Self:
        entries = zip(stored.info.contributors, stored.info.details["members"], strict=True)
        members = {
            name: Member(graph=stored.arrays[f"graph{index}"], **entry) for index, (name, entry) in enumerate(entries)
        }
        return cls(members, stored.info.details["scores"])
