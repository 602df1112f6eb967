"""peerfuse serve"""

import contextlib
import importlib.util
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.errors import InputError
from peerfuse.launcher.cli.common import CalibrationPath, Key, open_swarm, warm_up
from peerfuse.launcher.cli.source import Source, is_model, refuse_for_model
from peerfuse.launcher.serve.limits import MEBIBYTE, Limits

EXTRA = ("httptools", "starlette", "uvicorn")


def serve(
    source: Source,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8080,
    token_file: Annotated[Path | None, typer.Option(help="The bearer tokens to accept, one a line.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="Serve HTTPS with this certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key, unless that is in the same file.")] = None,
    max_body: Annotated[int, typer.Option(min=1, metavar="MIB", help="Of one request.")] = Limits.body // MEBIBYTE,
    max_rows: Annotated[int, typer.Option(min=1, help="In one request.")] = Limits.rows,
    max_queue: Annotated[int, typer.Option(min=1, help="Predictions under way at once.")] = Limits.queue,
    calibration: CalibrationPath = None,
    key: Key = None,
) -> None:
    """Answer over HTTP: JSON, CSV and the Open Inference Protocol, with metrics and a live page."""
    if not all(map(importlib.util.find_spec, EXTRA)):
        raise InputError('`serve` needs an extra: pip install "peerfuse[serve]"')
    warm_up(source)
    from peerfuse.launcher.serve.access import Access, read_tokens
    from peerfuse.launcher.serve.gateway import Gateway
    from peerfuse.launcher.serve.server import Listener, run
    from peerfuse.launcher.serve.service import Service

    access = Access(read_tokens(token_file) if token_file else ())
    listener = Listener.open(host, port, tls_cert, tls_key, has_tokens=bool(access.tokens))

    service: Service
    if is_model(source):
        from peerfuse.launcher.serve.model_service import ModelService

        refuse_for_model(calibration=calibration, key=key)
        service = ModelService(source)
    else:
        from peerfuse.fusion.formats.calibration_file import Calibration
        from peerfuse.launcher.serve.swarm_service import SwarmService

        if calibration:
            Calibration.read(calibration)  # so that a wrong file stops the command, and not each request
        service = SwarmService(open_swarm(source, key), source, calibration)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.closing(service), contextlib.suppress(KeyboardInterrupt):
        run(Gateway(service, access, Limits(max_body * MEBIBYTE, max_rows, max_queue)), listener)
