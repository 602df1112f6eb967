"""The graph of a trained model, and its entry in the table of model kinds."""

import numpy as np

from peerfuse._types import Array
from peerfuse.experts.onnx.sandbox import Sandbox
from peerfuse.fusion.export.graft import graft_of
from peerfuse.fusion.export.graph import Draft, Graph, Said, Tensor
from peerfuse.fusion.export.trial import likely_numbers, made_up_rows
from peerfuse.fusion.portable import ModelKind
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.jobs.train.model import Trained
from peerfuse.jobs.train.stages import TrainedDetails, TrainedLayers, TrainedNetwork


def export(graph: Graph, stored: Stored) -> Draft:
    scaling, names = stored.details(TrainedDetails).scaling, stored.info.columns
    trial = made_up_rows(names, likely_numbers(names, scaling.centres or 0, scaling.scales or 1))
    return Draft(_said(graph, stored), trial, foreign="onnx" in stored.arrays)


def _said(graph: Graph, stored: Stored) -> Said:
    details, classes = stored.details(TrainedDetails), len(stored.info.classes)
    scaling = details.scaling
    x = graph.beside([graph.input(name) for name in scaling.columns])
    if scaling.scales:
        x = graph.standardised(x, scaling.centres, scaling.scales)

    if "onnx" in stored.arrays:
        out = graft_of(graph, stored.arrays["onnx"], classes, Sandbox()).join([x])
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
    return graph.probabilities(x)


def _activated(graph: Graph, x: Tensor, activation: str) -> Tensor:
    if activation == "relu":
        return graph.clip(x, 0, np.inf)
    return graph.op({"identity": "Identity", "logistic": "Sigmoid", "tanh": "Tanh"}[activation], x)


TRAINED = ModelKind(Trained, export)
