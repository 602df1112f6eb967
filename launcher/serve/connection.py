"""One caller's connection: limits on what comes before its token can be checked, and the end of its work with it."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_BYTES = 64 << 10
HEAD_SECONDS = 20.0


class Connection(HttpToolsProtocol):
    """uvicorn takes headers of any length, at any pace, and times only the silence that follows an answer."""

    _head_bytes: int | None = 0  # None while a body is being read
    _head_due: asyncio.TimerHandle | None = None
    _serving: asyncio.Task[Any] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app = partial(self._serve, self.app)
        self._await_head()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._stop_waiting()
        if self._serving:
            self._serving.cancel()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers are over the limit of {HEAD_BYTES >> 10} KiB")
        elif self.cycle is None or self.cycle.response_complete:  # part of a head, or of a body that was refused
            self._await_head()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        """To close a TLS connection takes the client's goodbye, which an idle one never gives."""
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.transport.abort()

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        task = self._serving = asyncio.current_task()
        with contextlib.suppress(asyncio.CancelledError):
            await app(scope, receive, send)
        if self._serving is task:
            self._serving = None

    def _await_head(self) -> None:
        if self._head_due is None:
            self._head_due = self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._head_due:
            self._head_due.cancel()
            self._head_due = None
