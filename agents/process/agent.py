"""The agent process: one blocking loop that drives a Node over its sockets."""

import ctypes
import logging
import math
import os
import platform
import random
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from peerfuse.agents.config import policy
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.process.loop_lock import LoopLock
from peerfuse.agents.process.metrics import Metrics, Snapshot
from peerfuse.agents.process.metrics_server import serve_metrics
from peerfuse.agents.process.recorder import Recorder
from peerfuse.agents.process.supervisor import HEALTH_EVERY, Supervisor
from peerfuse.agents.protocol.effects import Call, Returned, Signal
from peerfuse.agents.protocol.node.inspection import Troubles
from peerfuse.agents.protocol.node.node import Node
from peerfuse.agents.protocol.questions import HEALTHY, Faults
from peerfuse.agents.transport.sockets import Sockets
from peerfuse.errors import InputError, one_line
from peerfuse.fusion.runtime.plugin_job import job_to_run

log = logging.getLogger("peerfuse")
BUSY_TICK = 0.25  # the longest that a timer set by traffic goes unseen
HEALTH_AFTER_NEWS = 0.1
READ_EVERY = 0.005
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_blocks(largest: int) -> None:
    """Up to so many bytes. glibc gives larger ones straight back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, largest)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2 * largest)


def _with_its_jobs(load: Callable[[], Setup]) -> Setup:
    """They are imported now, because an import would stall the loop, and so that a broken plug-in shows at once."""
    setup = load()
    for job in setup.site.features.jobs():
        job_to_run(setup.site.features, job.name)
    return setup


class Agent:
    """Runs until SIGTERM or SIGINT. SIGHUP calls `load` again, and adopts what it gives unless it fails."""

    def __init__(self, load: Callable[[], Setup], allow_faults: bool = False, faults: Faults = HEALTHY) -> None:
        keep_freed_blocks(1 << 20)  # or reading a large table would leave holes as large as itself
        self._load = partial(_with_its_jobs, load)
        self._setup, self._loop_lock = self._load(), LoopLock(self._loop)
        setup, self._stopping = self._setup, False
        self._reloads_due = 0  # the one under way, and one more for all the signals that have come since it began
        self._reload_failed = False
        draws = random.Random(os.urandom(32))
        self._recorder = Recorder()
        is_observed = setup.metrics or setup.records != "never" or log.isEnabledFor(logging.INFO)
        observer = self._recorder if is_observed else None
        self._node = Node(
            setup,
            draws,
            time.time_ns(),
            time.monotonic(),
            allow_faults,
            observer,
            sys.modules.__contains__,
            self._troubles,
        )
        self._node.player.inject(faults)
        self._calls: deque[Call] = deque()
        try:
            self._recorder.adopt(setup)
            self._sockets = Sockets(setup.keys, setup.roster, self._node, setup.listen, setup.proxy, is_agent=True)
            if setup.metrics:
                self._recorder.metrics = Metrics(self._snapshot(time.monotonic()))
                serve_metrics(setup.metrics, "`metrics`", self._recorder.metrics)
        except InputError as error:
            raise InputError(f"site {setup.site.name}: {error}") from None
        self._poller = self._sockets.poller
        self._supervisor = Supervisor()
        self._healthy_at = math.inf
        signal.signal(signal.SIGHUP, lambda *_: self._poller.post(self._reload))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._poller.post(self._stop))

    def run(self, supervisor: Supervisor | None = None) -> None:
        for text in self._setup.site.warnings:
            log.info("%s", text)
        self._log_policy()
        log.info("ready, %s", f"listening on {self._setup.listen}" if self._setup.listen else "dialling out only")
        if supervisor:
            self._supervisor = supervisor
            supervisor.started()
        if self._setup.metrics or (supervisor and supervisor.is_watching):
            self._healthy_at = 0.0
        keep_freed_blocks(32 << 20)  # faulting them in again would double the cost of a batch
        self._loop_lock.supervise()

    def call(self, call: Call) -> None:
        if call.quick:
            self._calls.append(call)
        else:
            self._in_thread(call, self._report)

    def signal(self, which: Signal, /) -> None:
        """At this thread, which would otherwise run on for a moment, and send what is waiting."""
        signal.raise_signal(signal.SIGKILL if which == "kill" else signal.SIGSTOP)

    def _loop(self) -> None:
        node, sockets, poller = self._node, self._sockets, self._poller
        timers_at = read_at = 0.0
        view = node.mesh.version  # news of the members must be passed on in good time
        while not self._stopping:
            # Finding the next timer costs as much as a message does. While there is traffic, look only now and then.
            now = time.monotonic()
            timers = now >= timers_at or node.mesh.version != view or node.player.faults is not HEALTHY
            node.tick(now, timers).carry_out(sockets, self)
            if timers:
                if node.mesh.version != view and self._healthy_at < math.inf:
                    self._healthy_at = min(self._healthy_at, now + HEALTH_AFTER_NEWS)
                if now >= self._healthy_at:
                    self._show_health(now)
                timers_at, view = min(node.due, self._healthy_at), node.mesh.version
            else:
                timers_at = min(timers_at, now + BUSY_TICK)

            if not self._calls:
                poller.wait(min(timers_at, node.jobs_due))
                read_at = time.monotonic()
                continue
            returned, still_ours = self._loop_lock.step_aside(self._calls.popleft())
            if not still_ours:
                poller.post(partial(self._report, returned))
                return
            self._report(returned)
            if time.monotonic() - read_at > READ_EVERY:  # however many calls follow each other
                poller.wait(0)
                read_at = time.monotonic()

        log.info("stopping")
        sockets.close()
        self._loop_lock.stop()

    def _show_health(self, now: float) -> None:
        self._healthy_at, snapshot = now + HEALTH_EVERY, self._snapshot(now)
        self._supervisor.alive(ready=snapshot.in_quorum)
        if self._recorder.metrics:
            self._recorder.metrics.snapshot = snapshot

    def _snapshot(self, now: float) -> Snapshot:
        node, sockets = self._node, self._sockets
        return Snapshot(
            now,
            node.members(now),
            len(node.roster.agents),
            node.roster.quorum,
            {peer: link.heartbeats.round_trip if link.up else None for peer, link in node.mesh.links.items()},
            dict(sockets.sent),
            dict(sockets.received),
            sockets.gate.refused if sockets.gate else 0,
            self._reload_failed,
            {name: not cause for name, cause in sockets.relays.items()},
            node.mesh.twins.of_peers(now),
        )

    def _troubles(self) -> Troubles:
        return Troubles(self._reload_failed, {name: cause for name, cause in self._sockets.relays.items() if cause})

    def _stop(self) -> None:
        self._stopping = True

    def _report(self, returned: Returned) -> None:
        self._node.returned(returned, time.monotonic())

    def _in_thread(self, call: Call, then: Callable[[Returned], None]) -> None:
        threading.Thread(target=lambda: self._poller.post(partial(then, call.run())), daemon=True).start()

    def _reload(self) -> None:
        self._reloads_due = min(self._reloads_due + 1, 2)
        if self._reloads_due == 1:
            self._in_thread(Call(0, self._load), self._reloaded)

    def _reloaded(self, returned: Returned) -> None:
        self._adopt(returned.value, returned.error)
        self._reloads_due -= 1
        if self._reloads_due:
            self._in_thread(Call(0, self._load), self._reloaded)

    def _adopt(self, setup: Setup, error: Exception | None) -> None:
        if error is None and (setup.listen, setup.metrics) != (self._setup.listen, self._setup.metrics):
            error = InputError("a new address to listen on, or for `metrics`, needs a restart")
        if error is None:
            try:
                self._recorder.adopt(setup)
            except InputError as unwritable:
                error = unwritable
        self._reload_failed = error is not None
        if error is not None:
            log.error("reload failed, so the old model and settings stay: %s", one_line(error))
            return
        self._setup = setup
        self._sockets.adopt(setup.keys, setup.roster, setup.proxy)
        self._node.adopt(setup, time.monotonic())
        log.info("reloaded; the model's fingerprint is %s", setup.site.fingerprint)
        self._log_policy()

    def _log_policy(self) -> None:
        setup = self._setup
        for text in setup.warnings:
            log.warning("%s", text)
        in_force = policy.in_words(setup.site, setup.roster, setup.askers)
        text = "; ".join(f"{key} = {value}" for key, value in in_force.items())
        log.info("policy in force: %s", text, extra={"fields": {"policy": in_force}})
