"""Who may ask: whoever has a token or, if there is none, the programs and pages of this machine."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from peerfuse.errors import InputError
from peerfuse.launcher.serve.limits import Refusal

TOKEN = re.compile(r"[!-~]{16,}")
LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
MAKE_ONE = "`openssl rand -hex 32` makes one"


def read_tokens(path: Path) -> tuple[bytes, ...]:
    """There may be several, so that one can be replaced without a pause."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except OSError as error:
        raise InputError(f"can't read the token file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the token file {path} is not UTF-8 text") from None
    if not lines or not all(map(TOKEN.fullmatch, lines)):
        raise InputError(f"{path} must have a token a line, of 16 or more ASCII characters with no space; {MAKE_ONE}")
    return tuple(line.encode() for line in lines)


@dataclass(frozen=True)
class Access:
    tokens: tuple[bytes, ...]

    def refusal(self, headers: Mapping[str, str]) -> Refusal | None:
        """None for a request that may go on."""
        return self._for_its_token(headers) if self.tokens else _for_its_origin(headers)

    def _for_its_token(self, headers: Mapping[str, str]) -> Refusal | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return Refusal(401, "this gateway needs a token; send the header `Authorization: Bearer TOKEN`")
        if not any(hmac.compare_digest(given.strip().encode(), token) for token in self.tokens):
            return Refusal(401, "that token is not one of this gateway's")
        return None


def _for_its_origin(headers: Mapping[str, str]) -> Refusal | None:
    """Any web page can make a browser post to loopback, or point its own host name there to read the answers."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    if not LOOPBACK_HOST.fullmatch(host) or (origin and origin.partition("://")[2] != host):
        return Refusal(403, "without --token-file, this gateway answers only as localhost, and to no other site's page")
    return None
