"""The ASGI application: every route behind one check of access, one mapping of errors, and one count."""

import asyncio
import os
import time
import traceback
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from peerfuse.client.display.console import say
from peerfuse.errors import InputError, NoQuorum, OutOfTime, PeerfuseError, one_line
from peerfuse.launcher.serve.gateway import Gateway
from peerfuse.launcher.serve.guards import Refusal
from peerfuse.launcher.serve.messages import Endpoint, json_response
from peerfuse.launcher.serve.routes import health, page
from peerfuse.launcher.serve.routes import predict as plain
from peerfuse.launcher.serve.routes import v2 as inference
from peerfuse.launcher.serve.routes.openapi import describe

API = [*plain.ENDPOINTS, *inference.ENDPOINTS, *health.ENDPOINTS]
STATUSES = {InputError: 422, NoQuorum: 503, OutOfTime: 504, PeerfuseError: 502}
CALLER_LEFT = 499  # as nginx has it
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def make_app(gateway: Gateway) -> Starlette:
    endpoints = [*API, Endpoint("GET", "/openapi.json", _schema), *page.ENDPOINTS]
    routes = [Route(each.path, partial(_handle, gateway, each), methods=[each.method]) for each in endpoints]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


async def _schema(gateway: Gateway, request: Request) -> Response:
    return json_response(describe(API, gateway))


async def _handle(gateway: Gateway, endpoint: Endpoint, request: Request) -> Response:
    began = time.perf_counter()
    try:
        if not endpoint.is_open and (refusal := gateway.access.refusal(request.headers)):
            raise refusal
        response = await endpoint.handler(gateway, request)
    except ClientDisconnect:
        response = json_response({"error": "the body was cut short"}, 400)
    except asyncio.CancelledError:  # by the connection; its job at the swarm has been dropped on the way here
        response = json_response({"error": "the connection was closed before the answer came"}, CALLER_LEFT)
    except PeerfuseError as error:
        response = _refused(error)
    except Exception as error:
        response = _failed(error)

    seconds = time.perf_counter() - began
    gateway.metrics.count_request(endpoint.path, response.status_code, seconds)
    if endpoint.method == "POST":
        gateway.recent.add(endpoint.path, response.status_code, seconds)
    if gateway.log and (endpoint.method == "POST" or response.status_code in (401, 403)):
        gateway.log.write(request, endpoint.path, response.status_code, seconds)
    return response


def _refused(error: PeerfuseError) -> Response:
    if isinstance(error, Refusal):
        status = error.status
    else:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    missing = {"missing": error.missing} if isinstance(error, NoQuorum) else {}
    return json_response({"error": one_line(error), **missing}, status, HEADERS.get(status))


def _failed(error: Exception) -> Response:
    """The log gets the place but not the message, which may quote a row."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    say(f"error: a request failed with {type(error).__name__} at {place.filename}:{place.lineno}")
    if os.environ.get("PEERFUSE_DEBUG"):
        traceback.print_exception(error)
    return json_response({"error": f"the gateway failed: {one_line(error)}"}, 500)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return json_response({"error": f"{error.detail.lower()}; see /openapi.json"}, error.status_code, error.headers)
