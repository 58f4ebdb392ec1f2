"""Names resolve by a table here, and the only connections are to the tests' proxy on loopback."""

import asyncio
import json
import os
import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from learning.clients import address_guard
from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE
from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.proxies import proxy_for
from learning.clients.webhooks import post_signed
from learning.environments.mcp_tools import call_mcp
from learning.environments.settings import ToolSetting
from tests.tiny_agent import LOOK
from tests.tls import handling, server_context

ADDRESSES = {
    "public.test": ["1.2.3.4"],
    "other.test": ["1.2.3.4"],
    "private.test": ["10.1.2.3"],
    "both.test": ["1.2.3.4", "10.1.2.3"],
    "own.test": ["127.0.0.1"],
    "127.0.0.1": ["127.0.0.1"],
    "::1": ["::1"],
}


@pytest.fixture(autouse=True)
def network(monkeypatch):
    async def addresses_of(host):
        if host not in ADDRESSES:
            raise socket.gaierror
        return ADDRESSES[host]

    monkeypatch.setattr(address_guard, "addresses_of", addresses_of)
    monkeypatch.setenv("TRACEWHEEL_ALLOWED_NETWORKS", "")
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def proxy(monkeypatch, tmp_path):
    """A proxy that forwards nothing. It answers inside each tunnel itself, as public.test."""
    seen = SimpleNamespace(tunnels=[], requests=[], status=200)
    context = server_context("public.test", tmp_path / "server.pem")
    trusting = ssl.create_default_context(cafile=tmp_path / "server.pem")
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            seen.tunnels.append((self.path, self.headers))
            self.send_response(seen.status)
            self.end_headers()
            with suppress(OSError), context.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, self.server)

        def do_POST(self):
            seen.requests.append(self.headers)
            self.rfile.read(int(self.headers["Content-Length"]))
            body = json.dumps({"choices": [{"message": {"content": "Hello."}}]}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with handling(Handler) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ada:pass@127.0.0.1:{port}")
        yield seen


def chat(host, guard_addresses=True):
    async def ask():
        url = f"https://{host}/v1"
        async with InferenceClient(url, "sk-secret", guard_addresses=guard_addresses) as client:
            return await client.chat({})

    return asyncio.run(ask())["choices"][0]["message"]["content"]


def mcp_failure(host):
    setting = ToolSetting("live", safe=True, url=f"https://{host}/mcp", protocol="mcp")
    [failure] = asyncio.run(call_mcp(setting, [(LOOK, {})]))
    return failure.reason


def test_calls_go_through_a_proxy_on_a_private_address_which_never_sees_their_keys(proxy):
    assert chat("public.test") == "Hello."
    assert post_signed("https://public.test/hook", "secret", [{}], "sk-secret")[0].status == 200
    assert [request["Authorization"] for request in proxy.requests] == ["Bearer sk-secret"] * 2
    assert len(proxy.tunnels) == 2
    for target, headers in proxy.tunnels:
        assert (target, headers["Proxy-Authorization"]) == ("public.test:443", "Basic YWRhOnBhc3M=")
        assert "sk-secret" not in str(headers)


def test_nothing_is_sent_to_a_server_with_another_names_certificate(proxy):
    with pytest.raises(InferenceError, match="Certificate"):
        chat("other.test")
    assert proxy.requests == []


def test_the_guard_decides_before_the_proxy_is_asked(proxy):
    for host in ("private.test", "both.test"):
        with pytest.raises(InferenceError, match="private network"):
            chat(host)
        assert post_signed(f"https://{host}", "s", [{}])[0].failure == PRIVATE_ADDRESS_MESSAGE
        assert mcp_failure(host) == PRIVATE_ADDRESS_MESSAGE
    with pytest.raises(InferenceError, match="does not resolve here"):
        chat("unknown.test")
    assert proxy.tunnels == []


def test_the_operators_own_address_and_an_mcp_server_are_left_to_the_proxy(proxy):
    proxy.status = 403
    with pytest.raises(InferenceError, match="HTTPS_PROXY answered 403"):
        chat("unknown.test", guard_addresses=False)
    assert "ProxyError" in mcp_failure("public.test")
    assert {target for target, _ in proxy.tunnels} == {"unknown.test:443", "public.test:443"}


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("https://public.test", "other.test", True),
        ("https://public.test:8443", "other.test, .test", False),
        ("https://public.test", "*", False),
        ("https://private.test", "10.0.0.0/8", False),
        ("http://public.test", "", False),
        ("https://localhost:8443", "", False),
        ("https://127.0.0.1:8443", "", False),
        ("https://[::1]", "", False),
        ("https://own.test", "", False),
    ],
)
def test_loopback_and_no_proxy_are_reached_directly(monkeypatch, url, no_proxy, is_proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    chosen = asyncio.run(proxy_for(url, guard_addresses=False))
    assert chosen == ("http://proxy.test:3128" if is_proxied else None)
