"""Writing a file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from peerfuse.errors import InputError, PeerfuseError


def check_writable(path: Path) -> None:
    """Before long work, so that none is lost to a typing mistake."""
    if path.is_dir():
        raise InputError(f"can't write {path}: it is a folder; give a file name")
    if not os.access(path.absolute().parent, os.W_OK):
        raise InputError(f"can't write {path}: the folder {path.parent} doesn't exist or is read-only")


def write_whole(path: str | Path, data: bytes, mode: int = 0o666) -> None:
    with whole_file(path, mode) as file:
        file.write(data)


@contextlib.contextmanager
def whole_file(path: str | Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """After an error or a crash at any point, `path` holds what it held before, or all that was written."""
    path = Path(path)
    check_writable(path)
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb") as file:
            yield file
        return

    path = path.resolve()
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except PeerfuseError:  # OutOfTime is an OSError too
        raise
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
