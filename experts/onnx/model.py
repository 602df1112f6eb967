"""ONNX: a graph, as a source of named outputs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted, made_up_rows
from peerfuse.experts.onnx.graph import input_type, inputs_of, require_onnx, row_shape, weight_files
from peerfuse.experts.onnx.outputs import counted_classes, last_operators_say, listed_classes
from peerfuse.experts.outputs.source import Output, Source, Trial
from peerfuse.tables.files.grid import MAX_COLUMNS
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


class OnnxModel(Source):
    def __init__(self, data: bytes) -> None:
        _, runtime = require_onnx()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.data = data
        self._session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._inputs = self._session.get_inputs()
        self._outputs = [entry for entry in self._session.get_outputs() if entry.name != "class_labels"]
        self.fractional = [entry.name for entry in self._outputs if "float" in entry.type or "double" in entry.type]
        self._zipped = listed_classes(self.graph(), None) if any("map" in e.type for e in self._outputs) else None

    def graph(self) -> Any:
        return require_onnx()[0].load_from_string(self.data)

    def outputs(self, trial: Trial | None = None) -> list[Output]:
        """A graph lists its inputs, so it makes up rows of its own."""
        graph, tried, found = self.graph(), self._on_made_up_rows(), []
        for entry in self._outputs:
            values, says = tried.get(entry.name), last_operators_say(graph, entry.name)
            declared = math.prod(size for size in (entry.shape or ())[1:] if isinstance(size, int))
            width = len(self._zipped) if self._zipped and "map" in entry.type else declared
            if entry.name in self.fractional:
                classes = listed_classes(graph, None)
            elif classes := listed_classes(graph, entry.name) or counted_classes(graph, entry.name):
                says, classes = "label", [False, True] if "bool" in entry.type else classes
            elif says is None:
                says = "label"
            found.append(
                Output(entry.name, width if values is None else values.shape[1], says, tuple(classes or ()), values)
            )
        return found

    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        return self._infer(self._split(rows), list(names))

    def _infer(self, parts: list[Array], names: list[str]) -> dict[str, Array]:
        said = zip(names, self._run(names, parts), strict=True)
        return {name: self._unzipped(values).reshape(len(parts[0]), -1) for name, values in said}

    def _unzipped(self, values: Any) -> Array:
        """ZipMap gives a dictionary for each row."""
        if isinstance(values, list) and values and isinstance(values[0], dict):
            keys = self._zipped if self._zipped and self._zipped[0] in values[0] else list(values[0])
            values = [[row[key] for key in keys] for row in values]
        return np.asarray(values)

    def _on_made_up_rows(self) -> dict[str, Array]:
        """Nothing, if it refuses them."""
        shapes = [[size if isinstance(size, int) else 1 for size in entry.shape[1:]] for entry in self._inputs]
        parts = [made_up_rows(tuple(shape)) for shape in shapes]
        parts = [part if "float" in e.type else np.floor(part) for e, part in zip(self._inputs, parts, strict=True)]
        try:
            return self._infer(parts, [entry.name for entry in self._outputs])
        except Exception:
            return {}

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
