"""A site's record of what has left it: a JSON line for each hour, asker, job and purpose, in its `state_dir`.

A line is on the disk before the first thing that it covers is sent. Its figures have a fixed width, and each further
job overwrites them in place. So a crash of the agent loses nothing, and a busy hour takes no more room.
"""

import json
import os
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from peerfuse._types import Frozen
from peerfuse.errors import InputError

HOUR = 3600
LONGEST_PURPOSE = 500  # characters
MOST_LINES_AN_HOUR = 10_000  # past this, purposes are no longer told apart
FIGURES = b'"jobs": %12d, "rows": %15d, "own_rows": %12d, "epsilon": %16.9f, "last": %12d}\n'


class Disclosure(NamedTuple):
    """What one attempt takes from one site."""

    asker: str
    job: str
    what: str  # the kind of thing that leaves
    purpose: str = ""
    rows: int = 0  # the asker's, on which the site votes
    own_rows: int = 0  # in those of the site's tables that it draws on
    epsilon: float = 0.0


class Line(Frozen):
    version: Literal[1]
    first: datetime
    asker: str
    job: str
    what: str
    purpose: str
    jobs: int  # attempts, of which a long piece of work has many
    rows: int  # added up over them
    own_rows: int  # the most in any of them
    epsilon: float
    last: datetime


@dataclass(slots=True)
class _Open:
    """A line of this hour."""

    offset: int  # of its figures in the file
    jobs: int = 0
    rows: int = 0
    own_rows: int = 0
    epsilon: float = 0.0


def record_path(state_dir: Path, site: str) -> Path:
    return state_dir / f"disclosures-{site}.jsonl"


class Record:
    """Its methods raise OSError if the disk fails them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: int | None = None
        self._hour = -1
        self._lines: dict[tuple[str, ...], _Open] = {}

    def open(self) -> None:
        """Afresh, so that a file that has been moved to an archive is started again."""
        self.close()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o640)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._lines = None, {}

    def enter(self, new: Disclosure, instead_of: Disclosure | None = None) -> None:
        """`instead_of` is what was entered for the same attempt, before its method said more."""
        now = int(time.time())
        if now // HOUR != self._hour or self._file is None:
            self.open()
            self._hour = now // HOUR
        line = self._lines.get(new[:4]) or self._begin(new, now)
        self._add(line, new, 1, now)
        if instead_of and (old := self._lines.get(instead_of[:4])) and old.jobs:
            self._add(old, instead_of, -1, now)
        elif instead_of and instead_of.epsilon:  # entered in the hour before, and it must not count twice
            self._add(line, instead_of._replace(rows=0), -1, now, jobs=0)
        if new.epsilon or line.jobs == 1:
            assert self._file is not None
            os.fsync(self._file)

    def _begin(self, new: Disclosure, now: int) -> _Open:
        assert self._file is not None
        if len(self._lines) >= MOST_LINES_AN_HOUR and new.purpose:
            new = new._replace(purpose="")
            return self._lines.get(new[:4]) or self._begin(new, now)

        words = {"asker": new.asker, "job": new.job, "what": new.what, "purpose": new.purpose[:LONGEST_PURPOSE]}
        start = json.dumps({"version": 1, "first": now, **words}).encode()[:-1] + b", "
        end = os.lseek(self._file, 0, os.SEEK_END)
        if end and os.pread(self._file, 1, end - 1) != b"\n":  # the power failed in the middle of a line
            start = b"\n" + start
        self._write(start + FIGURES % (0, 0, 0, 0, now), end)
        line = self._lines[new[:4]] = _Open(end + len(start))
        return line

    def _add(self, line: _Open, part: Disclosure, sign: int, now: int, jobs: int = 1) -> None:
        line.jobs += sign * jobs
        line.rows += sign * part.rows
        line.epsilon += sign * part.epsilon
        line.own_rows = max(line.own_rows, part.own_rows)
        self._write(FIGURES % (line.jobs, line.rows, line.own_rows, line.epsilon, now), line.offset)

    def _write(self, data: bytes, offset: int) -> None:
        assert self._file is not None
        if os.pwrite(self._file, data, offset) < len(data):
            raise OSError("the disk is full")


def read_record(path: Path) -> tuple[list[Line], int]:
    """The lines that cover any job, and how many could not be read."""
    lines, damaged = [], 0
    try:
        with path.open("rb") as file:
            for text in file:
                try:
                    lines.append(Line.model_validate_json(text))
                except ValidationError as error:
                    if any(each["type"] == "literal_error" for each in error.errors()):
                        raise InputError(f"{path} was written by a newer peerfuse; upgrade this one") from None
                    damaged += 1
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    return [line for line in lines if line.jobs], damaged
