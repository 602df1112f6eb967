"""Deployed agents on loopback, each reached through a forwarder that gives every connection a delay and a rate."""

import contextlib
import json
import queue
import socket
import subprocess
import tempfile
import threading
import time
import tomllib
from pathlib import Path

import tomli_w
from common import COMMAND

import peerfuse
from peerfuse.jobs.study.approval import approve

ROUND_TRIP, BYTES_PER_SECOND = 0.1, 1.25e6
PACKET = 4096


def _one_way(source, sink):
    """A packet leaves once the one before it has, and arrives half a round trip later."""
    in_flight = queue.SimpleQueue()

    def deliver():
        with contextlib.suppress(OSError):
            for arrives_at, packet in iter(in_flight.get, None):
                time.sleep(max(0, arrives_at - time.monotonic()))
                sink.sendall(packet)
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    left_at = 0.0
    with contextlib.suppress(OSError):
        while packet := source.recv(PACKET):
            left_at = max(left_at, time.monotonic()) + len(packet) / BYTES_PER_SECOND
            in_flight.put((left_at + ROUND_TRIP / 2, packet))
    in_flight.put(None)


def _forward(listener, port):
    with contextlib.suppress(OSError):
        while True:
            near, _ = listener.accept()
            try:
                far = socket.create_connection(("127.0.0.1", port))
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_one_way, args=(source, sink), daemon=True).start()


def _keygen(path):
    printed = subprocess.check_output([*COMMAND, "keygen", path, "--json"], stderr=subprocess.DEVNULL)
    return json.loads(printed)["public_key"]


@contextlib.contextmanager
def wide_area(folder, count=3, study=None):
    """The first sites of the local swarm in `folder`. Gives a function that connects to them.

    Each has approved the `study`, if there is one.
    """
    local = tomllib.loads((folder / "swarm.toml").read_text())
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        swarm_file, asker_key, agents = Path(home, "swarm.toml"), Path(home, "asker.key"), {}
        for name, site in list(local["agents"].items())[:count]:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            with socket.create_server(("127.0.0.1", 0)) as unused:
                port = unused.getsockname()[1]
            threading.Thread(target=_forward, args=(listener, port), daemon=True).start()
            agents[name] = {key: str(folder.absolute() / path) for key, path in site.items()} | {
                "address": f"127.0.0.1:{listener.getsockname()[1]}",
                "listen": f"127.0.0.1:{port}",
                "public_key": _keygen(Path(home, f"{name}.key")),
                "secret_key": f"{name}.key",
                "allow": ["predict", "distill", "use_labels", "forest", "study"],
            }
        if study:
            approve(Path(home, "state"), study)
        askers = {"asker": {"public_key": _keygen(asker_key)}}
        swarm_file.write_text(tomli_w.dumps(local | {"agents": agents, "askers": askers}))

        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen([*COMMAND, "agent", swarm_file, "--name", name], **pipes) for name in agents]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.terminate)
        assert all(process.stdout.readline() for process in processes)
        time.sleep(6)  # for the links to come up
        yield lambda: peerfuse.connect(swarm_file, key=asker_key)
