"""A site's model as an ONNX graph that has been checked against the original."""

import importlib
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from peerfuse.errors import InputError, one_line
from peerfuse.experts.adapters.onnx import OnnxModel, require_onnx
from peerfuse.experts.expert import Expert, ModelFailure
from peerfuse.experts.sandbox import MAX_MODEL_BYTES, check_graph
from peerfuse.tables.rows import Rows

# The root mean square difference allowed, as a share of the predictions' spread or in probability. It isn't zero
# because float32 sends some rows to the other side of a tree's threshold.
TOLERANCE = 0.03
# Fitted attributes that are training rows, and the operators that such models become.
ROW_ATTRIBUTES = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "inducing_", "component_indices_")
ROW_OPERATORS = {"SVMClassifier", "SVMRegressor", "Scan", "TopK"}


def holds_rows(model: Any, depth: int = 0) -> bool:
    """Whether it, or a model inside it, keeps training rows, as neighbours, support vectors and GPs do."""
    if isinstance(model, OnnxModel):
        return any(node.op_type in ROW_OPERATORS for node in require_onnx()[0].load_from_string(model.data).graph.node)
    if isinstance(model, list | tuple | dict):
        inner = list(model.values() if isinstance(model, dict) else model)
    else:
        inner = list(getattr(model, "__dict__", {}).values())
        if any(name in getattr(model, "__dict__", {}) for name in ROW_ATTRIBUTES):
            return True
    return depth < 8 and any(holds_rows(part, depth + 1) for part in inner[:200] if not isinstance(part, type))


def export(expert: Expert, rows: Rows) -> bytes:
    """`rows` are the site's own, tidy. Raises ModelFailure with the reason if no graph answers as the model does."""
    wanted, problem = expert.vote(rows), "it is not a scikit-learn or PyTorch model"
    columns = slice(None) if expert.classes else slice(1)
    for attempt in _conversions(expert, rows):
        try:
            check_graph(data := attempt())
            said = as_expert(OnnxModel(data), expert).vote(rows)
        except InputError as error:
            raise ModelFailure(f"its model can't be shared: {error}") from None
        except Exception as error:
            problem = one_line(error)
            continue
        if not (wanted.ok & said.ok).any():
            continue
        unit = 1 if expert.classes else np.std(wanted.values[:, 0]) + 1e-4 * np.abs(wanted.values[:, 0]).max()
        if np.sqrt(np.mean((said.values - wanted.values)[wanted.ok & said.ok, columns] ** 2)) > TOLERANCE * unit:
            problem = "the converted model answers differently"
        elif len(data) > MAX_MODEL_BYTES:
            problem = f"it is over the limit of {MAX_MODEL_BYTES >> 20} MiB"
        else:
            return bytes(data)
    raise ModelFailure(f"its model can't be converted to ONNX ({problem}); give the site an .onnx file")


def as_expert(graph: Any, like: Expert) -> Expert:
    inputs = replace(like.inputs, forms=("frame",))
    return Expert(graph, "classifier" if like.classes else "point", inputs, like.classes)


def _conversions(expert: Expert, rows: Rows) -> Iterator[Any]:
    model = expert.model
    if isinstance(model, OnnxModel):
        yield lambda: model.data
    elif hasattr(model, "to_onnx"):
        yield model.to_onnx
    elif hasattr(model, "get_params"):
        if not rows.texts:
            yield lambda: _convert(model, [("rows", len(rows.names), False)])
        own_names = expert.inputs.own_names or rows.names
        yield lambda: _convert(
            model, [(own, 1, name in rows.texts) for own, name in zip(own_names, rows.names, strict=True)]
        )


def _convert(model: Any, inputs: list[tuple[str, int, bool]]) -> bytes:
    require_onnx()
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    types = [(name, (StringTensorType if text else FloatTensorType)([None, width])) for name, width, text in inputs]
    with warnings.catch_warnings(action="ignore"):
        _teach_boosters()
        # A graph with no name gets a random one, and would count as a new model at every visit.
        return bytes(convert_sklearn(model, "model", types, target_opset={"": 17, "ai.onnx.ml": 3}).SerializeToString())


def _teach_boosters() -> None:
    """skl2onnx converts XGBoost's and LightGBM's models once it is given onnxmltools' converters."""
    from skl2onnx import update_registered_converter
    from skl2onnx.common import shape_calculator as shapes

    for library, prefix, module in (("xgboost", "XGB", "XGBoost"), ("lightgbm", "LGBM", "LightGbm")):
        if library in sys.modules:
            convert = getattr(
                importlib.import_module(f"onnxmltools.convert.{library}.operator_converters.{module}"),
                f"convert_{library}",
            )
            for task, shape, options in (
                ("Regressor", shapes.calculate_linear_regressor_output_shapes, {"split": None}),
                (
                    "Classifier",
                    shapes.calculate_linear_classifier_output_shapes,
                    {"nocl": [True, False], "zipmap": [True, False]},
                ),
            ):
                update_registered_converter(
                    getattr(sys.modules[library], prefix + task), prefix + task, shape, convert, options=options
                )
