"""Keeps URLs that users enter away from the operator's own network.

`is_allowed` decides. It is asked about the address that a name has resolved to, just before the
connection is made, so that the name cannot point elsewhere in between. Our own calls get that
from `proxies.Route`. A library with its own HTTP client connects to `resolve_allowed`'s answer.
"""

import asyncio
import errno
import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

import aiohttp

from learning.errors import UserError

PRIVATE_ADDRESS_MESSAGE = (
    "The address is on a private network. The operator can allow it with "
    "TRACEWHEEL_ALLOWED_NETWORKS."
)
_NAT64 = IPv6Network("64:ff9b::/96")


class AddressBlocked(OSError):
    """The guard has refused a connection."""

    def __init__(self) -> None:
        super().__init__(errno.EACCES, PRIVATE_ADDRESS_MESSAGE)


def allowed_networks() -> list[IPv4Network | IPv6Network]:
    """Return the private networks that the operator has allowed."""
    setting = os.environ.get("TRACEWHEEL_ALLOWED_NETWORKS", "")
    entries = setting.replace(",", " ").split()
    try:
        return [ip_network(entry, strict=False) for entry in entries]
    except ValueError as error:
        raise UserError(
            "TRACEWHEEL_ALLOWED_NETWORKS takes addresses or networks, such as 10.0.0.0/8."
        ) from error


def is_allowed(text: str) -> bool:
    """Tell whether an IP address is public, or in a network that the operator has allowed."""
    address = unwrap_ipv4(ip_address(text))
    if _is_public(address):
        return True
    return any(address in network for network in allowed_networks())


def unwrap_ipv4(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address that an IPv6 address stands for, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address.is_multicast or address.is_reserved:
        return False
    if isinstance(address, IPv6Address) and address.is_site_local:
        return False
    return address.is_global


def check_url(url: str) -> None:
    """Refuse a URL whose host is a private address, so that its user is told when entering it.

    A host name passes here, and is checked at each connection.
    """
    with suppress(ValueError):
        host = urlsplit(url).hostname or ""
        if host == "localhost":
            host = "127.0.0.1"
        if not is_allowed(host):
            raise UserError(PRIVATE_ADDRESS_MESSAGE)


async def addresses_of(host: str) -> list[str]:
    """Return the addresses to which a host resolves."""
    results = await asyncio.get_running_loop().getaddrinfo(host, None)
    # Sorting puts IPv4 first, since a server on "localhost" often listens there alone.
    return [str(socket_address[0]) for *_, socket_address in sorted(results)]


async def resolve_allowed(host: str) -> str:
    """Return an allowed address of a host, or raise `AddressBlocked` if it has none."""
    for address in await addresses_of(host):
        if is_allowed(address):
            return address
    raise AddressBlocked


def was_blocked(error: BaseException) -> bool:
    """Tell whether a request failed because the guard refused its address."""
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    return isinstance(error, AddressBlocked)
