"""What a network's last operators make of its output, by their names in ONNX and in PyTorch's autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from peerfuse.experts.outputs.source import Says

LINEAR = """
    MatMul Gemm Einsum Conv FusedMatMul FusedGemm MatMulInteger MatMulNBits QGemm QLinearMatMul QLinearConv ConvInteger
    Log LogSoftmax BatchNormalization LayerNormalization LinearClassifier Input
    Addmm Addmv Mm Mv Bmm Linear Convolution NativeBatchNorm NativeLayerNorm Embedding EmbeddingBag AccumulateGrad
"""
DECIDING: dict[str, Says] = {
    **dict.fromkeys(LINEAR.split(), "linear"),
    **dict.fromkeys(("Softmax", "QLinearSoftmax", "TreeEnsembleClassifier"), "probabilities"),
    **dict.fromkeys(("Sigmoid", "QLinearSigmoid"), "share"),
    **dict.fromkeys(("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor"), "number"),
}
# These move, round, scale or join their inputs, and leave them the kind of thing that they were.
PASSING_ON = """
    Identity Reshape Cast Flatten Squeeze Unsqueeze Transpose Concat Gather Slice Split Dropout ZipMap Normalizer
    QuantizeLinear DequantizeLinear Round Neg Add Sub Mul Div Sum Mean ReduceMean QLinearAdd
    Relu GlobalAveragePool AveragePool MaxPool
    View UnsafeView ReshapeAlias Alias Clone ToCopy Permute T Cat Stack Select Rsub AdaptiveAvgPool2D AvgPool2D
"""
PASSING = frozenset(PASSING_ON.split())


class Operator(NamedTuple):
    name: str
    inputs: Sequence[Any]  # those that depend on the rows


def ending(output: Any, maker_of: Callable[[Any], Operator]) -> Says | None:
    """None unless every path back from the output comes to the same kind of deciding operator."""
    found, pending, seen = set[Says | None](), [output], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        name, inputs = maker_of(value)
        if name in PASSING and not (name == "Div" and len(inputs) > 1):  # to divide by a sum is to normalise
            pending += inputs
        else:
            found.add(DECIDING.get(name))
    return found.pop() if len(found) == 1 else None
