"""peerfuse serve"""

import contextlib
import importlib.util
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import (
    CalibrationPath,
    EncoderName,
    Key,
    Source,
    is_model,
    refuse_for_model,
    refuse_for_swarm,
)
from peerfuse.errors import InputError
from peerfuse.launcher.local.on_demand import Swarms
from peerfuse.launcher.serve.guards import MEBIBYTE, Limits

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
    access_log: Annotated[Path | None, typer.Option(help="Add a line to this file for each prediction.")] = None,
    calibration: CalibrationPath = None,
    key: Key = None,
    encoder: EncoderName = None,
) -> None:
    """Answer over HTTP: JSON, CSV and the Open Inference Protocol, with metrics and a live page."""
    if not all(map(importlib.util.find_spec, EXTRA)):
        raise InputError('`serve` needs an extra: pip install "peerfuse[serve]"')
    Swarms().warm_up(source)
    from peerfuse.launcher.serve.access_log import AccessLog
    from peerfuse.launcher.serve.gateway import Gateway
    from peerfuse.launcher.serve.guards import Access
    from peerfuse.launcher.serve.server import Listener, run
    from peerfuse.launcher.serve.service import Service

    access = Access(token_file)
    log = AccessLog(access_log) if access_log else None
    listener = Listener.open(host, port, tls_cert, tls_key, has_tokens=token_file is not None)

    service: Service
    if is_model(source):
        from peerfuse.launcher.serve.service import ModelService

        refuse_for_model(calibration=calibration, key=key)
        service = ModelService(source, encoder)
    else:
        from peerfuse.jobs.predict.calibration.file import read_calibration
        from peerfuse.launcher.serve.swarm_service import SwarmService

        refuse_for_swarm(encoder)
        if calibration:
            read_calibration(calibration)  # so that a wrong file stops the command, and not each request
        service = SwarmService(Swarms().open(source, key), source, calibration)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.closing(service), contextlib.suppress(KeyboardInterrupt):
        run(Gateway(service, access, Limits(max_body * MEBIBYTE, max_rows, max_queue), log), listener)
