"""The checkpoint of a `distill`: the answers that it has had so far, from which it can be played again.

After a first line with the version come records, each with its length and CRC. They are only ever added, so one that
a crash has cut short is the last, and is dropped. One file may hold several runs, such as one for each target.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from peerfuse._files import write_whole
from peerfuse._types import Array, Frozen
from peerfuse.agents.protocol.messages import Problem, Report
from peerfuse.errors import InputError
from peerfuse.fusion.runtime.packing import Parcel, WireError, open_parcel, pack

NAME, VERSION = b"peerfuse checkpoint ", 1
FRAME = struct.Struct("<QI")


class Begun(Frozen):
    """A run. It replaces any earlier one with the same settings."""

    settings: str  # a digest of all that decides its result
    run: str
    target: str | None
    is_paid_for: bool  # from the sites' privacy budgets


class Answered(Frozen):
    """One of a run's jobs. It replaces that of the same number, and any later ones."""

    run: str
    number: int
    question: str  # a digest of the job and its options
    seconds: float
    outcome: Array | None = None  # a parcel
    report: Report | None = None
    refusal: Problem | None = None


class _Record(Frozen):
    entry: Begun | Answered


class Saved(NamedTuple):
    begun: Begun
    answers: list[Answered]


class Checkpoint:
    def __init__(self, path: Path) -> None:
        """The file is made if there is none."""
        self.path = path
        self.runs: dict[str, Saved] = {}  # by their settings
        if not path.exists():
            write_whole(path, NAME + b"%d\n" % VERSION, 0o600)
        try:
            self._end = self._read(path.read_bytes())
        except OSError as error:
            raise InputError(f"can't read the checkpoint {path}: {error.strerror}") from None

    def add(self, entry: Begun | Answered) -> None:
        """When this returns, it is on the disk."""
        data = pack(_Record(entry=entry))
        try:
            with self.path.open("r+b") as file:
                file.seek(self._end)
                file.write(FRAME.pack(len(data), zlib.crc32(data)) + data)
                self._end = file.truncate()
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"can't write the checkpoint {self.path}: {error.strerror}") from None

    def _read(self, data: bytes) -> int:
        """Returns where the last whole record ends."""
        first_line, _, _ = data[:100].partition(b"\n")
        if not first_line.startswith(NAME):
            raise InputError(f"{self.path} is not a checkpoint of `distill`; remove it, or name another")
        if first_line != NAME + b"%d" % VERSION:
            raise InputError(f"{self.path} was written by a newer peerfuse; upgrade this one")

        end = len(first_line) + 1
        while end + FRAME.size <= len(data):
            length, crc = FRAME.unpack_from(data, end)
            record = data[end + FRAME.size : end + FRAME.size + length]
            if not length or len(record) < length or zlib.crc32(record) != crc:
                break
            self._take(record)
            end += FRAME.size + length
        return end

    def _take(self, record: bytes) -> None:
        try:
            entry = open_parcel(Parcel(np.frombuffer(record, np.uint8)), _Record).entry
        except WireError:
            raise InputError(f"the checkpoint {self.path} is damaged; remove it, to start afresh") from None
        if isinstance(entry, Begun):
            self.runs[entry.settings] = Saved(entry, [])
            return
        for saved in self.runs.values():
            if saved.begun.run == entry.run:
                saved.answers[entry.number :] = [entry]
