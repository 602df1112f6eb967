"""A swarm of real processes on this machine, with ports and keys made on the spot."""

import contextlib
import logging
import signal
import socket
import sys
import time
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from peerfuse._features import Feature, with_plugins
from peerfuse.agents.config.keys import KeyPair
from peerfuse.agents.config.roster import Peer, Roster
from peerfuse.agents.config.settings import SwarmFile, check_settings, read_settings
from peerfuse.agents.config.setup import Setup
from peerfuse.agents.process.agent import Agent
from peerfuse.agents.process.logs import start_logging
from peerfuse.agents.protocol.questions import Faults
from peerfuse.client.asker_files import Access
from peerfuse.client.session import Session
from peerfuse.client.status import glance
from peerfuse.errors import InputError, NoQuorum, OutOfTime, one_line
from peerfuse.experts.site import Site, load_site
from peerfuse.launcher.local.nursery import take_nursery
from peerfuse.swarm import Swarm

SILENT = logging.CRITICAL + 1
JOIN_SECONDS, REJOIN_SECONDS = 60.0, 2.0


class LocalSwarm(Swarm):
    """Starts one agent process for each site, and stops them all on `close`, or however this process ends.

    Args:
        sites: A swarm file, or models or `Site`s by name.
        log_level: Of the agents' logs, which go to standard error. By default they are silent.
        **settings: The swarm file's top-level keys, such as `quorum`, `target` and `topology`, which may be a
            networkx graph.

    Example:
        >>> with LocalSwarm({"north": north_model, "south": south_model}) as swarm:
        ...     result = swarm.predict(rows)
    """

    def __init__(self, sites: str | Path | Mapping[str, Any], *, log_level: int = SILENT, **settings: Any) -> None:
        file, self._sites, self._folder = read_sites(sites, settings)
        self._log_level = log_level
        self._metrics = {name: None if file.deployed else agent.metrics for name, agent in file.agents.items()}
        self._ports = contextlib.ExitStack()
        self._keys = {name: KeyPair.generate() for name in self._sites}
        self.asker_keys = KeyPair.generate()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._ports.close)
            given = {name: None if file.deployed else agent.address for name, agent in file.agents.items()}
            peers = {name: Peer(given[name] or self._reserve_port(), keys.public) for name, keys in self._keys.items()}
            roster = file.roster(self._folder, peers, {"local": Peer(None, self.asker_keys.public)})
            super().__init__(Session(Access(roster, self.asker_keys)))
            self.session.encoder = _encoder_among(self._sites, self._folder)
            self.nursery = take_nursery()
            on_failure.callback(self.close)
            _ = roster.entry_points, roster.agent_by_key  # worked out once, and not in each agent
            self._pids = self.nursery.start({name: self._recipe(name) for name in self._sites}, roster)
            if late := self._await_members(None, JOIN_SECONDS):
                raise OutOfTime(
                    f"{', '.join(late)} started, but did not join the swarm within {JOIN_SECONDS:g} s; "
                    "if the machine is busy, raise `peer_timeout`"
                )
            on_failure.pop_all()

    @property
    def frozen(self) -> set[str]:
        """The agents that have been frozen and not thawed."""
        return self._injector.frozen

    @property
    def pids(self) -> dict[str, int]:
        """The process id of each agent's latest run."""
        return dict(self._pids)

    def close(self) -> None:
        """Stop every agent."""
        super().close()
        self.nursery.close()
        self._ports.close()

    def kill(self, name: str, step: int | None = None) -> None:
        """End an agent's process with SIGKILL.

        Args:
            name: The agent.
            step: Wait for the next job: 0 is its arrival at the agent, and n is its n-th sum.

        Example:
            >>> swarm.kill("north", step=1)
            >>> swarm.predict(rows).missing
        """
        self._strike(name, "kill", signal.SIGKILL, step)

    def freeze(self, name: str, step: int | None = None) -> None:
        """Stop an agent's process with SIGSTOP. The others give it up after `peer_timeout`.

        Args:
            name, step: As for `kill`.

        Example:
            >>> swarm.freeze("north")
        """
        self._strike(name, "freeze", signal.SIGSTOP, step)
        self.frozen.add(name)

    def thaw(self, name: str) -> None:
        """Let a frozen agent go on.

        Args:
            name: The agent.

        Example:
            >>> swarm.thaw("north")
        """
        self.frozen.discard(name)
        for _ in range(2):  # a freeze that waited for a step may strike just before it is called off
            self._strike(name, "thaw", signal.SIGCONT, None)
            with contextlib.suppress(OutOfTime):
                self._injector.deliver(name, self._injector.faults[name], None)  # what it missed while it was frozen
        self._await_members(name, REJOIN_SECONDS)

    def restart(self, name: str) -> None:
        """Start the agent again from its files, killing it first if it runs. Link and model faults stay in force.

        Args:
            name: The agent.

        Example:
            >>> swarm.restart("north")
        """
        self.kill(name)
        self._pids |= self.nursery.start({name: self._recipe(name)}, self.session.roster)
        self._await_members(name, REJOIN_SECONDS)

    def heal(self) -> None:
        super().heal()
        self._await_members(None, REJOIN_SECONDS)

    def _strike(self, name: str, fault: str, number: int, step: int | None) -> None:
        self.session.check_agents(name)
        if step is not None:
            self._injector.change(name, step, process=fault)
            return
        self.nursery.signal(name, number)
        if fault == "kill":
            self.frozen.discard(name)

    def _await_members(self, via: str | None, seconds: float) -> list[str]:
        """Until `via` and the agent that is usually asked see all who are running. Returns any they don't."""
        if any(faults.mute_to for faults in self._injector.faults.values()):
            return []
        running = set(self.nursery.running()) - self.frozen
        usual = next((name for name in self.session.roster.entry_points if name in running), None)
        deadline = time.monotonic() + seconds
        for witness in dict.fromkeys(name for name in (via, usual) if name in running):
            while unseen := running - self._seen_by(witness):
                if time.monotonic() >= deadline:
                    return sorted(unseen)
                time.sleep(max(0.02, 0.001 * len(running)))  # each look makes the witness plan afresh
        return []

    def _seen_by(self, witness: str | None) -> set[str]:
        try:
            return set(glance(self.session, witness).tree.members)
        except (NoQuorum, OutOfTime):
            return set()

    def _reserve_port(self) -> str:
        """On Linux a socket that is bound but not listening keeps the port from others, while the agent may use it."""
        holder = self._ports.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if sys.platform != "linux":
            holder.close()
        return address

    def _recipe(self, name: str) -> bytes:
        parts = (
            name,
            self._sites[name],
            self._folder,
            self._keys[name],
            self._metrics[name],
            self._injector.faults[name],
            self._log_level,
        )
        try:
            return bytes(cloudpickle.dumps(partial(_make_agent, *parts)))
        except Exception as error:
            raise InputError(
                f"site {name}: its model can't be handed to a process ({one_line(error)}); "
                'give a file, or "package.module:name"'
            ) from None


