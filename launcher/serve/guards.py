"""Who may ask: whoever has a token or, if there is none, the programs and pages of this machine."""

import hashlib
import hmac
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from peerfuse.client.display.console import say
from peerfuse.errors import InputError, PeerfuseError

MEBIBYTE = 1 << 20
BODIES_HELD = 16  # all the requests under way may weigh as much as this many of the largest
BODY_SECONDS = 30.0  # for a body to arrive
BYTES_A_CELL = 2  # the fewest in which a cell can be written


class Refusal(PeerfuseError):
    """Ends a request with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Limits:
    body: int = 8 * MEBIBYTE
    rows: int = 10_000
    queue: int = 512

    def check_body(self, size: int) -> None:
        if size > self.body:
            raise Refusal(
                413, f"the body is over the limit of {self.body // MEBIBYTE} MiB; send less, or raise --max-body"
            )

    def check_table(self, rows: int, columns: int = 1) -> None:
        """Cells that are left out cost memory too, so a table may have no more than a body could spell out."""
        if rows > self.rows:
            raise Refusal(413, f"there are over the limit of {self.rows:,} rows; send fewer, or raise --max-rows")
        if rows * columns > (most := self.body // BYTES_A_CELL):
            raise Refusal(413, f"the rows have over the limit of {most:,} cells; send fewer, or raise --max-body")


TOKEN = re.compile(r"[!-~]{16,}")
LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
MAKE_ONE = "`openssl rand -hex 32` makes one"
TOKEN_A_LINE = f"must have a token a line, of 16 or more ASCII characters with no space; {MAKE_ONE}"
REREAD_EVERY = 0.2  # seconds


def read_tokens(path: Path) -> tuple[bytes, ...]:
    """There may be several, so that one can be replaced without a pause."""
    lines = _lines(path)
    if not lines or not all(map(TOKEN.fullmatch, lines)):
        raise InputError(f"{path} {TOKEN_A_LINE}")
    return tuple(line.encode() for line in lines)


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"can't read the token file {path}: {error.strerror}") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def caller_of(headers: Mapping[str, str]) -> str | None:
    """A name for the token that was sent, fit for a log: the start of its SHA-256."""
    token = _bearer(headers)
    return hashlib.sha256(token).hexdigest()[:12] if token else None


def _bearer(headers: Mapping[str, str]) -> bytes | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip().encode() if scheme.lower() == "bearer" else None


class Access:
    """It follows its token file, so a token that is deleted from that stops working."""

    def __init__(self, token_file: Path | None) -> None:
        self._file = token_file
        self._tokens = read_tokens(token_file) if token_file else ()
        self._reread_at = 0.0 if token_file and token_file.is_file() else math.inf  # a pipe can be read only once
        self._complaint = ""

    @property
    def needs_token(self) -> bool:
        return self._file is not None

    def refusal(self, headers: Mapping[str, str]) -> Refusal | None:
        """None for a request that may go on."""
        if self._file is None:
            return _for_its_origin(headers)
        if time.monotonic() >= self._reread_at:
            self._reread(self._file)
        return self._for_its_token(headers)

    def _reread(self, path: Path) -> None:
        """A slip on one line must not keep alive a token that was deleted from another."""
        try:
            lines = _lines(path)
        except InputError as error:
            complaint = f"{error}; the old tokens stay"
        else:
            self._tokens = tuple(line.encode() for line in lines if TOKEN.fullmatch(line))
            complaint = "" if 0 < len(self._tokens) == len(lines) else f"{path} {TOKEN_A_LINE}"
        if complaint and complaint != self._complaint:
            say(f"warning: {complaint}")
        self._complaint = complaint
        if self._tokens:  # or it may only be in the middle of being written
            self._reread_at = time.monotonic() + REREAD_EVERY

    def _for_its_token(self, headers: Mapping[str, str]) -> Refusal | None:
        if (given := _bearer(headers)) is None:
            return Refusal(401, "this gateway needs a token; send the header `Authorization: Bearer TOKEN`")
        if not any(hmac.compare_digest(given, token) for token in self._tokens):
            return Refusal(401, "that token is not one of this gateway's")
        return None


def _for_its_origin(headers: Mapping[str, str]) -> Refusal | None:
    """Any web page can make a browser post to loopback, or point its own host name there to read the answers."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if not LOOPBACK_HOST.fullmatch(host) or (origin and origin.partition("://")[2] != host):
        return Refusal(403, "without --token-file, this gateway answers only as localhost, and to no other site's page")
    return None
