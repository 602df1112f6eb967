"""An ensemble as it is kept and as it predicts: the sites' graphs, and their scores of each other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from peerfuse._types import Array, Frozen
from peerfuse.errors import InputError, warn
from peerfuse.experts.expert import Expert, ModelFailure, Vote
from peerfuse.experts.onnx.export import graph_inputs
from peerfuse.experts.onnx.model import require_onnx
from peerfuse.experts.onnx.sandbox import GraphOverran, Sandbox
from peerfuse.fusion.runtime.model_file import Details, ModelInfo, Stored
from peerfuse.fusion.runtime.steps import T
from peerfuse.fusion.tasks import Predictions, Task, task_of
from peerfuse.tables.names import match_names, sorted_labels
from peerfuse.tables.rows import Rows

SiteScores = dict[str, float | None]  # by model: its accuracy, or its mean squared error; None if it failed


class Signature(Frozen):
    """What a graph takes and gives."""

    columns: tuple[str, ...]
    named: bool
    classes: tuple[str, ...]


class SiteGraph(Frozen):
    """One site's model, as ONNX."""

    data: Array
    signature: Signature
    holds_rows: bool = False  # as its site says when it offers it

    def vote(self, sandbox: Sandbox, rows: Rows) -> Vote:
        data, classes = self.data.tobytes(), self.signature.classes
        model = _Sandboxed(sandbox, data, len(classes) or 1)
        inputs = graph_inputs(data, self.signature.columns, self.signature.named)
        try:
            return Expert(model, "classifier" if classes else "point", inputs, classes).vote(rows)
        except GraphOverran as overrun:
            raise ModelFailure(str(overrun)) from None


class EnsembleDetails(Details):
    weights: dict[str, float]
    scores: dict[str, SiteScores]  # by the site that gave them
    members: list[Signature]  # in the order of the contributors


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
    graphs: dict[str, SiteGraph] = field(default_factory=dict)
    scores: dict[str, SiteScores] = field(default_factory=dict)
    sandbox: Sandbox = field(default_factory=Sandbox)

    @classmethod
    def of(cls, stored: Stored) -> Self:
        details = stored.details(EnsembleDetails)
        graphs = {
            name: SiteGraph(data=stored.arrays[f"graph{index}"], signature=signature)
            for index, (name, signature) in enumerate(zip(stored.info.contributors, details.members, strict=True))
        }
        return cls(graphs, details.scores)

    def stored(self) -> Stored:
        signatures = [graph.signature for graph in self.graphs.values()]
        if len({signature.named for signature in signatures}) > 1:
            raise InputError("some models have column names and some don't; set `features` for those that don't")
        info = ModelInfo(
            kind="ensemble",
            columns=_all_columns(signatures),
            named=all(signature.named for signature in signatures),
            classes=self.task.classes,
            contributors=tuple(self.graphs),
            tuned_on=tuple(sorted(self.scores)),
        )
        details = EnsembleDetails(weights=self.weights(), scores=self.scores, members=signatures)
        return Stored.of(info, details, {f"graph{index}": own.data for index, own in enumerate(self.graphs.values())})

    @property
    def task(self) -> Task:
        return task_of(sorted_labels({name for graph in self.graphs.values() for name in graph.signature.classes}))

    def add(self, graphs: dict[str, SiteGraph], scores: dict[str, SiteScores]) -> None:
        """A site that comes again replaces its model, and what others said of the old one no longer counts."""
        for name, graph in graphs.items():
            if name in self.graphs and not np.array_equal(self.graphs[name].data, graph.data):
                for given in self.scores.values():
                    given.pop(name, None)
        self.graphs = dict(sorted((self.graphs | graphs).items()))
        self.scores |= scores
        if len({task_of(graph.signature.classes).name for graph in self.graphs.values()}) > 1:
            raise InputError("the ensemble would mix classifiers with regressors; use another state_dir for a new task")

    def without(self, sites: Collection[str]) -> "Ensemble":
        """Without their models, their scores of the others, and the others' scores of theirs."""

        def others(by_site: Mapping[str, T]) -> dict[str, T]:
            return {name: own for name, own in by_site.items() if name not in sites}

        return Ensemble(others(self.graphs), {name: others(given) for name, given in others(self.scores).items()})

    def weights(self) -> dict[str, float]:
        """Each site proposes weights in proportion to its scores, and the proposals are averaged.

        Every site's model has a weight of its own, so the models from earlier visits together weigh as many times
        more than a new one as there are sites behind them.
        """
        task = self.task
        proposed: dict[str, list[float]] = {name: [] for name in self.graphs}
        for given in self.scores.values():
            merits = {name: _merit(score, task) for name, score in given.items() if name in proposed}
            if total := sum(merits.values()):
                for name, merit in merits.items():
                    proposed[name].append(merit * len(merits) / total)

        raw = {name: float(np.mean(proposals)) if proposals else 1.0 for name, proposals in proposed.items()}
        if not any(raw.values()):
            raise InputError("every model got a weight of zero; check that the sites' labels and columns match")
        return {name: weight / sum(raw.values()) for name, weight in raw.items()}

    def __call__(self, rows: Rows) -> Predictions:
        require_onnx()
        task = self.task
        total, weights = np.zeros((len(rows), task.outputs + 1)), np.zeros((len(rows), 1))  # and last, a variance
        for name, weight in self.weights().items():
            graph = self.graphs[name]
            try:
                vote = graph.vote(self.sandbox, rows)
            except ModelFailure as failure:
                warn(f"the model of site {name} is left out: {failure}")
                continue
            said = vote.values @ self.widening(name) if task.classes else vote.values[:, :1]
            values = np.column_stack([said, np.full(len(rows), self.variance(name))])
            total[vote.ok] += weight * values[vote.ok]
            weights[vote.ok] += weight

        total /= np.where(weights > 0, weights, np.nan)
        return task.predictions(total[:, :-1], np.sqrt(total[:, -1]))

    def widening(self, name: str) -> Array:
        """The matrix from a site's classes to those of all."""
        return np.asarray(np.equal.outer(self.graphs[name].signature.classes, self.task.classes), float)

    def variance(self, name: str) -> float:
        errors = [error for given in self.scores.values() if (error := given.get(name)) is not None]
        return float(np.mean(errors)) if errors else np.nan


def _all_columns(signatures: list[Signature]) -> tuple[str, ...]:
    """Each once, as the first model to take it spells it."""
    columns: list[str] = []
    for signature in signatures:
        known = match_names(signature.columns, columns)
        columns += [name for name in signature.columns if name not in known]
    return tuple(columns)


def _merit(score: float | None, task: Task) -> float:
    if score is None:
        return 0.0
    return score if task.classes else 1 / max(score, 1e-300)
