"""Other addresses are only classified. The servers here are the tests' own, on loopback."""

import asyncio

import pytest
from starlette.responses import RedirectResponse

from learning.clients.address_guard import (
    PRIVATE_ADDRESS_MESSAGE,
    AddressBlocked,
    is_allowed,
    resolve_allowed,
)
from learning.clients.inference import InferenceClient, InferenceError
from learning.clients.webhooks import post_signed
from learning.errors import UserError
from tests.stand_in import stand_in

PRIVATE = ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"]
PRIVATE += ["0.0.0.0", "224.0.0.1", "::1", "::", "fe80::1", "fd00::1", "fec0::1"]
PRIVATE += ["::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::1"]


@pytest.fixture
def allow(monkeypatch):
    return lambda networks: monkeypatch.setenv("TRACEWHEEL_ALLOWED_NETWORKS", networks)


def call_model_server(url):
    async def load():
        async with InferenceClient(url, guard_addresses=True) as client:
            await client.unload_adapter("any")

    asyncio.run(load())


def test_only_public_and_allowed_addresses_pass(allow):
    allow("")
    assert [address for address in PRIVATE if is_allowed(address)] == []
    assert is_allowed("1.2.3.4")
    assert is_allowed("2600::1")
    allow("10.0.0.0/8, fd00::1")
    allowed = ["10.1.2.3", "fd00::1", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::1"]
    assert [address for address in PRIVATE if is_allowed(address)] == allowed
    allow("intranet")
    with pytest.raises(UserError, match="takes addresses or networks"):
        is_allowed("10.1.2.3")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_barred_address_gets_no_connection(allow, host):
    with stand_in(lambda _: {}) as server:
        allow("")
        url = server.url.replace("127.0.0.1", host)
        assert post_signed(url, "secret", [{}])[0].failure == PRIVATE_ADDRESS_MESSAGE
        with pytest.raises(InferenceError, match="private network"):
            call_model_server(url)
    assert server.requests == []


def test_a_name_resolves_only_to_an_allowed_address(allow):
    allow("127.0.0.0/8, ::1")
    assert asyncio.run(resolve_allowed("localhost")) == "127.0.0.1"
    allow("")
    with pytest.raises(AddressBlocked):
        asyncio.run(resolve_allowed("localhost"))


def test_a_redirect_is_not_followed():
    with stand_in(lambda _: {}) as goal, stand_in(lambda _: RedirectResponse(goal.url)) as server:
        assert post_signed(server.url, "secret", [{}])[0].status == 307
        with pytest.raises(InferenceError, match="307"):
            call_model_server(server.url)
    assert (len(server.requests), goal.requests) == (2, [])
