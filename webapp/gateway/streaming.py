"""Passes a streamed reply on, and puts it back together for its trace."""

from collections.abc import AsyncGenerator
from typing import Any

from starlette.types import Send

from learning.formats.streams.openai_chat import assemble
from webapp.gateway.calls import GatewayCall

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def as_stream(reply: dict[str, Any]) -> AsyncGenerator[list[dict[str, Any]], None]:
    """Yield a finished reply as chunks. A reply that was picked among samples needs this."""
    [choice] = reply["choices"]
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    streamed_choice = {
        "index": 0,
        "delta": delta,
        "finish_reason": choice.get("finish_reason"),
    }

    envelope = reply | {"object": "chat.completion.chunk"}
    usage = envelope.pop("usage", None)
    content_chunk = envelope | {"choices": [streamed_choice]}
    usage_chunk: dict[str, Any] = envelope | {"choices": [], "usage": usage}
    yield [content_chunk, usage_chunk]


class Relay:
    """Sends chunks to the caller as server-sent events, and keeps them for the trace."""

    def __init__(self, call: GatewayCall, send: Send) -> None:
        self._call = call
        self._send = send
        self._chunks: list[dict[str, Any]] = []

    @property
    def started(self) -> bool:
        """Whether the response has begun, so that its status can no longer change."""
        return bool(self._chunks)

    async def pass_on(self, chunks: list[dict[str, Any]]) -> None:
        """Send chunks in the caller's API."""
        events = self._call.writer.events(chunks)
        is_first = not self.started
        self._chunks += chunks
        if is_first:
            await self._start_response()

        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def _start_response(self) -> None:
        own_headers = self._call.response_headers.items()
        headers = [*_HEADERS, *((name.encode(), value.encode()) for name, value in own_headers)]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def end(self, last_event: bytes) -> None:
        await self._send({"type": "http.response.body", "body": last_event})

    def reply(self) -> dict[str, Any]:
        """Return the reply as if it had not been streamed, or its chunks if they are malformed.

        It has `cut_off` if the first choice, which the trace keeps, is not known to be whole.
        """
        try:
            completions = [assemble(self._chunks, index) for index in self._choice_indexes()]
        except (TypeError, AttributeError, LookupError, RecursionError):
            return {"chunks": self._chunks, "cut_off": True}

        # The completions differ only in their choice.
        reply = completions[0]
        choices = [completion["choices"][0] for completion in completions]
        reply.update(id=self._call.id, object="chat.completion", choices=choices)
        if not reply["cut_off"]:
            del reply["cut_off"]
        return reply

    def _choice_indexes(self) -> list[int]:
        indexes = set()
        for chunk in self._chunks:
            for choice in chunk["choices"]:
                indexes.add(choice.get("index") or 0)
        return sorted(indexes) or [0]
