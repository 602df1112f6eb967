"""Making a site's graph part of another, and reading its outputs as `OnnxModel` does."""

import math
from typing import Any

import numpy as np

from peerfuse.errors import InputError
from peerfuse.experts.adapters.onnx_graph import inputs_of, listed_classes, row_shape
from peerfuse.fusion.export.graph import DOUBLE, FLOAT, INT64, ML, STRING, Graph, Tensor
from peerfuse.fusion.export.linear import probabilities

FLOAT16 = 10
FRACTIONAL = (FLOAT16, FLOAT, DOUBLE)
RESHAPING = {"Identity", "Reshape", "Cast", "Flatten", "Squeeze", "ZipMap"}
NORMALISING = {"Softmax", "Sigmoid", "Exp", "Div", "Concat", "Normalizer", "LinearClassifier", "TreeEnsembleClassifier"}


class Graft:
    """A graph that becomes part of `host`. Make all of a host's grafts before joining any, to settle the opsets."""

    def __init__(self, host: Graph, data: bytes) -> None:
        self._host, self._model = host, host.onnx.load_from_string(data)
        for opset in self._model.opset_import:
            domain = "" if opset.domain == "ai.onnx" else opset.domain
            host.opsets[domain] = max(opset.version, host.opsets.get(domain, 0))

    def column_kinds(self, count: int) -> list[int]:
        """For each of the columns that it takes: STRING or DOUBLE."""
        ports = inputs_of(self._model)
        kinds = [STRING if _kind(port) == STRING else DOUBLE for port in ports]
        return [kind for kind, width in zip(kinds, _widths(ports, count), strict=True) for _ in range(width)]

    def join(self, columns: list[Tensor], classes: int, is_sure: bool = False) -> Tensor:
        """Its probabilities, or its predictions if there are no classes. A row that it can't take has NaN.

        If it `is_sure` of every row, its scores may be no probabilities, and the class that it names is used.
        """
        host, model = self._host, self._renamed()
        ports, refused = inputs_of(model), []
        ends = np.cumsum(_widths(ports, len(columns)))
        for port, start, end in zip(ports, [0, *ends], ends, strict=False):
            refused += self._feed(port, host.beside(columns[start:end]))

        host.nodes += [node for node in model.graph.node if node.op_type != "ZipMap"]
        host.constants += model.graph.initializer
        host.functions += model.functions

        out = self._probabilities(model, classes, is_sure) if classes else self._prediction(model)
        for rows in refused:
            out = host.unless(rows, out)
        return out

    def _renamed(self) -> Any:
        """In the host's opset, and with names that no other part has."""
        host, model = self._host, self._model
        versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        if versions and max(versions) != host.opsets[""]:
            model = host.onnx.version_converter.convert_version(model, host.opsets[""])
        return host.onnx.compose.add_prefix(model, host.fresh_name() + "/", rename_functions=False)

    def _feed(self, port: Any, values: Tensor) -> list[Tensor]:
        """Returns the rows that an input of whole numbers can't take, if it is one."""
        host, kind, refused = self._host, _kind(port), []
        if kind not in (STRING, *FRACTIONAL):
            is_whole = host.op("Equal", values, host.op("Floor", values))
            refused.append(host.op("Greater", host.row_sums(host.cast(host.op("Not", is_whole))), 0.0))
            values = host.op("Where", is_whole, values, 0.0)
        if kind != STRING:
            values = host.cast(values, kind)

        shape = row_shape(port)
        if shape is None:
            host.op("Identity", values, name=port.name)
        else:
            host.op("Reshape", values, [-1, *shape], name=port.name)
        return refused

    def _prediction(self, model: Any) -> Tensor:
        outputs = [port.name for port in model.graph.output if _kind(port) in FRACTIONAL]
        return self._matrix((outputs or [model.graph.output[0].name])[0], 1)

    def _probabilities(self, model: Any, classes: int, is_sure: bool) -> Tensor:
        host = self._host
        unzipped = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "ZipMap"}
        outputs = [port for port in model.graph.output if not port.name.endswith("/class_labels")]
        scores = [port for port in outputs if _kind(port) in FRACTIONAL or port.name in unzipped]
        label = next((port for port in outputs if port not in scores), None)

        if not scores or (label is not None and is_sure):
            return self._one_hot(model, label, classes)
        if len(scores) == classes:
            values = host.beside([self._matrix(port.name, 1) for port in scores])
        else:
            values = self._matrix(unzipped.get(scores[-1].name, scores[-1].name), classes)

        if label is None and _gives_logits(model, scores[-1].name):
            return probabilities(host, values)
        return host.clip(values, 0, np.inf)

    def _one_hot(self, model: Any, label: Any, classes: int) -> Tensor:
        host, listed = self._host, listed_classes(model, label.name) if label else None
        if listed is None:
            raise InputError("one of its graphs gives neither probabilities nor a listed class")
        named = host.op("Reshape", label.name, [-1, 1])
        if _kind(label) != STRING:
            return host.cast(host.op("Equal", host.cast(named, INT64), np.array(listed, np.int64)))
        table = {"keys_strings": listed, "values_int64s": list(range(classes))}
        places = host.op("LabelEncoder", named, domain=ML, **table)  # type: ignore[arg-type]
        return host.cast(host.op("Equal", places, np.arange(classes)))

    def _matrix(self, tensor: Tensor, width: int) -> Tensor:
        return self._host.op("Reshape", self._host.cast(tensor), [-1, width])


def _gives_logits(model: Any, output: str) -> bool:
    """By the operator that makes the output. If this errs, the check against the original fails."""
    makers = {name: node for node in model.graph.node for name in node.output}
    while output in makers and makers[output].op_type in RESHAPING:
        output = makers.pop(output).input[0]
    return output not in makers or makers[output].op_type not in NORMALISING


def _kind(port: Any) -> int:
    return int(port.type.tensor_type.elem_type)


def _widths(ports: list[Any], columns: int) -> list[int]:
    """How many of the columns each input takes."""
    return [columns] if len(ports) == 1 else [math.prod(row_shape(port) or ()) for port in ports]
