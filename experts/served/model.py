"""A model on a server that speaks the Open Inference Protocol, such as KServe, MLServer or Triton."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.contract import Adapted
from peerfuse.experts.adapters.model_server import ModelServer, ServerError
from peerfuse.experts.adapters.tensors import DTYPES, Tensor, TensorSpec
from peerfuse.tables.names import label
from peerfuse.tables.types import BOOLEAN, INTEGER, LABEL, NUMBER, is_number

TYPES = {"b": BOOLEAN, "i": INTEGER, "u": INTEGER, "f": NUMBER, "O": LABEL}  # by NumPy's kind
ONLY_INPUT = "input-0"  # the name that MLServer's and KServe's own examples use


class _Metadata(BaseModel):
    inputs: list[TensorSpec] | None = None
    outputs: list[TensorSpec] | None = None


class _Reply(BaseModel):
    outputs: list[Tensor]


@dataclass(frozen=True)
class Served:
    """Triton always lists a model's inputs and outputs. The others often list none."""

    server: ModelServer
    inputs: list[TensorSpec]
    outputs: list[str]
    full_row: pd.DataFrame | None = None  # one that the model is known to take

    def infer(self, rows: Any, outputs: list[str] | None = None) -> dict[str, Array]:
        """Those outputs, or else the server's usual ones, each with a row for each of `rows`."""
        sent = self._with_company(rows)
        request = _as_listed(sent, self.inputs) if self.inputs else _as_they_are(sent)
        if outputs:
            request["outputs"] = [{"name": name} for name in outputs]
        try:
            tensors = _Reply.model_validate_json(self.server.post("/infer", request)).outputs
            return {tensor.name: tensor.array().reshape(len(sent), -1)[: len(rows)] for tensor in tensors}
        except ValueError:
            raise ServerError("its server's answer is not a tensor with an entry for each row") from None

    def _with_company(self, rows: Any) -> Any:
        """MLServer reads a gap among words as NaN, but as None in a column of nothing else, and encoders can tell."""
        if self.full_row is not None and isinstance(rows, pd.DataFrame) and rows.isna().all().any():
            return pd.concat([rows, self.full_row])
        return rows


def read(address: str, token_file: Path | None) -> Served:
    server = ModelServer(address, token_file)
    try:
        metadata = _Metadata.model_validate_json(server.get())
    except ServerError as error:
        raise InputError(f"the model {address} won't load: {error}{error.remedy}") from None
    except ValidationError:
        raise InputError(f"{address} gives no model's metadata; the address must end in /v2/models/NAME") from None
    return Served(server, metadata.inputs or [], [output.name for output in metadata.outputs or ()])


def adapt(model: Served) -> Adapted:
    inputs = model.inputs
    if not inputs:
        return Adapted(model, forms=("frame", "floats", "array"), opaque=True)

    types = [TYPES[DTYPES[spec.datatype].kind] for spec in inputs]
    if all(math.prod(spec.shape[1:]) == 1 for spec in inputs):
        names = tuple(spec.name for spec in inputs) if len(inputs) > 1 else None
        return Adapted(model, names, len(inputs), types=dict(enumerate(types)), forms=("frame",))
    if len(inputs) > 1:
        raise InputError("the served model has several inputs, and not of one column each; serve it with one for all")

    shape = tuple(inputs[0].shape[1:])
    if min(shape) < 1:
        return Adapted(model, forms=("array",))
    if len(shape) > 1:
        return Adapted(model, shape=shape, forms=("array",))
    return Adapted(model, width=shape[0], types=dict.fromkeys(range(shape[0]), types[0]), forms=("array",))


def _as_they_are(rows: Any) -> dict[str, Any]:
    """The content types tell MLServer and KServe to make a DataFrame of the columns again."""
    if not isinstance(rows, pd.DataFrame):
        return {"inputs": [_tensor(ONLY_INPUT, _typed(rows))]}
    inputs = [_tensor(str(name), _typed(column.to_numpy())) for name, column in rows.items()]
    return {"inputs": inputs, "parameters": {"content_type": "pd"}}


def _as_listed(rows: Any, specs: list[TensorSpec]) -> dict[str, Any]:
    parts = [column.to_numpy() for _, column in rows.items()] if isinstance(rows, pd.DataFrame) else [rows]
    inputs = []
    for spec, values in zip(specs, parts, strict=True):
        if min(spec.shape[1:], default=1) > 0:
            values = values.reshape(len(values), *spec.shape[1:])
        inputs.append(_tensor(spec.name, _cast(values, spec)))
    return {"inputs": inputs, **({"parameters": {"content_type": "pd"}} if len(specs) > 1 else {})}


def _tensor(name: str, values: Array) -> dict[str, Any]:
    tensor = Tensor.of(name, values)
    if tensor.datatype == "BYTES":
        tensor.parameters = {"content_type": "str"}
    return tensor.model_dump(exclude_none=True)


def _typed(values: Array) -> Array:
    """Integers or booleans with a gap among them come as objects, and go as floats."""
    if values.dtype.kind in "fiub":
        return values
    given = values[~pd.isna(values)]
    return values.astype(np.float64) if len(given) and all(map(is_number, given)) else _as_words(values)


def _as_words(values: Array) -> Array:
    words = [None if pd.isna(value) else label(value) for value in values.flat]
    return np.array(words, dtype=object).reshape(values.shape)


def _cast(values: Array, spec: TensorSpec) -> Array:
    dtype = DTYPES[spec.datatype]
    if dtype.kind == "O":
        return _as_words(values)
    if dtype.kind == "f":
        return values.astype(dtype)
    if pd.isna(values).any() or ((cast := values.astype(dtype)) != values).any():
        raise ValueError(f"input {spec.name} takes only values of the type {spec.datatype}, and no gap")
    return np.asarray(cast)
