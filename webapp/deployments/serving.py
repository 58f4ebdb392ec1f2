"""Asks a candidate. The gateway and the gate share this path."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from learning.serving.client import InferenceClient, InferenceError
from webapp.deployments.models import Candidate

_CONCURRENCY = 64


@dataclass(frozen=True)
class Served:
    """A candidate with all its rows read, so that async code needs no database."""

    candidate: Candidate
    url: str
    api_key: str
    adapter: tuple[str, str] | None

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        adapter = candidate.adapter
        loadable = (adapter.name, str(adapter.path)) if adapter else None
        return cls(candidate, candidate.url(), candidate.endpoint.api_key, loadable)

    async def chat(self, client: InferenceClient, asked: dict[str, Any]) -> dict[str, Any]:
        request = self.candidate.request(asked)
        try:
            return await client.chat(request)
        except InferenceError as error:
            if error.status != 404 or not self.adapter:
                raise
        # A restarted server has forgotten its adapters.
        await client.ensure_adapter(*self.adapter)
        return await client.chat(request)

    def answer_all(self, asked: Sequence[dict[str, Any]]) -> list[str | InferenceError]:
        async def ask() -> list[str | InferenceError]:
            async with InferenceClient(self.url, self.api_key) as client:
                if self.adapter:
                    await client.ensure_adapter(*self.adapter)
                requests = [self.candidate.request(request) for request in asked]
                return await client.chat_texts(requests, _CONCURRENCY)

        return asyncio.run(ask())
