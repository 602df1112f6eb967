"""The OpenAPI schema, made from the table of routes."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

import peerfuse
from peerfuse.launcher.serve.gateway import Gateway
from peerfuse.launcher.serve.messages import Endpoint, Error
from peerfuse.launcher.serve.routes.v2 import VERSION

REFERENCE = "#/components/schemas/{model}"


def describe(endpoints: Sequence[Endpoint], gateway: Gateway) -> dict[str, Any]:
    kinds: list[type[BaseModel]] = [Error, *(kind for each in endpoints for kind in (each.takes, each.gives) if kind)]
    _, definitions = models_json_schema([(kind, "validation") for kind in kinds], ref_template=REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": f"peerfuse: {gateway.service.name}", "version": peerfuse.__version__},
        "paths": {each.path: {each.method.lower(): _operation(each, gateway)} for each in endpoints},
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, gateway: Gateway) -> dict[str, Any]:
    errors = dict(endpoint.errors)
    operation: dict[str, Any] = {"summary": endpoint.handler.__doc__, "parameters": _parameters(endpoint, gateway)}
    if endpoint.takes:
        operation["requestBody"] = {"required": True, "content": _content(endpoint.takes, endpoint.also)}
    if not endpoint.is_open and gateway.access.needs_token:
        operation["security"], errors[401] = [{"token": []}], "No token, or a wrong one"
    elif not endpoint.is_open:
        errors[403] = "From another site's page, or under another host name"

    responses = {str(status): {"description": errors[status], "content": _content(Error)} for status in sorted(errors)}
    success = {"description": "Success", "content": _content(endpoint.gives, endpoint.also)}
    return operation | {"responses": {"200": success, **responses}}


def _parameters(endpoint: Endpoint, gateway: Gateway) -> list[dict[str, Any]]:
    if "{name}" in endpoint.path:
        return [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string", "enum": [value]}}
            for name, value in (("name", gateway.service.name), ("version", VERSION))
            if f"{{{name}}}" in endpoint.path
        ]
    options = endpoint.query.model_json_schema()["properties"] if endpoint.query else {}
    return [{"name": name, "in": "query", "schema": schema} for name, schema in options.items()]


def _content(kind: type[BaseModel] | None, also: str | None = None) -> dict[str, Any]:
    content: dict[str, Any] = {}
    if kind:
        content["application/json"] = {"schema": {"$ref": REFERENCE.format(model=kind.__name__)}}
    if also:
        content[also] = {"schema": {"type": "string"}}
    return content
