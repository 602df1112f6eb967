"""The graphs of what `ensemble` and `train` make."""

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.fusion.ensemble.model import Ensemble
from peerfuse.fusion.export.grafting import Graft
from peerfuse.fusion.export.graph import Graph, Said, Tensor
from peerfuse.fusion.export.linear import probabilities
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.tasks import Classification
from peerfuse.fusion.train.stages import TrainedDetails, TrainedLayers, TrainedNetwork
from peerfuse.tables.names import match_names
from peerfuse.tables.rows import Rows


def ensemble_graph(graph: Graph, stored: Stored, ensemble: Ensemble, trial: Rows) -> Said:
    """A model that can't answer a row has no weight in it."""
    grafts = {name: Graft(graph, member.data.tobytes()) for name, member in ensemble.graphs.items()}
    task, weighted, weights = ensemble.task, [], []

    for name, weight in ensemble.weights().items():
        signature, graft = ensemble.graphs[name].signature, grafts[name]
        columns = match_names(signature.columns, stored.info.columns).values()
        kinds = graft.column_kinds(len(columns))
        inputs = [graph.input(*pair) for pair in zip(columns, kinds, strict=True)]
        is_sure = bool(signature.classes) and _is_sure(ensemble, name, trial.select(list(columns), signature.columns))
        said = graft.join(inputs, len(signature.classes), is_sure)
        answered = graph.is_finite(said)

        if isinstance(task, Classification):
            said = graph.op("MatMul", said, task.widen(np.eye(len(signature.classes)), signature.classes))
        else:  # a mean and a variance
            errors = [error for given in ensemble.scores.values() if (error := given.get(name)) is not None]
            said = graph.affine(said, np.array([[1, 0]]), np.array([0, np.mean(errors) if errors else np.nan]))
        weighted.append(graph.op("Where", answered, graph.op("Mul", said, weight), 0.0))
        weights.append(graph.op("Where", answered, weight, 0.0))

    mean = graph.op("Div", graph.op("Sum", *weighted), graph.op("Sum", *weights))
    if isinstance(task, Classification):
        return Said(mean)
    return Said(graph.op("Gather", mean, [0], axis=1), graph.op("Sqrt", graph.op("Gather", mean, [1], axis=1)))


def _is_sure(ensemble: Ensemble, name: str, trial: Rows) -> bool:
    try:
        vote = ensemble.graphs[name].vote(ensemble.sandbox, trial)
    except ModelFailure as failure:
        raise InputError(f"the model of site {name} fails on made-up rows: {failure}") from None
    return bool(vote.ok.any() and np.isin(vote.values[vote.ok], (0, 1)).all())


def trained_graph(graph: Graph, stored: Stored) -> Said:
    details, classes = stored.details(TrainedDetails), len(stored.info.classes)
    scaling = details.scaling
    x = graph.beside([graph.input(name) for name in scaling.columns])
    if scaling.scales:
        x = graph.standardised(x, scaling.centres, scaling.scales)

    if "onnx" in stored.arrays:
        out = Graft(graph, stored.arrays["onnx"].tobytes()).join([x], classes)
        if places := stored.details(TrainedNetwork).places:
            out = graph.op("Gather", out, places, axis=1)
    else:
        out = _layers(graph, x, stored.details(TrainedLayers), stored.arrays)

    incomplete = graph.op("Not", graph.is_finite(x))
    out = graph.unless(incomplete, out)
    if classes:
        return Said(out)
    std = graph.op("Where", incomplete, np.nan, details.holdout_error or np.nan)
    return Said(graph.rescaled(out, scaling.y_centre, scaling.y_scale), std)


def _layers(graph: Graph, x: Tensor, details: TrainedLayers, arrays: dict[str, Array]) -> Tensor:
    """As `run_layers`."""
    for index in range(len(arrays) // 2):
        if index:
            x = _activated(graph, x, details.activation)
        x = graph.affine(x, arrays[f"weights{index}"], arrays[f"bias{index}"])
    if details.output == "identity":
        return x

    if details.output == "logistic":  # one class against the rest, each
        if arrays[f"bias{index}"].size == 1:
            x = graph.op("Mul", x, [-1.0, 1.0])
        tail = graph.op("Log", graph.op("Add", graph.op("Exp", graph.op("Neg", graph.op("Abs", x))), 1.0))
        x = graph.op("Sub", graph.clip(x, -np.inf, 0), tail)  # the logistic's logarithm, with no overflow
    return probabilities(graph, x)


def _activated(graph: Graph, x: Tensor, activation: str) -> Tensor:
    if activation == "relu":
        return graph.clip(x, 0, np.inf)
    return graph.op({"identity": "Identity", "logistic": "Sigmoid", "tanh": "Tanh"}[activation], x)
