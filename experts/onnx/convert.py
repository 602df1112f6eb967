"""Converting fitted models to ONNX with their libraries' converters, and mending what those get wrong."""

import contextlib
import importlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from peerfuse.experts.adapters.base import descends_from, library_of
from peerfuse.experts.adapters.pytorch import TorchModel, for_answering
from peerfuse.experts.adapters.scikit_learn import BOOSTERS, last_step
from peerfuse.experts.adapters.xgboost import trees_in_use
from peerfuse.experts.onnx.graph import require_onnx
from peerfuse.experts.onnx.model import OnnxModel
from peerfuse.experts.outputs.offsets import WithOffset
from peerfuse.experts.outputs.source import ONLY
from peerfuse.experts.vote import ModelFailure
from peerfuse.tables.names import label
from peerfuse.tables.types import ColumnType

OPSETS = {"": 17, "ai.onnx.ml": 3}
REMOVED_FROM_SKLEARN = ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")  # in 1.10


class Port(NamedTuple):
    """One column, as the model names it and as the site types it."""

    name: str
    type: ColumnType


def conversions(model: Any, ports: Sequence[Port], takes_texts: bool) -> list[Callable[[], bytes]]:
    """The ways of converting it that are worth trying, the likeliest first. Raises ModelFailure if there is none."""
    if isinstance(model, OnnxModel):
        return [lambda: model.data]
    if isinstance(model, TorchModel):
        return [lambda: of_network(model)]
    if hasattr(own := getattr(model, "native", model), "to_onnx"):
        return [own.to_onnx]
    if times := [port.name for port in ports if port.type.kind in ("datetime", "duration")]:
        raise ModelFailure(f"ONNX has no type for the times in {times[0]!r}")

    if isinstance(getattr(model, "run", None), WithOffset):
        raise ModelFailure("the converters leave out an exposure or offset")

    model = getattr(model, "native", model)
    if library := next((library for library in BOOSTERS if descends_from(model, library)), None):
        return [lambda: _of_booster(model, library, ports)]
    if not hasattr(model, "get_params"):
        raise ModelFailure(f"there is no converter for a {type(model).__name__}")

    by_column = [lambda: _of_scikit_learn(model, ports, one_matrix=False, takes_texts=takes_texts)]
    if any(port.type.holds_words for port in ports):
        return by_column
    as_matrix = [lambda: _of_scikit_learn(model, ports, one_matrix=True, takes_texts=False)]
    return by_column + as_matrix if "ColumnTransformer" in repr(type(_first_step(model))) else as_matrix + by_column


