"""The relay process. It listens, and dials nobody."""

import logging
import math
import signal
import time
from collections.abc import Callable

from peerfuse.agents.config.setup import RelaySetup
from peerfuse.agents.protocol.asker_links import name_of
from peerfuse.agents.protocol.link import Body
from peerfuse.agents.relay.switchboard import Switchboard
from peerfuse.agents.runtime.addresses import listening
from peerfuse.agents.runtime.channels import Channel, Party
from peerfuse.agents.runtime.listening import Gate, Listener
from peerfuse.agents.runtime.supervisor import HEALTH_EVERY, Supervisor
from peerfuse.errors import InputError, PeerfuseError, one_line

log = logging.getLogger("peerfuse")


class Relay:
    """Runs until SIGTERM or SIGINT. SIGHUP calls `load` again, and adopts what it gives unless it fails."""

    def __init__(self, load: Callable[[], RelaySetup]) -> None:
        self._load, self._setup = load, load()
        self._port = listening(self._setup.listen, "`address`, or give --listen")
        self._party = Party(self._setup.keys, self._setup.roster)
        self._switchboard = Switchboard()
        Gate(self._party)
        self._listener = Listener(self._party, self, self._port)
        self._stopping = False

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
        now = time.monotonic()
        self._party.poller.after(HEALTH_EVERY, lambda: self._tidy(supervisor, now))

    def _stop(self) -> None:
        self._stopping = True

    def _reload(self) -> None:
        try:
            setup = self._load()
            if setup.listen != self._setup.listen:
                raise InputError("a new listening address needs a restart")
        except PeerfuseError as error:
            log.error("reload failed, so the old settings stay: %s", one_line(error))
            return
        before, self._setup = self._setup, setup
        self._party.keys, self._party.roster = setup.keys, setup.roster
        if setup.keys != before.keys:
            self._listener.close()
            self._listener = Listener(self._party, self, self._port)
        self._listener.drop_unlisted()
        log.info("reloaded")
