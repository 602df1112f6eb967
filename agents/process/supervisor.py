"""Telling whoever runs this process how it is: files for a container's probes, and systemd's notifications."""

import contextlib
import os
import socket
from dataclasses import dataclass
from pathlib import Path

HEALTH_EVERY = 2.0


@dataclass
class Supervisor:
    health_file: Path | None = None  # touched while the loop runs
    ready_file: Path | None = None  # touched while it can also serve, and else removed
    _systemd: str | None = None

    @property
    def is_watching(self) -> bool:
        return bool(self.health_file or self.ready_file or self._systemd)

    def started(self) -> None:
        self._systemd = os.environ.get("NOTIFY_SOCKET")
        self._notify("READY=1")

    def alive(self, ready: bool) -> None:
        """At least every HEALTH_EVERY seconds."""
        self._notify(f"WATCHDOG=1\nSTATUS={'ready' if ready else 'not in a quorum'}")
        if self.health_file:
            self.health_file.touch()
        if self.ready_file and ready:
            self.ready_file.touch()
        elif self.ready_file:
            self.ready_file.unlink(missing_ok=True)

    def _notify(self, state: str) -> None:
        if self._systemd:
            path = "\0" + self._systemd[1:] if self._systemd.startswith("@") else self._systemd
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock, contextlib.suppress(OSError):
                sock.sendto(state.encode(), socket.MSG_DONTWAIT, path)
