"""The HTTP side of an agent's `metrics` address: /metrics, /ready and /live."""

import threading
import time
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import MetricsHandler

from peerfuse.agents.runtime.addresses import listening
from peerfuse.agents.runtime.metrics import Metrics

STUCK_AFTER = 10.0  # seconds, for which the loop has not run
REQUEST_SECONDS = 10


def serve_metrics(address: str, metrics: Metrics) -> None:
    """On threads that end with the process."""

    class Handler(MetricsHandler):
        registry, timeout = metrics.registry, REQUEST_SECONDS

        def do_GET(self) -> None:
            path, seen = urlsplit(self.path).path, metrics.snapshot
            if path == "/metrics":
                super().do_GET()
            elif path not in ("/ready", "/live"):
                self._say(404, "there are /metrics, /ready and /live")
            elif time.monotonic() - seen.at > STUCK_AFTER:
                self._say(503, "the agent is stuck")
            else:
                text = f"{seen.members} agents are in reach; the quorum is {seen.quorum}"
                self._say(200 if seen.in_quorum or path == "/live" else 503, text)

        def _say(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listening(address, "`metrics`")
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
