"""Any model file as ONNX, checked against the original."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError, PeerfuseError, one_line
from peerfuse.experts.encoders.mark import vector_names
from peerfuse.experts.onnx.model import require_onnx
from peerfuse.experts.onnx.sandbox import GraphOverran, Sandbox
from peerfuse.fusion.export.graph import STRING, Draft, Graph
from peerfuse.fusion.runtime.model_file import Stored
from peerfuse.fusion.tasks import Predictions
from peerfuse.tables.rows import Rows

TOLERANCE = 1e-4  # of a probability, or of the predictions' spread. ONNX adds up trees in float32
MOST_ROWS = 2000  # of those given, for the check


def checked_graph(
    stored: Stored, export: Callable[[Graph, Stored], Draft], predict: Callable[[Rows], Predictions], rows: Rows | None
) -> bytes:
    graph = Graph(rows)
    try:
        draft = export(graph, stored)
        data = graph.finished(draft.said, stored.info)
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the model can't be written as ONNX: {one_line(error)}") from None

    texts = {name for name, port in graph.inputs.items() if port.type.tensor_type.elem_type == STRING}
    trial = draft.trial
    if encoding := stored.info.encoding:
        shape = len(trial), len(encoding.columns), encoding.encoder.width
        vectors = np.random.default_rng(0).normal(size=shape)
        trial = encoding.beside(trial, (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(shape[0], -1))
    for some in [trial, *([rows.take(slice(MOST_ROWS))] if rows else [])]:
        _check(stored, data, texts, some, predict(some), draft.foreign)
    return data


def _check(stored: Stored, data: bytes, texts: set[str], rows: Rows, said: Predictions, foreign: bool) -> None:
    """On the rows that the original answers."""
    if not said.answered.any():
        raise InputError("the model answers none of the rows that its graph was to be checked on")
    wanted = np.column_stack([said.outputs, said.variance**0.5])[said.answered]

    rows = rows.take(said.answered)
    frame = pd.DataFrame({name: rows.words(name) if name in texts else rows.numbers(name) for name in rows.names})
    try:
        got = _run(stored, data, frame.fillna(dict.fromkeys(texts, "")), texts, foreign)
    except (Exception, GraphOverran) as error:
        raise PeerfuseError(f"the ONNX graph doesn't run, so nothing was written: {one_line(error)}") from None

    wanted = wanted[:, : got.shape[1]]
    unit = 1.0 if stored.info.classes else np.std(wanted[:, 0])
    differs = ~np.isclose(got, wanted, TOLERANCE, TOLERANCE * unit, equal_nan=True).all(axis=1)
    if differs.any():
        raise PeerfuseError(
            f"the ONNX graph differs from the model on {differs.sum():,} of {len(wanted):,} rows, so nothing was "
            "written; keep using the model's own file"
        )


def _run(stored: Stored, data: bytes, frame: pd.DataFrame, texts: set[str], foreign: bool) -> Array:
    """The probabilities, or the prediction and its std. A sandbox gives no std."""
    if foreign:
        return Sandbox().run(data, frame, stored.info.task.outputs)

    _, runtime = require_onnx()
    session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
    inputs = {name: frame[[name]].to_numpy(object if name in texts else np.float64) for name in stored.info.columns}
    if encoding := stored.info.encoding:
        width = encoding.encoder.width
        inputs |= {name: frame[vector_names(name, width)].to_numpy(np.float32) for name in encoding.columns}
    return np.column_stack(session.run(["probabilities"] if stored.info.classes else ["prediction", "std"], inputs))
