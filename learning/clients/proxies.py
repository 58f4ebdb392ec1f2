"""Decides whether a URL is reached through the operator's `HTTPS_PROXY`.

Only https:// URLs are. The proxy looks a name up again, and may get another address than the one
that the guard has allowed. The certificate's check then stops the request from being sent there.
"""

import socket
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp

from learning.clients import address_guard

# Shorter than uvicorn's five seconds, so that we never reuse a closing connection.
_KEEPALIVE_SECONDS = 4


async def proxy_for(url: str, *, guard_addresses: bool) -> str | None:
    """Return the proxy for a URL, or None if it is to be reached directly.

    With `guard_addresses`, a host is left to the proxy only if all its addresses are allowed. So a
    name that cannot be resolved here raises `socket.gaierror`.
    """
    proxies = getproxies_environment()
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme != "https" or "https" not in proxies:
        return None
    if host.rstrip(".").rpartition(".")[2] == "localhost" or proxy_bypass(parts.netloc):
        return None

    try:
        addresses = await address_guard.addresses_of(host)
    except socket.gaierror:
        if guard_addresses:
            raise
        # On some networks only the proxy can resolve public names.
        addresses = []

    if any(_is_reached_directly(address, proxies.get("no", "")) for address in addresses):
        return None
    if guard_addresses and not all(map(address_guard.is_allowed, addresses)):
        raise address_guard.AddressBlocked

    proxy = proxies["https"]
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_reached_directly(text: str, no_proxy: str) -> bool:
    """Tell whether an address is this machine's own, or in a network that `NO_PROXY` lists."""
    address = address_guard.unwrap_ipv4(ip_address(text))
    if address.is_loopback or address.is_unspecified:
        return True
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if address in ip_network(entry.strip(), strict=False):
                return True
    return False


def proxy_failure(error: BaseException) -> str:
    """Explain an error that comes from the use of the proxy, or else return an empty string."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"The proxy in HTTPS_PROXY answered {error.status}."
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "The proxy in HTTPS_PROXY did not answer."
    if isinstance(error, socket.gaierror):
        return "Its name does not resolve here, so the address guard cannot pass it to the proxy."
    return ""


class Route:
    """The way to one server: direct or through the proxy, and guarded if a user has named it.

    Give a session the `connector`, and each of its requests the `proxy`. Keys go in a request's own
    headers, since aiohttp shows a session's headers to the proxy.
    """

    def __init__(self, url: str, *, guard_addresses: bool) -> None:
        self._url = url
        self._guard_addresses = guard_addresses
        self._proxy: str | None = None
        self._is_decided = False

    async def proxy(self) -> str | None:
        """Return the proxy for the server, if any. Raise `OSError` if the guard refuses it."""
        if not self._is_decided:
            proxy = await proxy_for(self._url, guard_addresses=self._guard_addresses)
            # Of requests that ask at once, the first decides for all.
            if not self._is_decided:
                self._proxy = proxy
                self._is_decided = True
        return self._proxy

    def connector(self) -> aiohttp.TCPConnector:
        """Return a pool of connections."""
        return aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_KEEPALIVE_SECONDS, socket_factory=self._open_socket
        )

    def _open_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, socket_address = address_info
        # The proxy is the operator's own, so its address may be private.
        must_be_allowed = self._guard_addresses and self._proxy is None
        if must_be_allowed and not address_guard.is_allowed(socket_address[0]):
            raise address_guard.AddressBlocked
        return socket.socket(family, kind, protocol)
