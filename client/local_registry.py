"""How commands find the local swarm that `peerfuse up` started for a file."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from peerfuse.errors import InputError, warn

ENTRY_VERSION = 1


class Running(NamedTuple):
    """In plain strings, so that a command can look before its heavy imports."""

    agents: Mapping[str, tuple[str | None, str]]  # each one's address and public key
    keys: tuple[str, str]  # the asker's, public and secret


def _entry(swarm: Path) -> Path:
    """It holds the asker's secret key, so the folder must be this user's alone."""
    folder = Path(tempfile.gettempdir()) / f"peerfuse-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise InputError(f"{folder} is open to other users; remove it, or set TMPDIR")
    return folder / f"{hashlib.sha256(os.fsencode(swarm.resolve())).hexdigest()[:24]}.json"


def _digest(swarm: Path) -> str:
    return hashlib.sha256(swarm.read_bytes()).hexdigest()


@contextlib.contextmanager
def claim(swarm: Path) -> Iterator[Callable[[Running], None]]:
    """Held while `up` runs. The lock goes with the process, so an entry that a crash left behind is ignored."""
    path = _entry(swarm)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{swarm} is already up; use it, or stop that `peerfuse up` first") from None
        file.truncate(0)

        def publish(running: Running) -> None:
            json.dump({"version": ENTRY_VERSION, "digest": _digest(swarm), **running._asdict()}, file)
            file.flush()

        try:
            yield publish
        finally:
            path.unlink(missing_ok=True)


def look_up(swarm: Path) -> Running | None:
    """None if no `peerfuse up` holds the file."""
    entry = {}
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError), _entry(swarm).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            entry = json.load(file)
    if entry.get("version") != ENTRY_VERSION:
        return None
    if entry["digest"] != _digest(swarm):
        warn(f"{swarm} has changed since `peerfuse up` started; its agents still have the old settings")
    return Running(entry["agents"], entry["keys"])