def of_network(model: TorchModel) -> bytes:
    import torch

    require_onnx()
    if model.device.type != "cpu" or model.dtype in (torch.float16, torch.bfloat16):
        model = model.copy("cpu")
    buffer, example = io.BytesIO(), (model.tensor(np.zeros((2, *model.shape))),)
    names = {"input_names": ["rows"], "output_names": [ONLY], "dynamic_axes": {"rows": {0: "n"}, ONLY: {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(for_answering(model.module), example, buffer, dynamo=False, **names)
    return buffer.getvalue()


def _first_step(model: Any) -> Any:
    return _first_step(model.steps[0][1]) if hasattr(model, "steps") else model


def _of_scikit_learn(model: Any, ports: Sequence[Port], one_matrix: bool, takes_texts: bool) -> bytes:
    skl2onnx = import_skl2onnx()
    from skl2onnx.common import data_types

    def tensor(kind: ColumnType) -> Any:
        if kind.holds_words:
            return data_types.StringTensorType([None] if takes_texts else [None, 1])
        is_code = kind.kind in ("integer", "boolean") and kind.levels
        return (data_types.Int64TensorType if is_code else data_types.FloatTensorType)([None, 1])

    if one_matrix:
        inputs = [("rows", data_types.FloatTensorType([None, len(ports)]))]
    else:
        inputs = [(port.name, tensor(port.type)) for port in ports]
    _teach_boosters(skl2onnx)
    with _without_feature_names(last_step(model)), _with_booleans_as_integers():
        # A graph with no name gets a random one, and would count as a new model at every visit.
        graph = skl2onnx.convert_sklearn(model, "model", inputs, target_opset=OPSETS)
    _mend_gaps(graph, last_step(getattr(model, "best_estimator_", model)))
    return bytes(graph.SerializeToString())


def import_skl2onnx() -> Any:
    """It imports classes that scikit-learn has since removed. Stand-ins take their place while it does."""
    require_onnx()
    if "skl2onnx" in sys.modules:
        return sys.modules["skl2onnx"]
    linear = importlib.import_module("sklearn.linear_model")
    with contextlib.ExitStack() as stack:
        for name in REMOVED_FROM_SKLEARN:
            if not hasattr(linear, name):
                setattr(linear, name, type(name, (), {}))
                stack.callback(delattr, linear, name)
        return importlib.import_module("skl2onnx")


def _mend_gaps(graph: Any, model: Any) -> None:
    """skl2onnx sends every missing value to the right, whichever way a tree learned to send it."""
    trees = getattr(model, "estimators_", [model])
    nodes = [node for node in graph.graph.node if node.op_type.startswith("TreeEnsemble")]
    if len(nodes) != 1 or library_of(model) != "sklearn" or not all(hasattr(tree, "tree_") for tree in trees):
        return

    lists = {attribute.name: attribute for attribute in nodes[0].attribute}
    places = zip(lists["nodes_treeids"].ints, lists["nodes_nodeids"].ints, strict=True)
    goes_left = [np.array(tree.tree_.missing_go_to_left) for tree in trees]
    lists["nodes_missing_value_tracks_true"].ints[:] = [int(goes_left[tree][node]) for tree, node in places]


@contextlib.contextmanager
def _without_feature_names(model: Any) -> Any:
    """onnxmltools knows XGBoost's features only as f0, f1 and so on."""
    booster = model.get_booster() if descends_from(model, "xgboost") else None
    if booster is not None:
        model._Booster = _unnamed(booster)
    try:
        yield
    finally:
        if booster is not None:
            model._Booster = booster


@contextlib.contextmanager
def _with_booleans_as_integers() -> Any:
    """skl2onnx lists booleans among a tree's integers. protobuf 7 refuses them, and onnx casts them only since 1.24."""
    helper = require_onnx()[0].helper
    original = helper.make_attribute

    def make_attribute(key: str, value: Any, *args: Any, **options: Any) -> Any:
        value = list(map(int, value)) if key == "nodes_missing_value_tracks_true" else value
        return original(key, value, *args, **options)

    helper.make_attribute = make_attribute
    try:
        yield
    finally:
        helper.make_attribute = original


def _unnamed(booster: Any) -> Any:
    """onnxmltools reads a dump of the trees, which leaves out or rounds the thresholds of booleans and integers."""
    copy = booster.copy()
    copy.feature_names = None
    copy.feature_types = booster.feature_types and ["c" if kind == "c" else "q" for kind in booster.feature_types]
    return copy


def _teach_boosters(skl2onnx: Any) -> None:
    """skl2onnx converts XGBoost's and LightGBM's models in a pipeline once it is given onnxmltools' converters."""
    from skl2onnx.common import shape_calculator as shapes

    tasks = {
        "Regressor": (shapes.calculate_linear_regressor_output_shapes, {"split": None}),
        "Classifier": (
            shapes.calculate_linear_classifier_output_shapes,
            {"nocl": [True, False], "zipmap": [True, False]},
        ),
    }
    for library, prefix, module in (("xgboost", "XGB", "XGBoost"), ("lightgbm", "LGBM", "LightGbm")):
        if library not in sys.modules:
            continue
        converters = importlib.import_module(f"onnxmltools.convert.{library}.operator_converters.{module}")
        for task, (shape, options) in tasks.items():
            kind, convert = getattr(sys.modules[library], prefix + task), getattr(converters, f"convert_{library}")
            skl2onnx.update_registered_converter(kind, prefix + task, shape, convert, options=options)


def _of_booster(model: Any, library: str, ports: Sequence[Port]) -> bytes:
    onnx, _ = require_onnx()
    if library == "catboost":
        if any(port.type.holds_words for port in ports) or model.get_cat_feature_indices():
            raise ModelFailure("CatBoost exports no categorical or text features")
        with TemporaryDirectory() as folder:
            model.save_model(f"{folder}/model.onnx", format="onnx")
            return Path(folder, "model.onnx").read_bytes()

    import_skl2onnx()  # onnxmltools imports it
    tools = importlib.import_module("onnxmltools")
    matrix = importlib.import_module("onnxmltools.convert.common.data_types").FloatTensorType([None, len(ports)])
    if library == "xgboost":
        booster = trees_in_use(model.get_booster() if hasattr(model, "get_booster") else model)
        graph = tools.convert_xgboost(_unnamed(booster), "model", [("rows", matrix)])
    else:
        graph = tools.convert_lightgbm(getattr(model, "booster_", model), "model", [("rows", matrix)], zipmap=False)
    if any(port.type.kind == "category" for port in ports):
        _code_categories(onnx, graph, ports)
    return bytes(graph.SerializeToString())


def _code_categories(onnx: Any, model: Any, ports: Sequence[Port]) -> None:
    """Put an input for each column in front of the matrix of codes that the trees take. What is unknown is a gap."""
    helper, inputs, nodes, parts = onnx.helper, [], [], []
    for place, port in enumerate(ports):
        name, words = f"column{place}", port.type.holds_words
        inputs.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.STRING if words else onnx.TensorProto.FLOAT, [None, 1])
        )
        if port.type.kind == "category":
            levels = port.type.levels
            keys = {"keys_strings": list(map(label, levels))} if words else {"keys_floats": list(map(float, levels))}
            codes = {"values_floats": list(map(float, range(len(levels)))), "default_float": np.nan}
            nodes.append(
                helper.make_node("LabelEncoder", [name], [f"codes{place}"], domain="ai.onnx.ml", **keys, **codes)
            )
        parts.append(f"codes{place}" if port.type.kind == "category" else name)
    nodes += [helper.make_node("Concat", parts, ["rows"], axis=1), *model.graph.node]

    graph = helper.make_graph(nodes, "model", inputs, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    versions = {"": 9} | {entry.domain: entry.version for entry in model.opset_import} | {"ai.onnx.ml": 2}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in versions.items())
    model.ir_version = max(model.ir_version, 4)
