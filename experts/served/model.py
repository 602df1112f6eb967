"""A model on a server that speaks the Open Inference Protocol, such as KServe, MLServer or Triton."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.adapters.base import Adapted
from peerfuse.experts.outputs.source import Output, Source, Trial
from peerfuse.experts.served import binary
from peerfuse.experts.served.http import ModelServer, ServerError
from peerfuse.experts.served.tensors import DTYPES, Tensor, TensorSpec, datatype_of
from peerfuse.tables.names import label
from peerfuse.tables.types import BOOLEAN, INTEGER, LABEL, NUMBER, is_number

TYPES = {"b": BOOLEAN, "i": INTEGER, "u": INTEGER, "f": NUMBER, "O": LABEL}  # by NumPy's kind
ONLY_INPUT = "input-0"  # the name that MLServer's and KServe's own examples use
PROBABILITIES = "predict_proba"  # which MLServer gives only if it is asked for
REFUSALS = (400, 404, 405, 422, 500, 501)  # of what was asked for. Any other status is an outage


class _Metadata(BaseModel):
    inputs: list[TensorSpec] | None = None
    outputs: list[TensorSpec] | None = None


class _Reply(BaseModel):
    outputs: list[Tensor]


class _TritonConfig(BaseModel):
    max_batch_size: int = Field(ge=0)  # 0 sets no limit


@dataclass
class Served(Source):
    """Triton always lists a model's inputs and outputs. The others often list none."""

    server: ModelServer
    inputs: list[TensorSpec]
    listed: list[str]  # the outputs
    triton: _TritonConfig | None = None
    full_row: pd.DataFrame | None = None  # one that the model is known to take

    def outputs(self, trial: Trial) -> list[Output]:
        return [Output.seen(name, values) for name, values in trial(self._all_outputs).items()]

    def _all_outputs(self, rows: Any) -> dict[str, Array]:
        said = self.infer(rows, self.listed)
        try:
            said |= {} if self.listed else self.infer(rows, [PROBABILITIES])
        except ServerError as error:
            if error.status not in REFUSALS:
                raise
        if isinstance(rows, pd.DataFrame) and self.triton is None:
            self.full_row = rows[:1]
        return said

    def infer(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        """Those outputs, or else the server's usual ones, in as many requests as the model's batch size needs."""
        fixed = max(0, self.inputs[0].shape[0]) if self.inputs and self.inputs[0].shape else 0
        size = fixed or (self.triton and self.triton.max_batch_size) or len(rows)
        parts = []
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            sent = batch.take(np.arange(fixed) % len(batch), axis=0) if fixed else self._with_company(batch)
            parts.append({name: values[: len(batch)] for name, values in self._ask(sent, names).items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _ask(self, rows: Any, names: Sequence[str]) -> dict[str, Array]:
        tensors = _as_listed(rows, self.inputs) if self.inputs else _as_they_are(rows)
        request: dict[str, Any] = {"outputs": [{"name": name} for name in names]} if names else {}
        is_frame = len(self.inputs) > 1 if self.inputs else isinstance(rows, pd.DataFrame)
        body, json_length = (
            _in_binary(request, tensors) if self.triton else (_in_json(request, tensors, is_frame), None)
        )

        try:
            head, rest = binary.split(*self.server.post("/infer", body, json_length))
            outputs = _Reply.model_validate_json(head).outputs
            said = zip(outputs, binary.read_arrays(outputs, rest), strict=True)
            return {tensor.name: values.reshape(len(rows), -1) for tensor, values in said}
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
        triton = _triton_config(server) if metadata.inputs else None
    except ServerError as error:
        raise InputError(f"the model {address} won't load: {error}{error.remedy}") from None
    except ValidationError:
        raise InputError(f"{address} gives no model's metadata; the address must end in /v2/models/NAME") from None
    return Served(server, metadata.inputs or [], [output.name for output in metadata.outputs or ()], triton)


def _triton_config(server: ModelServer) -> _TritonConfig | None:
    """Only Triton has this route."""
    try:
        with contextlib.suppress(ValidationError):
            return _TritonConfig.model_validate_json(server.get("/config"))
    except ServerError as error:
        if error.status not in (*REFUSALS, 401, 403):  # a gateway may allow only the protocol's own routes
            raise
    return None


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


def _as_they_are(rows: Any) -> dict[str, Array]:
    if not isinstance(rows, pd.DataFrame):
        return {ONLY_INPUT: _typed(rows)}
    return {str(name): _typed(column.to_numpy()) for name, column in rows.items()}


def _as_listed(rows: Any, specs: list[TensorSpec]) -> dict[str, Array]:
    parts = [column.to_numpy() for _, column in rows.items()] if isinstance(rows, pd.DataFrame) else [rows]
    tensors = {}
    for spec, values in zip(specs, parts, strict=True):
        if min(spec.shape[1:], default=1) > 0:
            values = values.reshape(len(values), *spec.shape[1:])
        tensors[spec.name] = _cast(values, spec)
    return tensors


def _in_json(request: dict[str, Any], tensors: dict[str, Array], is_frame: bool) -> bytes:
    """The content types tell MLServer and KServe to make a DataFrame of the columns again."""
    request = request | ({"parameters": {"content_type": "pd"}} if is_frame else {})
    inputs = [Tensor.of(name, values) for name, values in tensors.items()]
    for tensor in inputs:
        tensor.parameters = {"content_type": "str"} if tensor.datatype == "BYTES" else None
    listed = [tensor.model_dump(exclude_none=True) for tensor in inputs]
    return to_json(request | {"inputs": listed}, inf_nan_mode="null")


def _in_binary(request: dict[str, Any], tensors: dict[str, Array]) -> tuple[bytes, int]:
    """The body, and the length of its JSON. In JSON, Triton takes no null and no FP16. A gap in text goes as ""."""
    inputs, contents = [], []
    for name, values in tensors.items():
        contents.append(binary.to_bytes(np.where(pd.isna(values), "", values) if values.dtype == object else values))
        described = {"name": name, "datatype": datatype_of(values), "shape": values.shape}
        inputs.append(described | {"parameters": {binary.SIZE: len(contents[-1])}})
    head = to_json(request | {"inputs": inputs, "parameters": {"binary_data_output": True}})
    return b"".join([head, *contents]), len(head)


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
