"""JSON in and out, and the shape of a route."""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from peerfuse.errors import InputError
from peerfuse.launcher.serve.gateway import Gateway
from peerfuse.launcher.serve.guards import Refusal

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Endpoint:
    """A route, with what the OpenAPI schema says of it. The first line of the handler's docstring is its summary."""

    method: str
    path: str
    handler: Callable[[Gateway, Request], Awaitable[Response]]
    takes: type[BaseModel] | None = None  # as JSON
    gives: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    also: str | None = None  # another media type that it takes, if it takes any, and gives
    errors: Mapping[int, str] = field(default_factory=dict)
    is_open: bool = False  # to callers with no token


class Error(BaseModel):
    error: str
    missing: dict[str, str] | None = None


PREDICTION_ERRORS = {
    400: "The body is not JSON",
    408: "The body came too slowly",
    413: "Too large",
    415: "The body is compressed",
    422: "Wrong input",
    429: "Too busy",
    502: "The job failed at a site",
    503: "No quorum",
    504: "Out of time",
}


def encode(content: Any) -> bytes:
    """NaN and the infinities become null."""
    return to_json(content, inf_nan_mode="null")


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(content), status, headers, "application/json")


def parse(kind: type[M], body: bytes, hint: str = "") -> M:
    """`hint` ends the message about a body that is no JSON."""
    try:
        return kind.model_validate_json(body.removeprefix(BOM_UTF8), strict=True)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if first["type"] == "json_invalid":
            raise Refusal(400, f"the body is not JSON ({first['msg'].removeprefix('Invalid JSON: ')}){hint}") from None
        raise _in_words(kind, error) from None


def check(kind: type[M], values: Mapping[str, Any]) -> M:
    """For values that may all be text, as in a query string."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise _in_words(kind, error) from None


def _in_words(kind: type[BaseModel], error: ValidationError) -> InputError:
    problems = error.errors(include_input=False)
    first = next((each for each in problems if each["type"] == "missing"), problems[0])
    where = ".".join(map(str, first["loc"]))[:100]
    if first["type"] == "extra_forbidden":
        return InputError(f"there is no option `{where}`; choose from {', '.join(kind.model_fields)}")
    if first["type"] == "missing":
        return InputError(f"the body has no `{where}`; see /openapi.json")
    return InputError(f"{f'`{where}`' if where else 'the body'}: {first['msg'][0].lower()}{first['msg'][1:]}")
