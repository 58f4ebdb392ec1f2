"""Posts signed JSON to a URL that a user has entered."""

import asyncio
import hashlib
import hmac
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp

from learning.clients.address_guard import BARRED, connector, was_barred

_CONCURRENCY = 8
_SECONDS = 30
_LONGEST_REPLY = 1 << 20


class WebhookResponse(NamedTuple):
    status: int
    """0 where there was no answer."""
    body: bytes = b""
    failure: str = ""


def post_signed(
    url: str, secret: str, payloads: Sequence[dict[str, Any]], api_key: str = ""
) -> list[WebhookResponse]:
    """Redirects are not followed."""

    async def post(session: aiohttp.ClientSession, payload: dict[str, Any]) -> WebhookResponse:
        async with slots:
            body = json.dumps(payload).encode()
            now = int(time.time())
            mac = hmac.new(secret.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
            signed = {"Tracewheel-Signature": f"t={now},v1={mac}"}
            try:
                async with session.post(
                    url, data=body, headers=signed, allow_redirects=False
                ) as it:
                    said = b""
                    while more := await it.content.read(_LONGEST_REPLY - len(said)):
                        said += more
                    return WebhookResponse(it.status, said)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                return WebhookResponse(
                    0, failure=BARRED if was_barred(error) else type(error).__name__
                )

    async def post_all() -> list[WebhookResponse]:
        async with aiohttp.ClientSession(
            connector=connector(guard_addresses=True),
            timeout=aiohttp.ClientTimeout(_SECONDS),
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        ) as session:
            return await asyncio.gather(*(post(session, payload) for payload in payloads))

    slots = asyncio.Semaphore(_CONCURRENCY)
    return asyncio.run(post_all())
