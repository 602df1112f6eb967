"""The live page. Its files hold nothing of the swarm and need no token; what it shows comes from /status."""

from functools import partial
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response

import peerfuse
from peerfuse.launcher.serve.gateway import Gateway
from peerfuse.launcher.serve.messages import Endpoint, json_response

FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/drawing.js": ("drawing.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
FORM_COLUMNS = 200  # a form for more is of no use


async def status(gateway: Gateway, request: Request) -> Response:
    """What the live page shows."""
    outlook, signature = gateway.outlook, gateway.outlook.signature
    fields = []
    if signature:
        names = signature.columns or [str(place) for place in range(signature.width or 0)]
        fields = [{"name": name, "is_text": name in signature.texts} for name in names]
    content = {
        "name": gateway.service.name,
        "version": peerfuse.__version__,
        "why_not": outlook.why_not,
        "swarm": outlook.swarm,
        "model": outlook.model,
        "warnings": outlook.warnings,
        "form": {
            "named": bool(signature and signature.columns),
            "fields": fields if len(fields) <= FORM_COLUMNS else [],
        },
        "recent": gateway.recent.summary(),
    }
    return json_response(content, headers={"Cache-Control": "no-store"})


async def _file(name: str, media_type: str, gateway: Gateway, request: Request) -> Response:
    return Response(files(__package__).joinpath("static", name).read_bytes(), headers=HEADERS, media_type=media_type)


ENDPOINTS = [
    Endpoint("GET", "/status", status),
    *(Endpoint("GET", path, partial(_file, *file), is_open=True) for path, file in FILES.items()),
]
