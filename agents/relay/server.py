"""The relay process. It listens, and dials nobody."""

import logging
import math
import signal
import time
from collections.abc import Callable

from peerfuse.agents.config.setup import RelaySetup
from peerfuse.agents.process.metrics_server import serve_metrics
from peerfuse.agents.process.supervisor import HEALTH_EVERY, Supervisor
from peerfuse.agents.protocol.links.asker_links import name_of
from peerfuse.agents.protocol.links.link import Body
from peerfuse.agents.relay.metrics import RelayMetrics, Snapshot
from peerfuse.agents.relay.switchboard import Switchboard
from peerfuse.agents.transport.channel import Channel, Party, listening
from peerfuse.agents.transport.listen import Gate, Listener
from peerfuse.errors import InputError, PeerfuseError, one_line

log = logging.getLogger("peerfuse")


class Relay:
    """Runs until SIGTERM or SIGINT. SIGHUP calls `load` again, and adopts what it gives unless it fails."""

    def __init__(self, load: Callable[[], RelaySetup], metrics: str | None = None) -> None:
        self._load, self._setup = load, load()
        self._port = listening(self._setup.listen, "`address`, or give --listen")
        self._party = Party(self._setup.keys, self._setup.roster)
        self._switchboard = Switchboard()
        self._gate = Gate(self._party)
        self._listener = Listener(self._party, self, self._port)
        self._stopping = self._reload_failed = False
        self._metrics = RelayMetrics(self._snapshot())
        if metrics:
            serve_metrics(metrics, "--metrics", self._metrics)

        poller = self._party.poller
        signal.signal(signal.SIGHUP, lambda *_: poller.post(self._reload))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: poller.post(self._stop))

    def run(self, supervisor: Supervisor) -> None:
        log.info("ready, listening on %s", self._setup.listen)
        supervisor.started()
        self._tidy(supervisor, time.monotonic())
        while not self._stopping:
            self._party.poller.wait(math.inf)
        log.info("stopping")
        self._party.poller.close()

    def heard(self, channel: Channel, frame: Body) -> None:
        if not frame:
            log.info("%s has connected", name_of(channel.peer))
        self._switchboard.receive(channel, frame, time.monotonic())

    def lost(self, channel: Channel, cause: str) -> None:
        log.info("%s has gone", name_of(channel.peer))
        self._switchboard.forget(channel)

    def _tidy(self, supervisor: Supervisor, last_time: float) -> None:
        """Silence is counted up to the last time here, in case this process has been held up since."""
        supervisor.alive(ready=True)
        self._switchboard.forget_silent(since=last_time - self._party.roster.peer_timeout)
        self._metrics.snapshot = self._snapshot()
        now = time.monotonic()
        self._party.poller.after(HEALTH_EVERY, lambda: self._tidy(supervisor, now))

    def _snapshot(self) -> Snapshot:
        board = self._switchboard
        connected = {name: name in board.agents for name in self._party.roster.agents}
        streams = sum(caller.opened for caller in board.callers.values())
        return Snapshot(time.monotonic(), connected, streams, board.carried, self._gate.refused, self._reload_failed)

    def _stop(self) -> None:
        self._stopping = True

    def _reload(self) -> None:
        try:
            setup = self._load()
            if setup.listen != self._setup.listen:
                raise InputError("a new listening address needs a restart")
        except PeerfuseError as error:
            log.error("reload failed, so the old settings stay: %s", one_line(error))
            self._reload_failed = True
            return
        self._reload_failed = False
        before, self._setup = self._setup, setup
        self._party.keys, self._party.roster = setup.keys, setup.roster
        if setup.keys != before.keys:
            self._listener.close()
            self._listener = Listener(self._party, self, self._port)
        self._listener.drop_unlisted()
        log.info("reloaded")
