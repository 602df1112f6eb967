"""A site's model as an ONNX graph that has been checked against the original."""

import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from peerfuse.errors import InputError, one_line
from peerfuse.experts.expert import Expert, ExpertKind
from peerfuse.experts.onnx.convert import Port, conversions
from peerfuse.experts.onnx.model import OnnxModel, describe
from peerfuse.experts.onnx.outputs import with_meaning
from peerfuse.experts.onnx.sandbox import MAX_MODEL_BYTES, check_graph
from peerfuse.experts.outputs.meaning import Interpreted, Meaning, interpreted, source_of
from peerfuse.experts.outputs.settle import Told, settle_meaning
from peerfuse.experts.outputs.source import Scorer
from peerfuse.experts.schema.inputs import Inputs
from peerfuse.experts.vote import ModelFailure, Vote
from peerfuse.tables.rows import Rows
from peerfuse.tables.types import LABEL, NUMBER

# The root mean square difference allowed, as a share of the predictions' spread or in probability. It isn't zero
# because float32 sends some rows to the other side of a tree's threshold.
TOLERANCE = 0.03
GAP_ROWS = 400  # about as many are made with a gap in them, for the check
# Fitted attributes that are training rows, and the operators that such models become.
ROW_ATTRIBUTES = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "inducing_", "component_indices_")
ROW_OPERATORS = {"SVMClassifier", "SVMRegressor", "Scan", "TopK"}


def holds_rows(model: Any, depth: int = 0) -> bool:
    """Whether it, or a model inside it, keeps training rows, as neighbours, support vectors and GPs do."""
    if isinstance(model, OnnxModel):
        return any(node.op_type in ROW_OPERATORS for node in model.graph().graph.node)
    if isinstance(model, list | tuple | dict):
        inner = list(model.values() if isinstance(model, dict) else model)
    else:
        inner = list(getattr(model, "__dict__", {}).values())
        if any(name in getattr(model, "__dict__", {}) for name in ROW_ATTRIBUTES):
            return True
    return depth < 8 and any(holds_rows(part, depth + 1) for part in inner[:200] if not isinstance(part, type))


def export(expert: Expert, rows: Rows) -> bytes:
    """`rows` are the site's own, tidy. Raises ModelFailure with the reason if no graph answers as the model does."""
    try:
        ways = conversions(source_of(expert.model), _ports(expert.inputs, rows), "texts" in expert.inputs.forms[:1])
    except ModelFailure as failure:
        raise _unconvertible(str(failure)) from None

    problems: list[str] = []
    for convert in ways:
        try:
            with warnings.catch_warnings(action="ignore"):
                data = bytes(convert())
            check_graph(data)
            return _checked(expert, data, rows)
        except InputError as error:
            raise ModelFailure(f"its model can't be shared: {error}") from None
        except ModelFailure as failure:
            problems.insert(0, str(failure))  # a graph was made, so this says more than another way's error
        except Exception as error:
            problems.append(one_line(error))
    raise _unconvertible(problems[0])


@lru_cache(maxsize=32)
def graph_inputs(data: bytes, columns: tuple[str, ...], named: bool) -> Inputs:
    """The schema of a graph that takes these columns in this order. The graph is read, but not run."""
    try:
        found = describe(None, data)
    except InputError:
        raise
    except Exception as error:
        raise ModelFailure(f"the graph can't be read ({one_line(error)})") from None
    if not columns:
        return Inputs(shape=found.shape, forms=("array",))
    types = {name: found.types.get(place, NUMBER) for place, name in enumerate(columns)}
    return Inputs(columns if named else None, width=len(columns), shape=found.shape, forms=found.forms, types=types)


def _unconvertible(problem: str) -> ModelFailure:
    return ModelFailure(f"its model can't be converted to ONNX ({problem}); give the site an .onnx file")


def _ports(inputs: Inputs, rows: Rows) -> list[Port]:
    types = [
        inputs.types.get(name) or rows.types.get(name) or (LABEL if name in rows.texts else NUMBER)
        for name in rows.names
    ]
    return [Port(name, kind) for name, kind in zip(inputs.own_names or rows.names, types, strict=True)]


def _checked(expert: Expert, data: bytes, rows: Rows) -> bytes:
    """The graph, with its meaning written in it."""
    if len(data) > MAX_MODEL_BYTES:
        raise ModelFailure(f"it is over the limit of {MAX_MODEL_BYTES >> 20} MiB")
    if isinstance(source_of(expert.model), OnnxModel):
        return with_meaning(data, expert.model.meaning)
    converted = OnnxModel(data)
    meaning, inputs = _meaning_of(converted, expert), graph_inputs(data, rows.names, named=True)
    kind: ExpertKind = "classifier" if expert.classes else "point"
    _check_parity(expert, Expert(interpreted(converted, meaning), kind, inputs, expert.classes), rows)
    return with_meaning(data, meaning)


def _meaning_of(converted: OnnxModel, expert: Expert) -> Meaning:
    """A network keeps its output, and a library's converter makes its own. The check of parity judges either."""
    model = expert.model
    if isinstance(model, Interpreted) and not isinstance(model.source, Scorer):
        return model.meaning
    told = Told(labels=expert.classes) if expert.classes else Told("number")
    try:
        return settle_meaning(converted.outputs(), told, [])
    except InputError as error:
        raise ModelFailure(str(error)) from None


def _check_parity(expert: Expert, graph: Expert, rows: Rows) -> None:
    """On the site's rows, and on the same with gaps put in: a model may have learned gaps that they lack."""
    wanted, said = expert.vote(rows), graph.vote(rows)
    if not (wanted.ok & said.ok).any():
        raise ModelFailure(f"the converted model answers none of the site's rows: {said.why or wanted.why}")
    means = wanted.values[wanted.ok, 0]
    unit = 1 if expert.classes else np.std(means) + 1e-4 * np.abs(means).max()
    if _difference(expert, wanted, said) > TOLERANCE * unit:
        raise ModelFailure("the converted model answers differently")

    for name, gappy in _with_gaps(rows):
        try:
            wanted, said = expert.vote(gappy), graph.vote(gappy)
        except ModelFailure:
            continue
        if _difference(expert, wanted, said) > TOLERANCE * unit:
            raise ModelFailure(f"the converted model answers differently where {name!r} is missing")


def _difference(expert: Expert, wanted: Vote, said: Vote) -> float:
    both, columns = wanted.ok & said.ok, slice(None) if expert.classes else slice(1)
    return float(np.sqrt(np.mean((said.values - wanted.values)[both, columns] ** 2))) if both.any() else 0.0


def _with_gaps(rows: Rows) -> list[tuple[str, Rows]]:
    """For each column, or for some spread over a wide table: a few of the rows with that column missing."""
    places = range(0, len(rows.names), 1 + len(rows.names) // 50)
    some = rows.take(slice(max(8, GAP_ROWS // max(1, len(places)))))
    gappy = []
    for place in places:
        values = some.values.copy()
        values[:, place] = np.nan
        gappy.append((rows.names[place], replace(some, values=values)))
    return gappy
