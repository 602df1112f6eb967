"""The half of `chaos --compose` that runs beside Docker: it starts the checker, and strikes containers for it.

The checker is a container because a project's network may be closed to this machine, and because the image has the
libraries that the models need.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import yaml

from peerfuse.agents.config.keys import KeyPair
from peerfuse.errors import InputError, PeerfuseError
from peerfuse.launcher.chaos.checker import DONE, STOP, Message, Orders, Party
from peerfuse.launcher.chaos.container_swarm import Strike
from peerfuse.launcher.chaos.docker import Container, containers_of, docker
from peerfuse.launcher.chaos.scenario import Plan
from peerfuse.launcher.chaos.summary import Summary
from peerfuse.launcher.deploy.compose import GATEWAY_PORT
from peerfuse.tables.files.read import read_table
from peerfuse.tables.files.write import csv_bytes

ASKER = "/asker"  # where the service `ask` has its key, and perhaps rows
REPAIRS: tuple[Strike, ...] = ("unpause", "reconnect", "start")
STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MOST_ROWS = 1000  # of the user's, that are handed over


def run_in_compose(file: Path, rows: Path | None, key: Path | None, plan: Plan, tell: Callable[[str], None]) -> Summary:
    """However it ends, the containers are left running and connected. After a signal it exits as that would."""
    containers = containers_of(file)
    asker_volume = _asker_volume(file, containers[0].label("project"))
    orders = _orders(containers, rows, key, bool(asker_volume), plan)
    name = f"{containers[0].label('project')}-chaos"
    command = _checker_command(name, containers, asker_volume)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes) as checker:  # type: ignore[call-overload]
        say = _line_writer(checker.stdin)
        say(orders.model_dump_json())
        with _stopping_gently(say, name) as signals:
            try:
                summary = _conduct(checker.stdout, say, {each.name: each for each in containers}, tell)
            finally:
                _repair(containers)
                checker.stdin.close()  # if it still runs, it ends its link and model faults
                checker.stdout.read()
    if signals:
        raise SystemExit(128 + signals[0])
    if summary is None:
        raise PeerfuseError("the checker's container ended early; is the image from this version of peerfuse?")
    return summary


def _conduct(
    lines: IO[bytes], say: Callable[[str], None], containers: dict[str, Container], tell: Callable[[str], None]
) -> Summary | None:
    for line in lines:
        message = Message.model_validate_json(line)
        if message.tell:
            tell(message.tell)
        elif message.strike:
            strike, name = message.strike
            containers[name].strike(strike)
            say(DONE)
        elif message.error:
            text, is_input = message.error
            raise (InputError if is_input else PeerfuseError)(text)
        else:
            return message.summary
    return None


def _repair(containers: list[Container]) -> None:
    """Each has its turn, even if another's fails."""
    with contextlib.ExitStack() as repairs:
        for container in containers:
            for strike in reversed(REPAIRS):
                repairs.callback(container.strike, strike)


def _line_writer(pipe: IO[bytes]) -> Callable[[str], None]:
    def say(line: str) -> None:
        data = f"{line}\n".encode()
        with contextlib.suppress(OSError, ValueError):  # it has ended, which its reader finds
            while data:
                data = data[os.write(pipe.fileno(), data) :]

    return say


@contextlib.contextmanager
def _stopping_gently(say: Callable[[str], None], checker: str) -> Iterator[list[int]]:
    """No signal interrupts the work. The first asks the checker to finish, and the second removes it."""
    signals: list[int] = []

    def handle(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) == 1:
            say(STOP)
        elif len(signals) == 2:
            docker("rm", "--force", checker)

    before = {number: signal.signal(number, handle) for number in STOPPING_SIGNALS}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _orders(containers: list[Container], rows: Path | None, key: Path | None, has_asker: bool, plan: Plan) -> Orders:
    files: dict[Path, bytes] = {}
    own_rows, own_key = Path(ASKER, "rows.csv"), Path(ASKER, "asker.key") if has_asker else None
    if rows:
        files[own_rows := Path("/tmp/rows.csv")] = csv_bytes(read_table(rows).frame.head(MOST_ROWS))
    if key:
        KeyPair.read(key)
        files[own_key := Path("/tmp/asker.key")] = key.read_bytes()
    gateway_keys = (_inside(each, each.option("--key")) for each in containers if each.command[0] == "serve")
    if not (own_key := own_key or next(gateway_keys, None)):
        raise InputError("the project holds no asker's key; give one with --key")
    return Orders(plan=plan, parties=list(map(_party, containers)), key=own_key, rows=own_rows, files=files)


def _party(container: Container) -> Party:
    role, swarm, *_ = container.command
    is_plain_http = role == "serve" and not container.option("--tls-cert")
    url = f"http://{container.label('service')}:{container.option('--port') or GATEWAY_PORT}"
    return Party.model_validate(
        {
            "name": container.name,
            "role": role,
            "swarm": _inside(container, swarm),
            "site": _inside(container, container.option("--site")),
            "url": url if is_plain_http else None,
            "token_file": _inside(container, container.option("--token-file")),
        }
    )


def _inside(container: Container, path: str | None) -> Path | None:
    """Where the checker sees a path of that container's."""
    if path is None:
        return None
    whole = PurePosixPath("/", container.found["Config"]["WorkingDir"], path)
    return Path(f"/parties/{container.label('service')}{whole}")


def _checker_command(name: str, containers: list[Container], asker_volume: str | None) -> list[str]:
    first = containers[0]
    volumes = [f"{asker_volume}:{ASKER}"] if asker_volume else []
    for container in containers:
        for mount in container.found["Mounts"]:
            if mount["Type"] in ("volume", "bind") and mount["Destination"] != "/state":
                volumes.append(f"{mount.get('Name') or mount['Source']}:{_inside(container, mount['Destination'])}")
    return [
        *("docker", "run", "--rm", "--interactive", f"--name={name}", f"--network={next(iter(first.networks))}"),
        *(
            "--read-only",
            "--tmpfs=/tmp",
            "--cap-drop=ALL",
            "--no-healthcheck",
            f"--user={first.found['Config']['User']}",
        ),
        *(f"--volume={volume}:ro" for volume in volumes),
        *("--entrypoint=python", first.found["Image"], "-m", "peerfuse.launcher.chaos.checker"),
    ]


def _asker_volume(file: Path, project: str) -> str | None:
    """That service has no container to look at, except while it runs."""
    service = yaml.safe_load(file.read_text()).get("services", {}).get("ask", {})
    for volume in service.get("volumes", ()):
        source, _, place = str(volume).removesuffix(":ro").rpartition(":")
        if place == ASKER:
            return str((file.parent / source).resolve()) if source[0] in "./" else f"{project}_{source}"
    return None
