"""From a host's name to sockets, and to what ZeroMQ is given, which is always a number."""

import errno
import ipaddress
import secrets
import socket
import sys
import tempfile

from peerfuse.agents.config.settings import split_address
from peerfuse.errors import InputError

BACKLOG = 1024


def resolve(host: str) -> list[str]:
    """IPv4 first."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    found.sort(key=lambda entry: entry[0] != socket.AF_INET)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def endpoint(ip: str, port: int) -> str:
    return f"tcp://[{ip}]:{port}" if ":" in ip else f"tcp://{ip}:{port}"


def listening(address: str, setting: str) -> socket.socket:
    """The host `*` is every interface, by IPv4 and IPv6 alike."""
    host, port = split_address(address)
    try:
        both = host in ("*", "::") and socket.has_dualstack_ipv6()
        ip = "::" if both else "0.0.0.0" if host == "*" else resolve(host)[0]
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        return socket.create_server((ip, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"can't listen on {address}: {cause}; choose another {setting}") from None


class LocalAddress:
    """Of a Unix socket, by which this process passes bytes to and from its own ZeroMQ sockets."""

    def __init__(self) -> None:
        name = f"peerfuse-{secrets.token_hex(12)}"
        self.path = f"\0{name}" if sys.platform == "linux" else f"{tempfile.gettempdir()}/{name}"
        self.endpoint = "ipc://" + self.path.replace("\0", "@")