def _encoder_among(sites: Mapping[str, Site], folder: Path) -> str | None:
    name = next((site.encoder for site in sites.values() if site.encoder), None)
    return None if name is None else str(folder / name if (folder / name).exists() else name)


def _make_agent(
    name: str, site: Site, folder: Path, keys: KeyPair, metrics: str | None, faults: Faults, level: int, roster: Roster
) -> Agent:
    start_logging(name, level)
    if level == SILENT:
        warnings.simplefilter("ignore")

    def load() -> Setup:
        loaded, address = load_site(name, site, roster.target_setting, folder), roster.agents[name].address
        return Setup(
            loaded, roster, keys, address, metrics, records="if it can" if site.state_dir else "never", local=True
        )

    return Agent(load, allow_faults=True, faults=faults)


def read_sites(
    sites: str | Path | Mapping[str, Any], settings: dict[str, Any]
) -> tuple[SwarmFile, dict[str, Site], Path]:
    """The swarm's settings, each site's, and the folder that their paths start from."""
    if isinstance(settings.get("calibration"), str | Path):
        settings = settings | {"calibration": str(Path(settings["calibration"]).absolute())}
    if isinstance(sites, str | Path):
        file = read_settings(SwarmFile, Path(sites))
        file = check_settings(SwarmFile, dict(file) | settings, str(sites))
        given = {name: agent.site(name, deployed=False) for name, agent in file.agents.items()}
        return file, given, Path(sites).absolute().parent
    if not isinstance(sites, Mapping) or not sites:
        raise InputError('LocalSwarm takes a swarm file, or models by name, such as {"north": model}')
    given = {name: site if isinstance(site, Site) else Site(site) for name, site in sites.items()}
    # The asker can't find these by their names, as it does those that are installed.
    with_plugins(each for site in given.values() for each in site.plugins or () if isinstance(each, Feature))
    file = check_settings(SwarmFile, settings | {"agents": {name: {} for name in sites}}, "LocalSwarm")
    return file, given, Path.cwd()
