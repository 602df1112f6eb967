"""Building an ONNX graph: each operator is one call, which takes and gives the names of tensors."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.onnx.model import require_onnx
from peerfuse.fusion.pooled.columns import InputColumn
from peerfuse.fusion.runtime.model_file import ModelInfo
from peerfuse.tables.names import no_label, typed_labels
from peerfuse.tables.rows import Rows

Tensor = str
FLOAT, INT64, STRING, BOOL, DOUBLE = 1, 7, 8, 9, 11  # ONNX's codes
ML = "ai.onnx.ml"
OLDEST_OPSETS = {"": 17, ML: 3}
ROWS = "n"


class Said(NamedTuple):
    """A graph's answer, with a line for each row: probabilities, or one column of means and one of stds."""

    values: Tensor
    std: Tensor | None = None


class Draft(NamedTuple):
    """A model's graph, before it is checked."""

    said: Said
    trial: Rows  # made up, to check it on
    foreign: bool = False  # whether it holds a site's graph, which only a sandbox may run


class Graph:
    """All arithmetic is in doubles, on tensors with a line for each row."""

    def __init__(self, given: Rows | None) -> None:
        """`given` are rows that the user says the graph must take."""
        self.given = given
        self.onnx, _ = require_onnx()
        self.opsets = dict(OLDEST_OPSETS)
        self.inputs: dict[str, Any] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.functions: list[Any] = []
        self._numbers = itertools.count()

    def input(self, name: str, kind: int = DOUBLE, shape: Sequence[int] = (1,)) -> Tensor:
        port = self.onnx.helper.make_tensor_value_info(name, kind, [ROWS, *shape])
        if self.inputs.setdefault(name, port) != port:
            raise InputError(f"the column {name!r} is text in one part of the model and a number in another")
        return name

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> Tensor:
        """An input that is not a tensor's name is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or self.fresh_name()
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def fresh_name(self) -> str:
        return f"peerfuse/{next(self._numbers)}"

    def cast(self, tensor: Tensor, to: int = DOUBLE) -> Tensor:
        return self.op("Cast", tensor, to=to)

    def beside(self, tensors: Sequence[Tensor]) -> Tensor:
        return self.op("Concat", *tensors, axis=1)

    def row_sums(self, tensor: Tensor) -> Tensor:
        return self.op("ReduceSum", tensor, [1])

    def affine(self, tensor: Tensor, weights: Array, offset: Array | float) -> Tensor:
        return self.op("Add", self.op("MatMul", tensor, weights.astype(np.float64)), np.float64(offset))

    def standardised(self, tensor: Tensor, centre: Any, scale: Any) -> Tensor:
        return self.op("Div", self.op("Sub", tensor, np.float64(centre)), np.float64(scale))

    def rescaled(self, tensor: Tensor, centre: float, scale: float) -> Tensor:
        return self.op("Add", self.op("Mul", tensor, float(scale)), float(centre))

    def clip(self, tensor: Tensor, low: float, high: float) -> Tensor:
        """NaN stays NaN, which ONNX's own Clip doesn't promise."""
        raised = self.op("Where", self.op("Less", tensor, float(low)), float(low), tensor)
        return self.op("Where", self.op("Greater", tensor, float(high)), float(high), raised)

    def is_gap(self, tensor: Tensor) -> Tensor:
        return self.op("Not", self.op("Equal", tensor, tensor))

    def is_finite(self, tensor: Tensor) -> Tensor:
        """For each row, whether all its values are."""
        return self.op("Equal", self.row_sums(self.op("Sub", tensor, tensor)), 0.0)

    def unless(self, mistaken: Tensor, tensor: Tensor) -> Tensor:
        """With NaN in the rows that can't be answered."""
        return self.op("Where", mistaken, np.nan, tensor)

    def word_places(self, column: str, places: Mapping[str, int]) -> Tensor:
        """For each row, with -1 for a word that is not listed."""
        places = places or {"": -1}
        listed = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": -1}
        return self.op("LabelEncoder", self.input(column, STRING), domain=ML, **listed)  # type: ignore[arg-type]

    def given_words(self, column: str) -> list[str]:
        return sorted(set(pd.Series(self.given.words(column)).dropna()) - {""}) if self.given else []

    def level_places(self, column: InputColumn) -> Tensor:
        """As `InputColumn.places`. A graph can't compare loosely, so it lists the usual spellings of each word."""
        if column.kind == "codes":
            codes = np.array([float(level) for level in column.levels])
            matches = self.cast(self.op("Equal", self.input(column.name), codes))
            return self.cast(self.affine(matches, np.arange(1, len(codes) + 1)[:, None], -1.0), INT64)

        words = (*column.levels, *column.other_spellings, *self.given_words(column.name))
        usual = [each for word in words for each in (word, word.lower(), word.upper(), word.title(), word.capitalize())]
        return self.word_places(column.name, {word: column.place(word) for word in usual if column.place(word) >= 0})

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.unless(self.op("Not", self.is_finite(logits)), self.op("Softmax", logits, axis=1))

    def look_up(self, table: Array, places: Tensor) -> Tensor:
        """The table's line for each row. The place -1 is its last."""
        return self.op("Gather", table.astype(np.float64), self.op("Reshape", places, [-1]))

    def finished(self, said: Said, info: ModelInfo) -> bytes:
        """With the outputs `prediction`, and `std` or `probabilities`."""
        helper = self.onnx.helper
        outputs = self._class_outputs(said, info) if info.classes else self._number_outputs(said, info)
        if taken := [port.name for port in outputs if port.name in self.inputs]:
            raise InputError(f"a column is called {taken[0]!r}, as an output must be; `rename` it at the sites")

        inputs = [self.inputs.get(name) or self.inputs[self.input(name)] for name in info.columns or self.inputs]
        graph = helper.make_graph(self.nodes, info.target or "model", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        model = helper.make_model(graph, opset_imports=opsets, producer_name="peerfuse", functions=self.functions)
        model.ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        metadata = {"privacy": info.privacy.model_dump_json()} if info.privacy else {}
        if info.classes:
            metadata["classes"] = json.dumps(typed_labels(info.classes, info.text_labels).tolist())
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _number_outputs(self, said: Said, info: ModelInfo) -> list[Any]:
        self.op("Reshape", self.clip(said.values, *info.limits), [-1], name="prediction")
        self.op("Reshape", said.std, [-1], name="std")
        return [self.onnx.helper.make_tensor_value_info(name, DOUBLE, [ROWS]) for name in ("prediction", "std")]

    def _class_outputs(self, said: Said, info: ModelInfo) -> list[Any]:
        """A row with no answer has NaN for its probabilities, and `no_label` for its prediction."""
        labels = typed_labels(info.classes, info.text_labels)
        best = self.op("Where", self.is_finite(said.values), self.op("ArgMax", said.values, axis=1), len(labels))
        places = self.op("Reshape", best, [-1])
        self.op("Gather", np.append(labels, no_label(labels)), places, name="prediction")
        kind = self.constants[-1].data_type
        self.op("Identity", said.values, name="probabilities")

        port = self.onnx.helper.make_tensor_value_info
        return [port("prediction", kind, [ROWS]), port("probabilities", DOUBLE, [ROWS, len(labels)])]

    def _constant(self, value: Any) -> Tensor:
        array, name = np.asarray(value), self.fresh_name()
        self.constants.append(
            self.onnx.numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)
        )
        return name
