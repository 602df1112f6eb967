"""An ONNX graph, made to look like a scikit-learn model."""

import json
from typing import Any

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.expert import ROUNDING

DTYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "int32": np.int32, "bool": np.bool_}


def require_onnx() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise InputError('ONNX models need an extra: pip install "peerfuse[onnx]"') from None
    return onnx, onnxruntime


class OnnxModel:
    """Takes one tensor of all the columns, or an input for each column. Has `predict_proba` if it classifies."""

    def __init__(self, data: bytes) -> None:
        onnx, runtime = require_onnx()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.data = data
        self._session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        self._inputs = self._session.get_inputs()
        self._outputs = self._session.get_outputs()
        if len(self._inputs) > 1:
            self.feature_names_in_ = [entry.name for entry in self._inputs]
        elif all(isinstance(size, int) for size in self._inputs[0].shape[1:]):
            self.n_features_in_ = int(np.prod(self._inputs[0].shape[1:]))
        if (classes := self._classes(onnx.load_from_string(data))) is not None:
            self.classes_, self.predict_proba = classes, self._probabilities

    def _classes(self, model: Any) -> list[Any] | None:
        if listed := self._session.get_modelmeta().custom_metadata_map.get("classes"):
            return list(json.loads(listed))
        for node in reversed(model.graph.node):
            for attribute in node.attribute:
                if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                    return list(attribute.ints) or [name.decode() for name in attribute.strings]
        width = (self._outputs[-1].shape or [1])[-1]
        return list(range(width)) if isinstance(width, int) and width > 1 else None

    def _run(self, rows: Any) -> list[Any]:
        if len(self._inputs) == 1:  # or else the columns come in the inputs' order
            parts = [np.asarray(rows)]
        else:
            parts = [rows.iloc[:, index].to_numpy() for index in range(rows.shape[1])]
        feed = {entry.name: _tensor(part, entry) for entry, part in zip(self._inputs, parts, strict=True)}
        return list(self._session.run(None, feed))

    def predict(self, rows: Any, return_std: bool = False) -> Any:
        outputs = self._run(rows)
        if return_std:
            mean, std = outputs
            return np.ravel(mean), np.ravel(std)
        return np.ravel(outputs[0])

    def _probabilities(self, rows: Any) -> Array:
        scores = self._run(rows)[-1]
        if isinstance(scores, list):  # ZipMap: a dictionary for each row
            scores = [[row[name] for name in self.classes_] for row in scores]
        scores = np.asarray(scores, np.float64)
        if len(self._outputs) == 1 and _are_logits(scores):
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return np.asarray(scores)


def _are_logits(scores: Array) -> bool:
    """A network may end with a softmax or without. Rows that it answers with NaN don't tell which."""
    scores = scores[~np.isnan(scores).any(axis=1)]
    return not ((scores > -ROUNDING).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def _tensor(values: Array, entry: Any) -> Array:
    kind = entry.type.removeprefix("tensor(").removesuffix(")")
    if kind == "string":
        values = np.where(pd.isna(values), "", values).astype(object)
    elif kind.startswith(("int", "bool")) and pd.isna(values).any():
        raise ValueError(f"input {entry.name} can't take a missing value")
    else:
        values = values.astype(DTYPES[kind])
    return values.reshape(len(values), *(size if isinstance(size, int) else -1 for size in entry.shape[1:]))
