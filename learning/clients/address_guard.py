"""Keeps URLs that users enter away from the operator's own network."""

import errno
import os
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from learning.errors import UserError

BARRED = (
    "The address is on a private network. The operator can allow it with "
    "TRACEWHEEL_ALLOWED_NETWORKS."
)
_NAT64 = IPv6Network("64:ff9b::/96")


class _Barred(OSError):
    pass


def allowed_networks() -> list[IPv4Network | IPv6Network]:
    listed = os.environ.get("TRACEWHEEL_ALLOWED_NETWORKS", "").replace(",", " ").split()
    try:
        return [ip_network(it, strict=False) for it in listed]
    except ValueError as error:
        raise UserError(
            "TRACEWHEEL_ALLOWED_NETWORKS takes addresses or networks, such as 10.0.0.0/8."
        ) from error


def is_allowed(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    special = (
        address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    )
    return (address.is_global and not special) or any(address in it for it in allowed_networks())


def check_url(url: str) -> None:
    """An early answer for a plain address. Names are checked at each connection."""
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        if not is_allowed("127.0.0.1" if host == "localhost" else host):
            raise UserError(BARRED)


def _checked_socket(found: Any) -> socket.socket:
    # After the name has been resolved, so that it cannot point elsewhere in between.
    family, kind, protocol, _, address = found
    if not is_allowed(address[0]):
        raise _Barred(errno.EACCES, BARRED)
    return socket.socket(family, kind, protocol)


def connector(*, guard_addresses: bool) -> aiohttp.TCPConnector:
    # Shorter than uvicorn's five seconds, so that we never reuse a closing connection.
    return aiohttp.TCPConnector(
        limit=0, keepalive_timeout=4, socket_factory=_checked_socket if guard_addresses else None
    )


def was_barred(error: BaseException) -> bool:
    return isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, _Barred)
