"""The agent process: one blocking loop that drives a Node over its sockets."""

import ctypes
import json
import logging
import math
import os
import platform
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peerfuse.agents.baton import Baton, Outcome, attempt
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
BUSY_TICK = 0.02
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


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


def keep_freed_memory() -> None:
    """glibc gives large blocks straight back to the system, and faulting them in again doubles the cost of a batch."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 64 << 20)


class Agent:
    """Runs until SIGTERM or SIGINT. SIGHUP calls `load` again, and adopts what it gives unless it fails."""

    def __init__(self, load: Callable[[], Setup], allow_faults: bool = False, faults: Faults = HEALTHY) -> None:
        self._load, self._setup, self._baton = load, load(), Baton(self._loop)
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
        self._health_file: Path | None = None
        self._healthy_at = math.inf
        signal.signal(signal.SIGHUP, lambda *_: self._sockets.post(self._reload))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._sockets.post(self._stop))

    def run(self, health_file: Path | None = None) -> None:
        for text in self._setup.site.warnings:
            log.info("%s", text)
        log.info("ready, %s", f"listening on {self._setup.listen}" if self._setup.listen else "dialling out only")
        self._health_file, self._healthy_at = health_file, 0.0 if health_file else math.inf
        keep_freed_memory()
        self._baton.supervise()

    def _loop(self) -> None:
        node, sockets, tick_at = self._node, self._sockets, 0.0
        while not self._stopping:
            # Finding the next timer costs as much as a message does. While there is traffic, look only now and then.
            if (now := time.monotonic()) >= tick_at:
                node.tick(now)
                if self._health_file and now >= self._healthy_at:
                    self._health_file.touch()
                    self._healthy_at = now + HEALTH_EVERY
                tick_at = min(node.due, self._healthy_at)
            else:
                node.advance(now)
                tick_at = min(tick_at, now + (BUSY_TICK if node.faults is HEALTHY else 0))
            if node.signal:
                number, node.signal = signal.SIGKILL if node.signal == "kill" else signal.SIGSTOP, None
                signal.raise_signal(number)  # at this thread, which would otherwise run on and send its term
            sockets.flush()
            if not node.bench.calls:
                sockets.wait(tick_at)
                continue
            ticket, call = node.bench.calls.pop(0)
            outcome, still_ours = self._baton.step_aside(call)
            if not still_ours:
                sockets.post(partial(self._done, ticket, outcome))
                return
            self._done(ticket, outcome)
            if time.monotonic() - now > BUSY_TICK:  # read what has come meanwhile, before anyone is judged silent
                sockets.wait(0)
        log.info("stopping")
        sockets.close()
        self._baton.stop()

    def _stop(self) -> None:
        self._stopping = True

    def _done(self, ticket: int, outcome: Outcome) -> None:
        self._node.done(ticket, *outcome, time.monotonic())

    def _reload(self) -> None:
        self._reloads += 1
        adopt = partial(self._adopt, self._reloads)
        threading.Thread(target=lambda: self._sockets.post(partial(adopt, *attempt(self._load))), daemon=True).start()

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
