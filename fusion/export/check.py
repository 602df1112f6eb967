"""Any model file as ONNX, checked against the original."""

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError, PeerfuseError, one_line
from peerfuse.experts.adapters.onnx import require_onnx
from peerfuse.experts.sandbox import GraphOverran, Sandbox
from peerfuse.fusion.distill.surrogate import Surrogate
from peerfuse.fusion.ensemble.model import Ensemble
from peerfuse.fusion.export.coalition import ensemble_graph, trained_graph
from peerfuse.fusion.export.forest import blend_graph
from peerfuse.fusion.export.graph import STRING, Graph, Said
from peerfuse.fusion.export.linear import glm_graph, surrogate_graph
from peerfuse.fusion.export.trials import made_up_rows
from peerfuse.fusion.forest.model import Blend
from peerfuse.fusion.formats.model_file import Stored
from peerfuse.fusion.glm.model import Glm
from peerfuse.fusion.portable import Model, open_model
from peerfuse.fusion.predictions import Numbers, Probabilities
from peerfuse.tables.rows import Rows

TOLERANCE = 1e-4  # of a probability, or of the predictions' spread. ONNX adds up trees in float32
MOST_ROWS = 2000  # of those given, for the check


def to_onnx(stored: Stored, rows: Rows | None = None) -> bytes:
    """`rows` have the model's columns. They add to the check, and list the categories if the model doesn't."""
    model = open_model(stored)
    graph = Graph({name: _words(rows, name) for name in rows.texts} if rows else {})
    words = _categories(model, rows) if isinstance(model, Surrogate) else {}
    trial = Rows.of(made_up_rows(stored, model, words))
    try:
        data = graph.finished(_said(graph, stored, model, words, trial), stored.info)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the model can't be written as ONNX: {one_line(error)}") from None

    texts = {name for name, port in graph.inputs.items() if port.type.tensor_type.elem_type == STRING}
    _check(stored, model, data, texts, trial)
    if rows is not None:
        _check(stored, model, data, texts, rows.take(slice(MOST_ROWS)))
    return data


def _said(graph: Graph, stored: Stored, model: Model, words: dict[str, list[str]], trial: Rows) -> Said:
    if isinstance(model, Surrogate):
        return surrogate_graph(graph, model, words)
    if isinstance(model, Blend):
        return blend_graph(graph, model)
    if isinstance(model, Glm):
        return glm_graph(graph, model)
    if isinstance(model, Ensemble):
        return ensemble_graph(graph, stored, model, trial)
    return trained_graph(graph, stored)


def _categories(model: Surrogate, rows: Rows | None) -> dict[str, list[str]]:
    """Such a model keeps only a hash of each, which no standard operator computes."""
    texts = [name for name, scale in zip(model.encoder.columns, model.encoder.scales, strict=True) if not scale]
    if rows is None and texts:
        raise InputError(
            f"the model doesn't list the categories of {', '.join(texts)}; give `rows` (--rows) that have them all"
        )
    return {name: _words(rows, name) for name in texts} if rows else {}


def _words(rows: Rows, name: str) -> list[str]:
    return sorted(set(pd.Series(rows.words(name)).dropna()) - {""})


def _check(stored: Stored, model: Model, data: bytes, texts: set[str], rows: Rows) -> None:
    """On the rows that the original answers."""
    said = model(rows)
    if isinstance(said, Numbers):
        said = said.clipped(stored.info.limits)
    if not said.answered.any():
        raise InputError("the model answers none of the rows that its graph was to be checked on")
    wanted = (said.proba if isinstance(said, Probabilities) else np.column_stack([said.mean, said.std]))[said.answered]

    rows = rows.take(said.answered)
    frame = pd.DataFrame({name: rows.words(name) if name in texts else rows.numbers(name) for name in rows.names})
    try:
        got = _run(stored, model, data, frame.fillna(dict.fromkeys(texts, "")), texts)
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


def _run(stored: Stored, model: Model, data: bytes, frame: pd.DataFrame, texts: set[str]) -> Array:
    """The probabilities, or the prediction and its std. Only a sandbox runs another site's graph, and gives no std."""
    if isinstance(model, Ensemble) or "onnx" in stored.arrays:
        sandbox = model.sandbox if isinstance(model, Ensemble) else Sandbox()
        return sandbox.run(data, frame, stored.info.task.outputs)

    _, runtime = require_onnx()
    session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
    inputs = {name: frame[[name]].to_numpy(object if name in texts else np.float64) for name in frame}
    return np.column_stack(session.run(["probabilities"] if stored.info.classes else ["prediction", "std"], inputs))
