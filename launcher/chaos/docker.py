"""The containers of one Compose project, and what can be done to them. Nothing else is ever touched."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peerfuse.errors import InputError, PeerfuseError
from peerfuse.launcher.chaos.container_swarm import Strike
from peerfuse.launcher.deploy.compose import COMPOSE_FILE, FOR_COMPOSE_1

LABEL = "com.docker.compose"
ROLES = ("agent", "relay", "serve")  # the commands that a party's container runs
DOCKER_SECONDS = 120


def docker(*words: str) -> str:
    """In a session of its own, so that Ctrl-C doesn't cut it short."""
    try:
        done = subprocess.run(
            ["docker", *words], capture_output=True, text=True, timeout=DOCKER_SECONDS, start_new_session=True
        )
    except FileNotFoundError:
        raise InputError("--compose needs the `docker` command, which is not installed here") from None
    except subprocess.TimeoutExpired:
        raise PeerfuseError(f"`docker {words[0]}` gave no answer for {DOCKER_SECONDS} s") from None
    if done.returncode:
        raise PeerfuseError(f"`docker {words[0]}` failed: {done.stderr.strip()}")
    return done.stdout


@dataclass(frozen=True)
class Container:
    """As it was when it was found."""

    found: dict[str, Any]  # by `docker inspect`

    def label(self, name: str) -> str:
        return str(self.found["Config"]["Labels"][f"{LABEL}.{name}"])

    @property
    def command(self) -> list[str]:
        return list(self.found["Config"]["Cmd"] or [""])

    @property
    def networks(self) -> dict[str, Any]:
        return dict(self.found["NetworkSettings"]["Networks"])

    @property
    def name(self) -> str:
        """What a scenario calls it: its name in the swarm file or, for a gateway, that of its service."""
        return self.option("--name") or self.label("service")

    def option(self, flag: str) -> str | None:
        words = [part for word in self.command for part in (word.split("=", 1) if word[:2] == "--" else [word])]
        return words[words.index(flag) + 1] if flag in words[:-1] else None

    def strike(self, strike: Strike) -> None:
        """Does nothing if the container is like that already."""
        own = self.found["Id"]
        (now,) = json.loads(docker("inspect", own))
        state, attached = now["State"], now["NetworkSettings"]["Networks"]
        if strike == "disconnect":
            for network in self.networks.keys() & attached.keys():
                docker("network", "disconnect", network, own)
        elif strike == "reconnect":
            for network in self.networks.keys() - attached.keys():
                docker("network", "connect", *self._place_in(network), network, own)
        elif {
            "kill": state["Running"],
            "start": not state["Running"],
            "pause": state["Running"] and not state["Paused"],
            "unpause": state["Paused"],
        }[strike]:
            docker(strike, own)

    def _place_in(self, network: str) -> list[str]:
        """Docker forgets a container's names, and any fixed address, when it leaves a network."""
        before = self.networks[network]
        flags = [f"--alias={alias}" for alias in before["Aliases"] or ()]
        fixed = before["IPAMConfig"] or {}
        addresses = {"--ip": fixed.get("IPv4Address"), "--ip6": fixed.get("IPv6Address")}
        return flags + [f"{flag}={address}" for flag, address in addresses.items() if address]


def containers_of(file: Path) -> list[Container]:
    """Those that run agents, relays and gateways. They must all be up."""
    if not file.is_file():
        raise InputError(f"there is no Compose file {file}; check the path")
    listed = docker("ps", "--all", "--quiet", f"--filter=label={LABEL}.oneoff=False").split()
    found = [Container(each) for each in json.loads(docker("inspect", *listed))] if listed else []
    ours = [each for each in found if each.command[0] in ROLES and _is_from(each, file)]
    if wanted := os.environ.get("COMPOSE_PROJECT_NAME"):
        ours = [each for each in ours if each.label("project") == wanted]

    if not ours:
        raise InputError(f"no agent, relay or gateway of {file} is running; start them with `docker compose up -d`")
    if len(projects := sorted({each.label("project") for each in ours})) > 1:
        raise InputError(f"{file} runs as {' and '.join(projects)}; set COMPOSE_PROJECT_NAME to the one to test")
    for each in ours:
        if each.found["State"]["Status"] != "running":
            raise InputError(f"{each.name} is {each.found['State']['Status']}; all must be running to begin with")
    return sorted(ours, key=lambda each: (ROLES.index(each.command[0]), each.name))


def _is_from(container: Container, file: Path) -> bool:
    """Compose records where it ran, and with which files. `deploy` may have given Compose 1 a copy to read."""
    labels = container.found["Config"]["Labels"]
    folder = Path(labels.get(f"{LABEL}.project.working_dir", "/"))
    names = {Path(name).name for name in labels.get(f"{LABEL}.project.config_files", "").split(",")}
    wanted = {file.name, FOR_COMPOSE_1} if file.name == COMPOSE_FILE else {file.name}
    return folder.resolve() == file.absolute().parent.resolve() and not names.isdisjoint(wanted)
