"""An encoder at work on some columns. A site keeps the vectors of its own rows, so each is encoded once."""

import contextlib
import hashlib
import logging
import sys
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._files import whole_file
from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.encoders.encoder import Encoder, Progress
from peerfuse.experts.encoders.mark import Encoding
from peerfuse.tables.rows import Rows

log = logging.getLogger("peerfuse.encoder")
VERSION = 1  # of the file
REPORT_SECONDS = 5.0


class RowEncoder:
    def __init__(self, encoder: Encoder, columns: Sequence[str]) -> None:
        self.encoder, self.encoding = encoder, Encoding(encoder=encoder.mark, columns=tuple(columns))
        self._known: dict[bytes, Array] = {}

    def vectors(self, rows: Rows, columns: Sequence[str] = ()) -> Array:
        """Of those columns or else of its own, side by side. What is not among the site's own rows is not kept."""
        items = [self.encoder.items(rows, column) for column in columns or self.encoding.columns]
        width = self.encoder.mark.width
        return np.hstack([np.reshape(self._found(each)[1], (len(rows), width)) for each in items])

    def encoded(self, rows: Rows, encoding: Encoding) -> Rows:
        """As a model of that encoding takes them."""
        return encoding.beside(rows, self.vectors(rows, encoding.columns))

    def learn(self, site: str, tables: Mapping[str, Rows], file: Path | None, warnings: list[str]) -> None:
        """The file then holds the vectors of just these tables, so those of a row that has gone are gone too."""
        self._known = stored = _read(file, self.encoder.version) if file else {}
        own: dict[bytes, Array] = {}
        for key, rows in tables.items():
            for column in self.encoding.columns:
                items = self.encoder.items(rows, column)
                keys, vectors = self._found(items, _reporter(f"site {site}, {key}"))
                own.update(zip(keys, vectors, strict=True))
                if remark := self.encoder.cut_short(items):
                    warnings.append(f"in its {key}, {remark}")
        self._known = own
        if file and own.keys() != stored.keys():
            try:
                _write(file, self.encoder.version, own)
            except (InputError, OSError):
                warnings.append("its encoded rows can't be kept, and will be encoded at each start; check `state_dir`")

    def _found(self, items: Sequence[Any], progress: Progress | None = None) -> tuple[list[bytes], list[Array]]:
        keys = [_key(item) for item in items]
        fresh = {key: item for key, item in zip(keys, items, strict=True) if key not in self._known}
        made = dict(zip(fresh, self.encoder.encode(list(fresh.values()), progress), strict=True)) if fresh else {}
        return keys, [made[key] if key in made else self._known[key] for key in keys]


def _key(item: Any) -> bytes:
    content = item.encode(errors="replace") if isinstance(item, str) else f"{item.shape}".encode() + item.tobytes()
    return hashlib.sha256(content).digest()


def _reporter(subject: str) -> Progress:
    """To the log; or where that is silent, as in a local swarm, to a terminal."""
    last = time.monotonic()

    def report(done: int, count: int) -> None:
        nonlocal last
        if time.monotonic() - last >= REPORT_SECONDS:
            last, words = time.monotonic(), f"{subject}: encoded {done:,} of {count:,}"
            log.info(words)
            if not log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
                print(words, file=sys.stderr)

    return report


def _read(file: Path, encoder: str) -> dict[bytes, Array]:
    """Nothing, if it is damaged or is another encoder's."""
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(file) as kept:
        if kept["version"] == VERSION and kept["encoder"] == encoder:
            return dict(zip(map(bytes, kept["keys"]), kept["vectors"], strict=True))
    return {}


def _write(file: Path, encoder: str, known: Mapping[bytes, Array]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    keys = np.frombuffer(b"".join(known), np.uint8).reshape(len(known), -1)
    with whole_file(file, 0o600) as stream:  # a short text can be recovered from its vector
        np.savez(stream, version=VERSION, encoder=encoder, keys=keys, vectors=np.array(list(known.values())))
