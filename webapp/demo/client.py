"""Calls the running product over HTTP, as any customer's app would."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import openai

from learning.errors import UserError

_WAVE = 192
_API_SECONDS = 120
_In = TypeVar("_In")


@dataclass(frozen=True)
class GatewayReply:
    id: str
    text: str
    turns: int = 1


class ProductClient:
    def __init__(self, url: str, project: str, api_key: str) -> None:
        self._url = url
        self._project = project
        self._api_key = api_key

    def api(self, method: str, route: str, body: object = None, **query: str | int) -> Any:
        """Call a route under /api/v1, and return its JSON."""
        try:
            return asyncio.run(self._call_api(method, route, body, query))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UserError(f"Tracewheel did not answer {route}: {error}") from error

    async def _call_api(
        self, method: str, route: str, body: object, query: dict[str, str | int]
    ) -> Any:
        async with aiohttp.request(
            method,
            f"{self._url}/api/v1{route}",
            json=body,
            params=query,
            headers={"Authorization": f"Bearer {self._api_key}"},
            timeout=aiohttp.ClientTimeout(_API_SECONDS),
        ) as response:
            if not response.ok:
                text = await response.text()
                raise UserError(f"Tracewheel refused {route}: {text[:300]}")
            return await response.json()

    def ask(
        self, prompt: str, texts: Sequence[str], max_tokens: int, candidate: str | None = None
    ) -> list[GatewayReply]:
        """Return greedy replies from the gateway. With `candidate`, nothing is recorded."""

        async def ask_one(client: openai.AsyncOpenAI, text: str) -> GatewayReply:
            completion = await client.chat.completions.create(
                model=self._project,
                messages=[{"role": "system", "content": prompt}, {"role": "user", "content": text}],
                temperature=0,
                max_tokens=max_tokens,
            )
            content = completion.choices[0].message.content or ""
            return GatewayReply(completion.id, content.strip())

        return self.for_each(ask_one, texts, candidate)

    def for_each(
        self,
        ask_one: Callable[[openai.AsyncOpenAI, _In], Awaitable[GatewayReply]],
        items: Sequence[_In],
        candidate: str | None = None,
        at_once: int = _WAVE,
    ) -> list[GatewayReply]:
        """Call `ask_one` on each item with a client for the gateway, `at_once` at a time."""

        async def ask_all() -> list[GatewayReply]:
            replies: list[GatewayReply] = []
            async with openai.AsyncOpenAI(
                base_url=f"{self._url}/v1",
                api_key=self._api_key,
                default_headers={"X-Tracewheel-Candidate": candidate} if candidate else None,
                http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
            ) as client:
                # Waves give the server full batches, and leave it the processor meanwhile.
                for start in range(0, len(items), at_once):
                    wave = items[start : start + at_once]
                    replies += await asyncio.gather(*(ask_one(client, item) for item in wave))
            return replies

        try:
            return asyncio.run(ask_all())
        except openai.APIError as error:
            raise UserError(f"The gateway failed: {error}") from error

    def splits(self, ids: set[str]) -> dict[str, str]:
        """Return the split of each of these recent traces."""
        splits: dict[str, str] = {}
        cursor = ""
        while cursor is not None and len(splits) < len(ids):
            page = self.api("GET", "/traces", limit=500, cursor=cursor)
            splits |= {item["id"]: item["split"] for item in page["items"] if item["id"] in ids}
            cursor = page["next_cursor"]
        return splits

    def release_of(self, candidate: str) -> dict[str, Any]:
        """Return the candidate's latest release, once its offline comparison has ended."""
        while True:
            releases: list[dict[str, Any]] = self.api("GET", "/releases")["items"]
            own = [release for release in releases if release["challenger"] == candidate]
            if own and own[0]["status"] != "offline":
                return own[0]
            time.sleep(1)
