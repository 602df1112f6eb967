"""The HTTP side of an agent's or a relay's `metrics` address: /metrics, /ready and /live."""

import threading
import time
from http.server import ThreadingHTTPServer
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from peerfuse.agents.transport.channel import listening

STUCK_AFTER = 10.0  # seconds, for which the loop has not run
REQUEST_SECONDS = 10


class Health(NamedTuple):
    at: float  # when the loop last ran
    is_ready: bool
    text: str


class Served(Protocol):
    registry: CollectorRegistry

    @property
    def health(self) -> Health: ...


def serve_metrics(address: str, setting: str, metrics: Served) -> None:
    """On threads that end with the process. `setting` is where the address came from."""

    class Handler(MetricsHandler):
        registry, timeout = metrics.registry, REQUEST_SECONDS

        def do_GET(self) -> None:
            path, seen = urlsplit(self.path).path, metrics.health
            if path == "/metrics":
                super().do_GET()
            elif path not in ("/ready", "/live"):
                self._say(404, "there are /metrics, /ready and /live")
            elif time.monotonic() - seen.at > STUCK_AFTER:
                self._say(503, "the process is stuck")
            else:
                self._say(200 if seen.is_ready or path == "/live" else 503, seen.text)

        def _say(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listening(address, setting)
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
