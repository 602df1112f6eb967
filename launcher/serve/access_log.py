"""Who asked the gateway, and which job and models answered: a line of JSON for each request. It holds no row."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from logging.handlers import WatchedFileHandler
from pathlib import Path

from starlette.requests import Request

from peerfuse.errors import InputError
from peerfuse.launcher.serve.guards import caller_of
from peerfuse.launcher.serve.service import Answer

_answer: ContextVar[Answer | None] = ContextVar("answer", default=None)  # each request has a context of its own


class AccessLog:
    def __init__(self, path: Path) -> None:
        """`-` is standard error. A file that is moved away, as by logrotate, is begun afresh."""
        try:
            self._handler = logging.StreamHandler(sys.stderr) if str(path) == "-" else WatchedFileHandler(path)
        except OSError as error:
            raise InputError(f"can't write the access log {path}: {error.strerror}") from None

    def note(self, answer: Answer) -> None:
        """For the line of the request that is being served."""
        _answer.set(answer)

    def write(self, request: Request, route: str, status: int, seconds: float) -> None:
        line: dict[str, object] = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "from": request.client.host if request.client else None,
            "caller": caller_of(request.headers),
            "route": route,
            "status": status,
            "seconds": round(seconds, 4),
        }
        if answer := _answer.get():
            line |= {"rows": len(answer.columns["status"]), "contributors": answer.contributors} | answer.provenance
            if answer.unfamiliar is not None:
                line["unfamiliar"] = int(answer.unfamiliar.sum())
        _answer.set(None)
        self._handler.handle(logging.makeLogRecord({"msg": json.dumps(line)}))
