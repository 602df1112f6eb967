"""What an ONNX graph says of its outputs, read without running it."""

import json
from typing import Any

from peerfuse.experts.onnx.graph import CARRIERS, inputs_of, require_onnx
from peerfuse.experts.outputs.ending import Operator, ending
from peerfuse.experts.outputs.meaning import Meaning
from peerfuse.experts.outputs.source import Says

MEANING = "peerfuse.meaning"  # the key in a shared graph's metadata
COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# The operator that a model's `post_transform` amounts to. TreeEnsemble gives it as a number.
TRANSFORMS = {b"SOFTMAX": "Softmax", b"SOFTMAX_ZERO": "Softmax", b"LOGISTIC": "Sigmoid", 1: "Softmax", 2: "Sigmoid"}


def with_meaning(data: bytes, meaning: Meaning) -> bytes:
    """The graph with its site's word on its outputs, so that it is read the same way wherever it goes."""
    onnx, _ = require_onnx()
    model = onnx.load_from_string(data)
    others = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, others | {MEANING: meaning.model_dump_json()})
    return bytes(model.SerializeToString())


def written_meaning(model: Any) -> Meaning | None:
    return next((Meaning.model_validate_json(e.value) for e in model.metadata_props if e.key == MEANING), None)


def last_operators_say(model: Any, output: str) -> Says | None:
    makers = {name: node for node in model.graph.node for name in node.output}
    varying = {entry.name for entry in inputs_of(model)}
    for node in model.graph.node:
        if not varying.isdisjoint(node.input) and node.op_type != "Shape":
            varying.update(node.output)

    def maker_of(name: str) -> Operator:
        if name not in makers:
            return Operator("Input", ())
        return Operator(_acts_as(makers[name]), [each for each in makers[name].input if each in varying])

    return ending(output, maker_of)


def _acts_as(node: Any) -> str:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    transform = attributes.get("post_transform")
    squashed = transform and TRANSFORMS.get(transform.s or transform.i)
    if node.op_type.endswith("Classifier") and (squashed or "prob_a" in attributes):
        return "Softmax"
    return str(squashed or node.op_type)


def listed_classes(model: Any, label_output: str | None) -> list[Any] | None:
    """From its metadata, from the table that its labels are looked up in, or from a classifier or ZipMap in it."""
    for entry in model.metadata_props:
        if entry.key == "classes":
            return list(json.loads(entry.value))
    last = _maker(model, label_output)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    if last is not None and last.op_type in ("ArrayFeatureExtractor", "Gather") and last.input[0] in tensors:
        return list(require_onnx()[0].numpy_helper.to_array(tensors[last.input[0]]).ravel().tolist())
    for node in reversed(model.graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                return list(attribute.ints) or [name.decode() for name in attribute.strings]
    return None


def counted_classes(model: Any, label_output: str) -> list[int] | None:
    """0, 1, 2... for a label that is the place of the highest score, or whether a score passes a threshold."""
    last = _maker(model, label_output)
    if last is None or last.op_type not in ("ArgMax", *COMPARISONS):
        return None
    if last.op_type in COMPARISONS:
        return [0, 1]
    graph = require_onnx()[0].shape_inference.infer_shapes(model).graph
    known = (*graph.value_info, *graph.input, *graph.output)
    axes = next((entry.type.tensor_type.shape.dim for entry in known if entry.name == last.input[0]), None)
    return list(range(axes[-1].dim_value)) or None if axes else None


def _maker(model: Any, name: str | None) -> Any:
    """The last node that does more to this value than carry it."""
    constants = {tensor.name for tensor in model.graph.initializer}
    for node in reversed(model.graph.node):
        if name in node.output:
            if node.op_type not in CARRIERS or node.input[0] in constants:
                return node
            name = node.input[0]
    return None
