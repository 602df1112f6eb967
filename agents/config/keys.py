"""CURVE key pairs, and the files that hold a secret key."""

import os
import tomllib
from pathlib import Path
from typing import NamedTuple, Self

import tomli_w
import zmq
from zmq.utils import z85

from peerfuse.errors import InputError, warn

KEY_FILE_VERSION = 1


class KeyPair(NamedTuple):
    """Both in Z85, as ZeroMQ writes them."""

    public: str
    secret: str

    def __repr__(self) -> str:
        return f"KeyPair(public={self.public!r})"

    @classmethod
    def generate(cls) -> Self:
        return cls(*(key.decode() for key in zmq.curve_keypair()))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                stored = tomllib.loads(file.read(4096).decode("utf-8-sig"))
                status = os.fstat(file.fileno())
            if stored["version"] > KEY_FILE_VERSION:
                raise InputError(f"{path} was written by a newer peerfuse; upgrade this one")
            key_bytes(stored["secret_key"])
        except OSError as error:
            raise InputError(f"can't read the key file {path}: {error.strerror}; `peerfuse keygen` makes one") from None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not a secret key file; `peerfuse keygen` makes one") from None
        # A file of another owner may be meant for our group, as is a Secret that Kubernetes mounts.
        if status.st_mode & (0o044 if status.st_uid == os.getuid() else 0o004):
            warn(f"other users can read the key file {path}; run `chmod 600` on it")
        return cls(zmq.curve_public(stored["secret_key"].encode()).decode(), stored["secret_key"])

    def write(self, path: Path) -> None:
        """Readable by its owner alone, from the first byte. An existing key is never overwritten."""
        text = tomli_w.dumps({"version": KEY_FILE_VERSION, "public_key": self.public, "secret_key": self.secret})
        created = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                created = True
                file.write(text)
        except OSError as error:
            if created:  # an empty key would stand in the way of the next try
                path.unlink()
            raise InputError(f"can't write the key file {path}: {error.strerror}; choose another name") from None


def key_bytes(key: str) -> bytes:
    try:
        if len(key) == 40:
            return bytes(z85.decode(key.encode()))
    except Exception:  # z85 raises KeyError and struct.error as well
        pass
    raise ValueError("expected the 40 characters that `peerfuse keygen` prints")
