"""The agent process: one blocking loop that owns the sockets, and threads for whatever would hold it up."""

import json
import logging
import os
import queue
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from peerfuse.agents.faults import HEALTHY, Faults
from peerfuse.agents.keys import KeyPair
from peerfuse.agents.node import Node
from peerfuse.agents.roster import Roster
from peerfuse.agents.settings import SiteFile, SiteSettings, SwarmFile, read_settings, split_address
from peerfuse.agents.sockets import Sockets
from peerfuse.errors import InputError, one_line
from peerfuse.experts.site import LoadedSite, load_site

log = logging.getLogger("peerfuse")
HEALTH_EVERY = 2.0


@dataclass(frozen=True)
class Setup:
    site: LoadedSite
    roster: Roster
    keys: KeyPair
    listen: str | None


def deployed_setup(swarm_path: Path, name: str, site_path: Path | None) -> Setup:
    """A site file's settings win over the swarm file's. Each path is relative to the file that gives it."""
    swarm = read_settings(SwarmFile, swarm_path)
    if name not in swarm.agents:
        raise InputError(f"{swarm_path} has no agent {name!r}; its agents are {', '.join(swarm.agents)}")
    if not swarm.deployed:
        raise InputError(
            f"{swarm_path} has no public keys; run it with `peerfuse up`, or add keys from `peerfuse keygen`"
        )
    roster, folder = swarm.roster(swarm_path.parent), (site_path or swarm_path).parent
    values = swarm.agents[name].model_dump(include=set(SiteSettings.model_fields), exclude_none=True)
    if site_path:
        for key in values.keys() & {"model", "train_data", "holdout_data", "secret_key", "state_dir"}:
            if key != "model" or ":" not in values[key]:
                values[key] = str((swarm_path.parent / values[key]).absolute())
        values |= read_settings(SiteFile, site_path).model_dump(exclude_none=True, exclude={"version"})
    settings = SiteSettings(**values)
    if settings.secret_key is None:
        raise InputError(f"site {name} has no secret_key; set it to the file that `peerfuse keygen` wrote")
    keys = KeyPair.read(folder / settings.secret_key)
    if keys.public != roster.agents[name].key:
        raise InputError(f"site {name}: its secret_key belongs to {keys.public}, not to the public_key in {swarm_path}")
    address = roster.agents[name].address
    listen = settings.listen or (address and _default_listen(address))
    return Setup(load_site(name, settings.site(name, deployed=True), roster.target, folder), roster, keys, listen)


def _default_listen(address: str) -> str:
    """Every interface, since the advertised name may be a router's; but loopback stays loopback."""
    host, port = split_address(address)
    if host == "localhost" or host == "::1" or host.startswith("127."):
        return address
    return f"[::]:{port}" if ":" in host else f"*:{port}"


class Workers:
    """Daemon threads, made as needed: a call that never returns must not block other calls, or the exit."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._threads = self._busy = 0

    def start(self, call: Callable[[], Any], post: Callable[..., None], then: Callable[..., None]) -> None:
        def finish(value: Any, error: BaseException | None) -> None:
            self._busy -= 1
            then(value, error)

        def work() -> None:
            try:
                post(partial(finish, call(), None))
            except BaseException as error:
                post(partial(finish, None, error if isinstance(error, Exception) else RuntimeError(repr(error))))

        self._busy += 1
        if self._busy > self._threads:
            self._threads += 1
            threading.Thread(target=self._serve, daemon=True).start()
        self._calls.put(work)

    def _serve(self) -> None:
        while True:
            self._calls.get()()


class Agent:
    """Runs until SIGTERM or SIGINT. SIGHUP calls `load` again, and adopts what it gives unless it fails."""

    def __init__(self, load: Callable[[], Setup], allow_faults: bool = False, faults: Faults = HEALTHY) -> None:
        self._load, self._setup, self._workers = load, load(), Workers()
        setup, self._stopping, self._reloads = self._setup, False, 0
        draws = random.Random(os.urandom(32))
        self._node = Node(
            setup.site, setup.roster, setup.keys.secret, draws, time.time_ns(), time.monotonic(), allow_faults
        )
        self._node.inject(faults)
        try:
            self._sockets = Sockets(setup.keys, setup.roster, self._node, setup.listen)
        except InputError as error:
            raise InputError(f"site {setup.site.name}: {error}") from None
        signal.set_wakeup_fd(self._sockets.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGHUP, lambda *_: self._sockets.post(self._reload))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))

    def run(self, health_file: Path | None = None) -> None:
        node, sockets = self._node, self._sockets
        for text in self._setup.site.warnings:
            log.info("%s", text)
        log.info("ready, %s", f"listening on {self._setup.listen}" if self._setup.listen else "dialling out only")
        healthy_at = 0.0 if health_file else float("inf")
        while not self._stopping:
            node.tick(now := time.monotonic())
            if node.signal:
                number, node.signal = signal.SIGKILL if node.signal == "kill" else signal.SIGSTOP, None
                os.kill(os.getpid(), number)
            sockets.flush()
            while node.bench.calls:
                ticket, call = node.bench.calls.pop()
                self._workers.start(call, sockets.post, partial(self._done, ticket))
            if health_file and now >= healthy_at:
                health_file.touch()
                healthy_at = now + HEALTH_EVERY
            sockets.wait(min(node.due, healthy_at))
        log.info("stopping")
        signal.set_wakeup_fd(-1)
        sockets.close()

    def _done(self, ticket: int, value: Any, error: BaseException | None) -> None:
        self._node.done(ticket, value, error, time.monotonic())

    def _reload(self) -> None:
        self._reloads += 1
        self._workers.start(self._load, self._sockets.post, partial(self._adopt, self._reloads))

    def _adopt(self, reload: int, setup: Setup, error: BaseException | None) -> None:
        if reload != self._reloads:
            return
        if error is None and (setup.keys, setup.listen) != (self._setup.keys, self._setup.listen):
            error = InputError("a new secret_key or listening address needs a restart")
        if error is not None:
            log.error("reload failed, so the old model and settings stay: %s", one_line(error))
            return
        self._setup = setup
        self._sockets.adopt(setup.roster)
        self._node.adopt(setup.site, setup.roster, time.monotonic())
        log.info("reloaded; the model's fingerprint is %s", setup.site.fingerprint)


class _LogLines(logging.Formatter):
    """One line for each event, whatever text a peer put into it."""

    def __init__(self, site: str, as_json: bool) -> None:
        super().__init__()
        self._site, self._as_json = site, as_json

    def format(self, record: logging.LogRecord) -> str:
        when, text = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"), record.getMessage()
        if self._as_json:
            line = {"time": when, "level": record.levelname.lower(), "site": self._site, "message": text}
            return json.dumps(line | getattr(record, "fields", {}))
        line_ = f"{when} {self._site}: {text if text.isprintable() else ascii(text)}"
        return f"{line_}\n{self.formatException(record.exc_info)}" if record.exc_info else line_


def start_logging(site: str, level: int, as_json: bool = False) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LogLines(site, as_json))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
