"""Passes a streamed reply on, and puts it back together for its trace."""

from collections.abc import AsyncGenerator
from typing import Any

from starlette.types import Send

from learning.clients.server_sent_events import event
from learning.formats.openai_chat import assemble
from webapp.gateway.calls import GatewayCall

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def as_stream(reply: dict[str, Any]) -> AsyncGenerator[list[dict[str, Any]], None]:
    """Of a reply that had to be whole before it could be chosen."""
    [choice] = reply["choices"]
    head = {name: it for name, it in reply.items() if name != "usage"}
    head["object"] = "chat.completion.chunk"
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
    said = {"index": 0, "delta": delta, "finish_reason": choice.get("finish_reason")}
    yield [head | {"choices": [said]}, head | {"choices": [], "usage": reply.get("usage")}]


class Relay:
    def __init__(self, call: GatewayCall, send: Send) -> None:
        self._call = call
        self._send = send
        self._chunks: list[dict[str, Any]] = []

    @property
    def started(self) -> bool:
        return bool(self._chunks)

    async def pass_on(self, chunks: list[dict[str, Any]]) -> None:
        call = self._call
        started = self.started
        self._chunks += chunks
        if not started:
            headers = [*_HEADERS, (b"x-request-id", call.id.encode())]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        own = {"id": call.id, "model": call.asked.model}
        # Usage is always asked for, but a client that did not expects a choice in every chunk.
        counted = call.asked.stream_options.get("include_usage")
        body = b"".join(event(chunk | own) for chunk in chunks if counted or chunk["choices"])
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self, last: bytes) -> None:
        await self._send({"type": "http.response.body", "body": last})

    def reply(self) -> dict[str, Any]:
        """As if it had not been streamed."""
        try:
            said = [choice for chunk in self._chunks for choice in chunk["choices"]]
            reasons = {it.get("index") or 0: it.get("finish_reason") for it in said}
            wholes = {index: assemble(self._chunks, index) for index in sorted(reasons) or [0]}
        except (TypeError, AttributeError):
            return {"chunks": self._chunks}
        choices = []
        for index, whole in wholes.items():
            message = {name: it for name, it in whole["choices"][0]["message"].items() if it}
            message = {"role": "assistant", "content": None} | message
            choices.append(
                {"index": index, "message": message, "finish_reason": reasons.get(index)}
            )
        del whole["cut_off"]
        return whole | {"id": self._call.id, "object": "chat.completion", "choices": choices}
