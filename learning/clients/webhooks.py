"""Posts signed JSON to a URL that a user has entered."""

import asyncio
import hashlib
import hmac
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE, was_blocked
from learning.clients.proxies import Route

_CONCURRENCY = 8
_TIMEOUT_SECONDS = 30
_MAX_RESPONSE_BYTES = 1024 * 1024


class WebhookResponse(NamedTuple):
    """What came of one post."""

    status: int
    """It is 0 if there was no answer."""
    body: bytes = b""
    failure: str = ""
    """Why there was no answer: the guard's message, or the name of an exception."""


def post_signed(
    url: str, secret: str, payloads: Sequence[dict[str, Any]], api_key: str = ""
) -> list[WebhookResponse]:
    """Post each payload, a few at a time, and return the responses in order.

    Redirects are not followed.
    """
    return asyncio.run(_post_all(url, secret, payloads, api_key))


async def _post_all(
    url: str, secret: str, payloads: Sequence[dict[str, Any]], api_key: str
) -> list[WebhookResponse]:
    headers = {"Content-Type": "application/json"}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    route = Route(url, guard_addresses=True)
    session = aiohttp.ClientSession(
        connector=route.connector(),
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
    )
    slots = asyncio.Semaphore(_CONCURRENCY)

    async def post_in_turn(payload: dict[str, Any]) -> WebhookResponse:
        async with slots:
            body = json.dumps(payload).encode()
            signed_headers = headers | {"Tracewheel-Signature": _signature(secret, body)}
            return await _post(session, route, url, signed_headers, body)

    async with session:
        return await asyncio.gather(*(post_in_turn(payload) for payload in payloads))


async def _post(
    session: aiohttp.ClientSession, route: Route, url: str, headers: dict[str, str], body: bytes
) -> WebhookResponse:
    try:
        async with session.post(
            url, data=body, headers=headers, proxy=await route.proxy(), allow_redirects=False
        ) as response:
            return WebhookResponse(response.status, await _read_up_to_limit(response))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        failure = PRIVATE_ADDRESS_MESSAGE if was_blocked(error) else type(error).__name__
        return WebhookResponse(status=0, failure=failure)


def _signature(secret: str, body: bytes) -> str:
    """Sign the body together with the time, so that a receiver can refuse a replay."""
    timestamp = int(time.time())
    message = b"%d.%b" % (timestamp, body)
    digest = hmac.new(secret.encode(), message, hashlib.sha256).hexdigest()
    return f"t={timestamp},v1={digest}"


async def _read_up_to_limit(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    while more := await response.content.read(_MAX_RESPONSE_BYTES - len(body)):
        body += more
    return body
