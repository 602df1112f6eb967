"""The routes that tell how the gateway is and what it serves: its own, and the Open Inference Protocol's."""

from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

import peerfuse
from peerfuse.errors import NoQuorum
from peerfuse.experts.served.tensors import Datatype, TensorSpec, datatype_of
from peerfuse.launcher.serve.gateway import Gateway
from peerfuse.launcher.serve.messages import Endpoint, json_response
from peerfuse.launcher.serve.routes.v2 import NO_SUCH_MODEL, VERSION, model_name, with_versions
from peerfuse.launcher.serve.service import Signature

NOT_READY = {503: "No quorum"}


class Liveness(BaseModel):
    live: bool


class Readiness(BaseModel):
    ready: bool
    name: str | None = None


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


async def live(gateway: Gateway, request: Request) -> Response:
    """Whether the gateway runs, with or without its swarm."""
    return json_response({"live": True})


async def ready(gateway: Gateway, request: Request) -> Response:
    """Whether the swarm can predict. Only a caller who may ask is told why not."""
    content: dict[str, Any] = {"ready": gateway.outlook.ready}
    if request.path_params:
        content["name"] = model_name(gateway, request)
    if gateway.outlook.ready:
        return json_response(content)
    why = "not ready" if gateway.access.refusal(request.headers) else gateway.outlook.why_not
    return json_response(content | {"error": why}, 503)


async def metrics(gateway: Gateway, request: Request) -> Response:
    """Metrics for Prometheus."""
    return Response(gateway.metrics.text(), media_type=CONTENT_TYPE_LATEST)


async def server_metadata(gateway: Gateway, request: Request) -> Response:
    """The gateway's version."""
    return json_response(
        ServerMetadata(name="peerfuse", version=peerfuse.__version__, extensions=["binary_tensor_data"])
    )


async def model_metadata(gateway: Gateway, request: Request) -> Response:
    """The columns that the models take, and those of the answer."""
    name, signature = model_name(gateway, request), gateway.outlook.signature
    if signature is None:
        raise NoQuorum(f"the columns are not known yet: {gateway.outlook.why_not}")
    inputs, outputs = _inputs(signature), _outputs(signature)
    return json_response(
        ModelMetadata(name=name, versions=[VERSION], platform="peerfuse", inputs=inputs, outputs=outputs)
    )


MODEL_ERRORS = NOT_READY | NO_SUCH_MODEL
ENDPOINTS = [
    Endpoint("GET", "/live", live, gives=Liveness, is_open=True),
    Endpoint("GET", "/ready", ready, gives=Readiness, errors=NOT_READY, is_open=True),
    Endpoint("GET", "/metrics", metrics, also="text/plain"),
    Endpoint("GET", "/v2", server_metadata, gives=ServerMetadata),
    Endpoint("GET", "/v2/health/live", live, gives=Liveness, is_open=True),
    Endpoint("GET", "/v2/health/ready", ready, gives=Readiness, errors=NOT_READY, is_open=True),
    *with_versions(Endpoint("GET", "/v2/models/{name}", model_metadata, gives=ModelMetadata, errors=MODEL_ERRORS)),
    *with_versions(Endpoint("GET", "/v2/models/{name}/ready", ready, gives=Readiness, errors=MODEL_ERRORS)),
]


def _inputs(signature: Signature) -> list[TensorSpec]:
    if not signature.columns:
        return [
            TensorSpec(name="rows", datatype="BYTES" if signature.texts else "FP64", shape=[-1, signature.width or -1])
        ]
    return _specs({name: "BYTES" if name in signature.texts else "FP64" for name in signature.columns})


def _outputs(signature: Signature) -> list[TensorSpec]:
    task = signature.task
    nothing: Any = task.no_predictions(0)
    types = {name: datatype_of(column) for name, column in task.table(nothing).items()}
    types |= dict.fromkeys(signature.label_sets, "BYTES")
    return _specs({**types, "voters": "INT64", "status": "BYTES"})


def _specs(types: dict[str, Datatype]) -> list[TensorSpec]:
    return [TensorSpec(name=name, datatype=datatype, shape=[-1]) for name, datatype in types.items()]
