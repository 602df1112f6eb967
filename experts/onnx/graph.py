"""What an ONNX graph says of itself, read without running it."""

from pathlib import Path
from typing import Any

from peerfuse.errors import InputError
from peerfuse.tables.types import BOOLEAN, INTEGER, LABEL, NUMBER, TEXT, ColumnType

# These hand on the values that they are given, in another shape or selection.
CARRIERS = {"Identity", "Reshape", "Cast", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Gather", "Slice", "Where"}
TENSOR_TYPES = {8: LABEL, 9: BOOLEAN, **dict.fromkeys((2, 3, 4, 5, 6, 7, 12, 13), INTEGER)}  # by TensorProto's codes


def require_onnx() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise InputError('ONNX models need an extra: pip install "peerfuse[onnx]"') from None
    return onnx, onnxruntime


def parts_of(message: Any) -> Any:
    """The message, and every message inside it at any depth."""
    pending = [message]
    while pending:
        yield (part := pending.pop())
        for field, value in part.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value


def weight_files(path: Path) -> list[Path]:
    """The files beside the graph in which it keeps its tensors."""
    onnx, _ = require_onnx()
    tensors = [
        part for part in parts_of(onnx.load(path, load_external_data=False)) if isinstance(part, onnx.TensorProto)
    ]
    places = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [path.parent / place for place in sorted(places)]


def inputs_of(model: Any) -> list[Any]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in constants]


def row_shape(entry: Any) -> tuple[int, ...] | None:
    """Of one row of an input, if it is fixed."""
    sizes = tuple(axis.dim_value for axis in entry.type.tensor_type.shape.dim[1:])
    return sizes if entry.type.tensor_type.HasField("shape") and all(sizes) else None


def input_type(model: Any, entry: Any) -> ColumnType:
    """For strings, the levels are those of the encoders that the input reaches."""
    kind = TENSOR_TYPES.get(entry.type.tensor_type.elem_type, NUMBER)
    if kind != LABEL:
        return kind

    reached, levels = {entry.name}, dict[str, None]()
    for node in model.graph.node:
        if reached.isdisjoint(node.input):
            continue
        if node.op_type in ("StringNormalizer", "Tokenizer", "StringSplit"):
            return ColumnType("text", ("",), literal=True)
        if node.op_type in CARRIERS or node.op_type == "ArrayFeatureExtractor":
            reached.update(node.output)
        for attribute in node.attribute:
            if attribute.name in ("cats_strings", "keys_strings"):
                levels |= dict.fromkeys(word.decode() for word in attribute.strings if word)
    return ColumnType("label", tuple(levels)) if levels else TEXT
