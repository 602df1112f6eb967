"""The Open Inference Protocol's one route that predicts: tensors to rows, and the columns of `predict` to tensors."""

import base64
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.served import binary
from peerfuse.experts.served.tensors import Tensor, datatype_of
from peerfuse.launcher.serve.gateway import Gateway, aside_if_heavy, collect_remarks
from peerfuse.launcher.serve.guards import Refusal
from peerfuse.launcher.serve.messages import PREDICTION_ERRORS, Endpoint, check, encode, json_response, parse
from peerfuse.launcher.serve.routes.predict import rows_of_columns
from peerfuse.launcher.serve.service import Answer, Options, Signature
from peerfuse.tables.files.grid import MAX_COLUMNS
from peerfuse.tables.names import no_label
from peerfuse.tables.rows import Rows

NO_SUCH_MODEL = {404: "No model has that name"}
VERSION = "1"
PLAIN_CONTENT = (None, "np", "pd", "str", "datetime")  # the tensor's values are then what they seem


class RequestedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = Field(None, description="The options of /predict. Others are ignored.")
    inputs: list[Tensor] = Field(
        min_length=1, max_length=MAX_COLUMNS, description="One tensor for each column, or one for all the rows."
    )
    outputs: list[RequestedOutput] | None = Field(None, max_length=MAX_COLUMNS, description="By default, all.")


class InferenceResponse(BaseModel):
    model_config = {"protected_namespaces": ()}

    model_name: str
    id: str | None = None
    parameters: dict[str, str]
    outputs: list[Tensor]


async def infer(gateway: Gateway, request: Request) -> Response:
    """Predict, by the Open Inference Protocol."""
    name, remarks = model_name(gateway, request), collect_remarks()
    async with gateway.admitted(request) as body:
        asked, rows = await aside_if_heavy(body, _read, gateway, body, request.headers.get(binary.JSON_LENGTH))
        given = {key: value for key, value in (asked.parameters or {}).items() if key in Options.model_fields}
        answer = await gateway.predict(rows, check(Options, given))
        return await aside_if_heavy(body, _write, name, asked, answer, remarks)


def with_versions(endpoint: Endpoint) -> list[Endpoint]:
    """A route of the model, with and without a version in its path."""
    return [endpoint, replace(endpoint, path=endpoint.path.replace("{name}", "{name}/versions/{version}"))]


ENDPOINTS = with_versions(
    Endpoint(
        "POST",
        "/v2/models/{name}/infer",
        infer,
        InferenceRequest,
        InferenceResponse,
        also="application/octet-stream",
        errors=PREDICTION_ERRORS | NO_SUCH_MODEL,
    )
)


def model_name(gateway: Gateway, request: Request) -> str:
    if request.path_params["name"] != (name := gateway.service.name):
        raise Refusal(404, f"there is no such model here; this gateway serves {name!r}")
    if request.path_params.get("version", VERSION) != VERSION:
        raise Refusal(404, f"the only version of {name!r} here is {VERSION}")
    return name


def _read(gateway: Gateway, body: bytes, json_length: str | None) -> tuple[InferenceRequest, Rows]:
    head, rest = binary.split(body, json_length)
    asked = parse(InferenceRequest, head)
    gateway.limits.check_table(max(tensor.shape[0] for tensor in asked.inputs))
    arrays = list(map(_decoded, asked.inputs, binary.read_arrays(asked.inputs, rest)))

    names = [tensor.name for tensor in asked.inputs]
    signature = gateway.outlook.signature
    has_no_names = signature is not None and not signature.columns
    if len(arrays) == 1 and (has_no_names or arrays[0].size > len(arrays[0])):
        return asked, _rows_of_one(arrays[0])
    return asked, _rows_of_each(names, arrays, signature)


def _decoded(tensor: Tensor, array: Array) -> Array:
    """MLServer's clients say how they have encoded a tensor."""
    content_type = (tensor.parameters or {}).get("content_type")
    if content_type in PLAIN_CONTENT:
        return array
    if content_type != "base64":
        raise InputError(f"the tensor {tensor.name!r} has a content_type that is not base64, str, datetime, np or pd")
    try:
        texts = [None if cell is None else base64.b64decode(cell, validate=True).decode() for cell in array.flat]
    except (ValueError, TypeError):
        raise InputError(f"the tensor {tensor.name!r} is not UTF-8 text in base64, as its content_type says") from None
    return np.array(texts, dtype=object).reshape(array.shape)


def _rows_of_one(array: Array) -> Rows:
    if array.dtype != object:
        return Rows.of(array.reshape(-1, 1) if array.ndim == 1 else array)
    if array.ndim > 2:
        raise InputError("a tensor of three axes or more must hold numbers, and only floats may have gaps")
    if array.size == len(array) and any(isinstance(value, str) for value in array.flat):
        return Rows.of(array.ravel())
    columns = array.reshape(len(array), -1).T.tolist()
    return rows_of_columns({str(place): values for place, values in enumerate(columns)}, named=False)


def _rows_of_each(names: list[str], arrays: list[Array], signature: Signature | None) -> Rows:
    columns: dict[str, list[Any]] = {}
    count = len(arrays[0])
    for name, array in zip(names, arrays, strict=True):
        if name in columns:
            raise InputError(f"two tensors are called {name!r}")
        if not len(array) == array.size == count:
            raise InputError(f"the column {name!r} has the shape {list(array.shape)}, not [{count}] or [{count}, 1]")
        columns[name] = array.ravel().tolist()
    return rows_of_columns(columns, signature)


def _write(name: str, asked: InferenceRequest, answer: Answer, remarks: list[str]) -> Response:
    all_binary = (asked.parameters or {}).get("binary_data_output", False)
    wanted = {output.name: output.parameters or {} for output in asked.outputs or ()}
    outputs, tails = [], []
    for output in wanted or answer.columns:
        array = _output(answer, output)
        tensor: dict[str, Any] = {"name": output, "datatype": datatype_of(array), "shape": array.shape}
        if wanted.get(output, {}).get("binary_data", all_binary):
            tails.append(binary.to_bytes(array))
            outputs.append(tensor | {"parameters": {binary.SIZE: len(tails[-1])}})
        else:
            outputs.append(tensor | {"data": array.tolist()})

    parameters = {
        "rule": answer.rule,
        "contributors": ",".join(answer.contributors),
        "missing": ",".join(answer.missing),
        "job": answer.provenance.get("job"),
        "models": encode(answer.provenance["models"]).decode() if answer.provenance else None,
        "warnings": "\n".join(remarks),
    }
    content = {
        "model_name": name,
        **({} if asked.id is None else {"id": asked.id}),
        "parameters": {key: value for key, value in parameters.items() if value},
        "outputs": outputs,
    }
    if not tails:
        return json_response(content)
    head = encode(content)
    headers = {binary.JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *tails]), headers=headers, media_type="application/octet-stream")


def _output(answer: Answer, name: str) -> Array:
    """A row with no prediction has NaN or, among classes, a value of their type that is none of them."""
    if name == "unfamiliar" and answer.unfamiliar is not None:
        return answer.unfamiliar
    if name not in answer.columns:
        raise InputError(f"there is no output {name[:100]!r}; choose from {', '.join(answer.columns)}")
    column = answer.columns[name]
    if name == "voters":
        return column.astype(np.int64)
    if (classes := answer.classes.get(name)) is None or column.dtype != object:
        return column
    dtype = {"U": object, "b": np.int64}.get(classes.dtype.kind, classes.dtype)
    return np.where(pd.isna(column), no_label(classes), column).astype(dtype)
