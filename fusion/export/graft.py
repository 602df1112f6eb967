"""Making a site's graph part of another, and reading its outputs by their meaning."""

import math
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.expert import ModelFailure
from peerfuse.experts.onnx.graph import inputs_of, row_shape
from peerfuse.experts.onnx.sandbox import GraphOverran, Sandbox
from peerfuse.experts.outputs.meaning import EXACT, ROUNDING, Meaning
from peerfuse.fusion.export.graph import DOUBLE, FLOAT, INT64, ML, STRING, Graph, Tensor
from peerfuse.fusion.export.trees import with_older_trees

FLOAT16 = 10
FRACTIONAL = (FLOAT16, FLOAT, DOUBLE)


class Graft:
    """A graph that becomes part of `host`. Make all of a host's grafts before joining any, to settle the opsets."""

    def __init__(self, host: Graph, data: bytes, meaning: Meaning) -> None:
        self._host, self._meaning, self._prefix = host, meaning, host.fresh_name() + "/"
        self._model = with_older_trees(host.onnx.load_from_string(data))
        for opset in self._model.opset_import:
            domain = "" if opset.domain == "ai.onnx" else opset.domain
            host.opsets[domain] = max(opset.version, host.opsets.get(domain, 0))

    def column_kinds(self, count: int) -> list[int]:
        """For each of the columns that it takes: STRING or DOUBLE."""
        ports = inputs_of(self._model)
        kinds = [STRING if _kind(port) == STRING else DOUBLE for port in ports]
        return [kind for kind, width in zip(kinds, _widths(ports, count), strict=True) for _ in range(width)]

    def join(self, columns: list[Tensor]) -> Tensor:
        """Its probabilities, or its predictions if there are no classes. A row that it can't take has NaN."""
        host, model = self._host, self._renamed()
        ports, refused = inputs_of(model), []
        ends = np.cumsum(_widths(ports, len(columns)))
        for port, start, end in zip(ports, [0, *ends], ends, strict=False):
            refused += self._feed(port, host.beside(columns[start:end]))

        host.nodes += [node for node in model.graph.node if node.op_type != "ZipMap"]
        host.constants += model.graph.initializer
        host.functions += model.functions

        out = self._read(model)
        for rows in refused:
            out = host.unless(rows, out)
        return out

    def _renamed(self) -> Any:
        """In the host's opset, and with names that no other part has."""
        host, model = self._host, self._model
        versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        if versions and max(versions) != host.opsets[""]:
            model = host.onnx.version_converter.convert_version(model, host.opsets[""])
        return host.onnx.compose.add_prefix(model, self._prefix, rename_functions=False)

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

    def _read(self, model: Any) -> Tensor:
        """As `Meaning.read`."""
        host, meaning, count = self._host, self._meaning, len(self._meaning.classes)
        unzipped = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "ZipMap"}
        names = [unzipped.get(self._prefix + name, self._prefix + name) for name in meaning.outputs]
        if meaning.kind == "label":
            return self._one_hot(names[0])
        values = host.beside([host.op("Flatten", host.cast(name), axis=1) for name in names])
        if meaning.kind == "number":
            return values

        if count == 2:  # one column is that of the second class, so the first is made, and dropped if it was there
            first = host.op("Mul", values, 0.0) if meaning.kind == "logits" else host.op("Sub", 1.0, values)
            values = host.op("Slice", host.beside([first, values]), [-2], [np.iinfo(np.int64).max], [1])
        if meaning.kind == "logits":
            return host.probabilities(values)
        total = host.row_sums(values)
        is_exact = host.op("LessOrEqual", host.op("Abs", host.op("Sub", total, 1.0)), EXACT)
        outside = host.op("Or", host.op("Less", values, -ROUNDING), host.op("Greater", values, 1 + EXACT))
        scaled = host.op("Where", is_exact, values, host.op("Div", values, total))
        return host.clip(host.unless(outside, scaled), 0, np.inf)

    def _one_hot(self, output: Tensor) -> Tensor:
        host, listed = self._host, self._meaning.classes
        named = host.op("Reshape", output, [-1, 1])
        if not isinstance(listed[0], str):
            return host.cast(host.op("Equal", host.cast(named, INT64), np.array(listed, np.int64)))
        table = {"keys_strings": list(listed), "values_int64s": list(range(len(listed)))}
        places = host.op("LabelEncoder", named, domain=ML, **table)  # type: ignore[arg-type]
        return host.cast(host.op("Equal", places, np.arange(len(listed))))


def graft_of(host: Graph, data: Array, classes: int, sandbox: Sandbox) -> Graft:
    try:
        return Graft(host, data.tobytes(), sandbox.meaning(data.tobytes(), classes or 1))
    except (ModelFailure, GraphOverran) as failure:
        raise InputError(f"one of its graphs can't be opened: {failure}") from None


def _kind(port: Any) -> int:
    return int(port.type.tensor_type.elem_type)


def _widths(ports: list[Any], columns: int) -> list[int]:
    """How many of the columns each input takes."""
    return [columns] if len(ports) == 1 else [math.prod(row_shape(port) or ()) for port in ports]
