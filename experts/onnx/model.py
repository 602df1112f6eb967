"""ONNX: a graph, made to look like a scikit-learn model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.experts.adapters.onnx_graph import (
    input_type,
    inputs_of,
    listed_classes,
    require_onnx,
    row_shape,
    weight_files,
)
from peerfuse.experts.adapters.scores import are_probabilities, made_up_rows, softmax
from peerfuse.tables.grid import MAX_COLUMNS
from peerfuse.tables.names import label
from peerfuse.tables.types import NUMBER

__all__ = ["OnnxModel", "adapt", "describe", "read", "require_onnx"]

DTYPES = {"float": "float32", "double": "float64", "string": "object"}  # NumPy has the others' names


def read(path: Path) -> "OnnxModel":
    """With its weights inside it. Given only the graph, onnxruntime would look for them in the working directory."""
    files = weight_files(path)
    if absent := [file for file in files if not file.is_file()]:
        raise InputError(f"{path} keeps its weights in {absent[0]}, which is missing; copy that file too")
    return OnnxModel(require_onnx()[0].load(path).SerializeToString() if files else path.read_bytes())


def adapt(model: "OnnxModel") -> Adapted:
    return describe(model, model.data)


def describe(model: Any, data: bytes) -> Adapted:
    """The graph takes one tensor of all the columns, or several inputs, each of one column or of a few."""
    graph = require_onnx()[0].load_from_string(data)
    inputs = inputs_of(graph)
    shapes = [row_shape(entry) for entry in inputs]
    if len(inputs) == 1 and (shapes[0] is None or len(shapes[0]) > 1):
        return Adapted(model, shape=shapes[0], forms=("array",))

    if sum(abs(math.prod(shape or ())) for shape in shapes) > MAX_COLUMNS:
        return Adapted(model, shape=shapes[0] if len(inputs) == 1 else None, forms=("array",))

    kinds = [input_type(graph, entry) for entry in inputs]
    types = [kind for kind, shape in zip(kinds, shapes, strict=True) for _ in range(math.prod(shape or ()))]
    names = tuple(entry.name for entry in inputs) if len(types) == len(inputs) > 1 else None
    is_matrix = len(inputs) == 1 and kinds[0] == NUMBER
    return Adapted(model, names, len(types), types=dict(enumerate(types)), forms=("array" if is_matrix else "frame",))


class OnnxModel:
    """A classifier has `classes_`. It has `predict_proba` too, unless it gives only labels and raw scores."""

    def __init__(self, data: bytes) -> None:
        onnx, runtime = require_onnx()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.data = data
        self._session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._inputs = self._session.get_inputs()

        outputs = [entry for entry in self._session.get_outputs() if entry.name != "class_labels"]
        self._scores = [entry.name for entry in outputs if "float" in entry.type or "double" in entry.type]
        self._label = next((entry.name for entry in outputs if entry.name not in self._scores), None)
        self._gives_logits: bool | None = None  # None where only the rows asked can tell

        graph = onnx.load_from_string(data)
        classes = listed_classes(graph, self._label)
        ends_in_a_regressor = any(node.op_type.endswith("Regressor") for node in graph.graph.node[-2:])
        if classes is None and len(self._scores) == 1 and not ends_in_a_regressor:
            classes = self._unnamed_classes(next(entry for entry in outputs if entry.name in self._scores))
        if classes is not None:
            self.classes_ = classes
            self._settle_scores()

    def _unnamed_classes(self, scores: Any) -> list[int] | None:
        width = scores.shape[-1] if len(scores.shape or ()) > 1 else 1
        if not isinstance(width, int) and (trial := self._on_made_up_rows()) is not None:
            width = trial.shape[1]
        return list(range(width)) if isinstance(width, int) and width > 1 else None

    def _settle_scores(self) -> None:
        trial = self._on_made_up_rows() if self._scores else None
        if trial is not None:
            self._gives_logits = trial.shape[1] != len(self.classes_) or not are_probabilities(trial)
        if self._scores and not (self._label and self._gives_logits):
            self.predict_proba = self._probabilities

    def _on_made_up_rows(self) -> Array | None:
        try:
            shapes = [[size if isinstance(size, int) else 1 for size in entry.shape[1:]] for entry in self._inputs]
            parts = [made_up_rows(tuple(shape)) for shape in shapes]
            parts = [part if "float" in e.type else np.floor(part) for e, part in zip(self._inputs, parts, strict=True)]
            return self._score_matrix(parts)
        except Exception:
            return None

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        parts = self._split(rows)
        if return_std:
            mean, std = self._run(self._scores, parts)
            return np.ravel(mean), np.ravel(std)
        is_label = self._label and (hasattr(self, "classes_") or not self._scores)
        said = np.asarray(self._run([self._label if is_label else self._scores[0]], parts)[0])
        return said.ravel() if said.size == len(rows) else said.reshape(len(rows), -1)

    def probabilities(self, rows: Any) -> Array:
        """As `predict_proba`, or else a one for the class that it names."""
        if hasattr(self, "predict_proba"):
            return self.predict_proba(rows)
        said = np.array([label(value) for value in self.predict(rows)])
        return np.asarray(said[:, None] == [label(value) for value in self.classes_], np.float64)

    def _probabilities(self, rows: Any) -> Array:
        scores = self._score_matrix(self._split(rows))
        if self._gives_logits is None and self._label is None and not are_probabilities(scores):
            self._gives_logits = True
        return softmax(scores) if self._gives_logits else scores

    def _score_matrix(self, parts: list[Array]) -> Array:
        """From one tensor, from ZipMap's dictionary for each row, or from an output for each class."""
        one_each = len(self._scores) == len(getattr(self, "classes_", ()))
        outputs = self._run(self._scores if one_each else self._scores[-1:], parts)
        if isinstance(outputs[0], list):
            rows = [
                list(map(row.get, self.classes_)) if self.classes_[0] in row else [*row.values()] for row in outputs[0]
            ]
            return np.array(rows, np.float64)
        return np.hstack([np.asarray(output, np.float64).reshape(len(parts[0]), -1) for output in outputs])

    def _split(self, rows: Any) -> list[Array]:
        """The rows' columns, in the inputs' order, shared out among the inputs."""
        if len(self._inputs) == 1:
            return [np.asarray(rows)]
        widths = [math.prod(size for size in entry.shape[1:] if isinstance(size, int)) for entry in self._inputs]
        frame, ends = pd.DataFrame(rows), np.cumsum(widths)
        return [frame.iloc[:, end - width : end].to_numpy() for width, end in zip(widths, ends, strict=True)]

    def _run(self, outputs: list[Any], parts: list[Array]) -> list[Any]:
        tensors = {entry.name: _tensor(part, entry) for entry, part in zip(self._inputs, parts, strict=True)}
        size = (self._inputs[0].shape or [None])[0]
        if not isinstance(size, int) or size == len(parts[0]):
            return list(self._session.run(outputs, tensors))

        # A graph that was exported for a fixed number of rows gets that many, with the last repeated to fill up.
        count = len(parts[0])
        batches = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        answers = [
            self._session.run(outputs, {name: each[batch] for name, each in tensors.items()}) for batch in batches
        ]
        return [_joined(pieces)[:count] for pieces in zip(*answers, strict=True)]


def _joined(pieces: Any) -> Any:
    if isinstance(pieces[0], list):
        return [row for piece in pieces for row in piece]
    return np.concatenate([np.atleast_1d(piece) for piece in pieces])


def _tensor(values: Array, entry: Any) -> Array:
    kind = entry.type.removeprefix("tensor(").removesuffix(")")
    if kind == "string":
        tensor = np.where(pd.isna(values), "", values).astype(str).astype(object)
    elif "float" in kind or kind == "double":
        tensor = values.astype(DTYPES.get(kind, kind))
    elif pd.isna(values).any():
        raise ValueError(f"input {entry.name} can't take a missing value")
    elif ((tensor := values.astype(kind)) != values).any():
        raise ValueError(f"input {entry.name} takes only values of the type {kind}")

    sizes = [size if isinstance(size, int) else -1 for size in entry.shape[1:]]
    return tensor if sizes.count(-1) > 1 or not entry.shape else tensor.reshape(len(values), *sizes)
