"""From a host's name to what ZeroMQ is given, which is always a number."""

import ipaddress
import socket


def resolve(host: str) -> str:
    """IPv4 first, because that is where an agent listens unless it is told otherwise."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return str(address[0])


def is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def endpoint(ip: str, port: int) -> str:
    return f"tcp://[{ip}]:{port}" if ":" in ip else f"tcp://{ip}:{port}"
