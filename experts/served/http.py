"""HTTP to a site's own model server. Rows go to that address alone: no redirect or proxy is followed."""

import json
import math
import re
import time
from pathlib import Path

import urllib3

from peerfuse.errors import InputError, PeerfuseError
from peerfuse.experts.served.binary import JSON_LENGTH

CONNECT_SECONDS, METADATA_SECONDS, ANSWER_SECONDS = 3.0, 10.0, 60.0
PATIENCE_SECONDS = 10.0  # the longest that one call waits where the server says Retry-After
BUSY_TRIES, MOST_PAUSE_SECONDS = 5, 3600.0
MAX_ANSWER_BYTES = 256 << 20
LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
PATH = re.compile(r".*/v2/models/[^/]+(/versions/[^/]+)?")


class ServerError(PeerfuseError):
    """The message may reach an asker, so it never has the address. The `remedy` is for the site."""

    def __init__(self, message: str, remedy: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.remedy, self.status = remedy and f"; {remedy}", status


class ModelServer:
    def __init__(self, address: str, token_file: Path | None) -> None:
        try:
            url = urllib3.util.parse_url(address)
        except ValueError:
            raise InputError("`model` is not a valid address; write https://HOST/v2/models/NAME") from None
        self._path = (url.path or "").rstrip("/").removesuffix("/infer")
        if url.auth:
            raise InputError("the address in `model` has a password; put a bearer token in `model_token_file`")
        if not url.host or url.query or not PATH.fullmatch(self._path):
            raise InputError(f"{address} is not a served model's address; write https://HOST/v2/models/NAME")
        if token_file and url.scheme == "http" and not LOOPBACK.fullmatch(url.host):
            raise InputError(f"{address} would get the token of `model_token_file` in the clear; use https")

        self._token_file = token_file
        self._pool = urllib3.connection_from_url(address)
        self._not_before = 0.0  # the time that the server's last Retry-After named

    def get(self, route: str = "") -> bytes:
        return self._request("GET", route, None, {}, METADATA_SECONDS)[0]

    def post(self, route: str, body: bytes, json_length: int | None = None) -> tuple[bytes, str | None]:
        """`json_length` is for a body with binary tensors after its JSON. Returns the same two of the answer."""
        headers = {"Content-Type": "application/json"}
        if json_length is not None:
            headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(json_length)}
        content, response = self._request("POST", route, body, headers, ANSWER_SECONDS)
        return content, response.headers.get(JSON_LENGTH)

    def _request(
        self, method: str, route: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> tuple[bytes, urllib3.BaseHTTPResponse]:
        """A server that asks for a pause is not called during it, whether or not this call can wait so long."""
        gives_up = time.monotonic() + PATIENCE_SECONDS
        for _ in range(BUSY_TRIES):
            pause = self._not_before - time.monotonic()
            if self._not_before > gives_up:
                raise ServerError(f"its server is busy, and asks to be left for {math.ceil(pause)} s")
            if pause > 0:
                time.sleep(pause)
            content, response = self._once(method, route, body, headers | self._authorization(), seconds)
            if (asked := _pause_asked(response)) is None:
                break
            self._not_before = time.monotonic() + min(asked, MOST_PAUSE_SECONDS)
        if response.status != 200:
            raise _refusal(response.status, content)
        return content, response

    def _once(
        self, method: str, route: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> tuple[bytes, urllib3.BaseHTTPResponse]:
        deadline = time.monotonic() + seconds
        try:
            response = self._open(method, self._path + route, body, headers, seconds)
            return _read(response, deadline), response
        except urllib3.exceptions.SSLError as error:
            cause = getattr(error.args[0], "verify_message", None) or "the handshake failed"
            raise ServerError(
                "its server failed the check of TLS", f"{cause}. For a private authority, set SSL_CERT_FILE"
            ) from None
        except (urllib3.exceptions.ReadTimeoutError, TimeoutError):
            raise ServerError(f"its server did not answer within {seconds:g} s") from None
        except urllib3.exceptions.HTTPError:
            raise ServerError("its server can't be reached", "check the address, and that the server is up") from None

    def _open(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> urllib3.BaseHTTPResponse:
        def attempt() -> urllib3.BaseHTTPResponse:
            timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds)
            return self._pool.urlopen(
                method, path, body, headers, retries=False, redirect=False, timeout=timeout, preload_content=False
            )

        try:
            return attempt()
        except urllib3.exceptions.ProtocolError:  # it closed a connection that was kept open; to repeat is harmless
            return attempt()

    def _authorization(self) -> dict[str, str]:
        """Read for each call, so that a token can be replaced while the agent runs."""
        if self._token_file is None:
            return {}
        try:
            token = self._token_file.read_text("utf-8-sig").strip()
        except (OSError, UnicodeDecodeError):
            raise ServerError("its token can't be read", f"check `model_token_file`, {self._token_file}") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise ServerError("its token is not valid", f"{self._token_file} must have one token and nothing else")
        return {"Authorization": f"Bearer {token}"}


def _read(response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    """A socket's time-out alone would let an answer trickle in for ever."""
    content = bytearray()
    with response:
        while chunk := response.read1(1 << 20):
            content += chunk
            if time.monotonic() > deadline:
                raise TimeoutError
            if len(content) > MAX_ANSWER_BYTES:
                raise ServerError(f"its server's answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB")
    return bytes(content)


def _pause_asked(response: urllib3.BaseHTTPResponse) -> float | None:
    try:
        return urllib3.Retry().get_retry_after(response) if response.status in (429, 503) else None
    except urllib3.exceptions.InvalidHeader:
        return None


def _refusal(status: int, content: bytes) -> ServerError:
    try:
        said = f" ({str(json.loads(content)['error'])[:150]})"
    except (ValueError, KeyError, TypeError, RecursionError):
        said = ""
    remedies = {
        **dict.fromkeys((401, 403), "check the token in `model_token_file`"),
        **dict.fromkeys((301, 302, 303, 307, 308), "give the address that it redirects to"),
        404: "check the model's name",
    }
    return ServerError(f"its server answered {status}{said}", remedies.get(status, ""), status)
