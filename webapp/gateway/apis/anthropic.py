"""Anthropic's Messages API, and how a chat reply is written in it."""

from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from learning.clients.inference import InferenceError
from learning.formats.parts import Json
from learning.types.json_values import dump_json
from webapp.gateway.apis import anthropic_request
from webapp.gateway.apis.blocks import Block, BlockWriter, TokenCounts, blocks_of
from webapp.gateway.apis.protocol import Api, ReplyWriter, Translation

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# Some clients send back only the thinking that has a signature. Nothing checks it.
_SIGNATURE = "tracewheel"
_MAX_QUOTED_NAME = 100


class AnthropicMessages(Api):
    path = "/v1/messages"
    id_prefix = "msg_"
    request_id_header = "request-id"
    is_translated = True

    def key_of(self, request: Request) -> str:
        return request.headers.get("x-api-key", "").strip() or super().key_of(request)

    def translate(self, body: Any) -> Translation:
        return anthropic_request.translate(body)

    def writer(self, call_id: str, body: Json) -> ReplyWriter:
        return _Writer(call_id, body)

    def error_response(self, status: int, message: str, details: Json | None = None) -> Response:
        headers = {"Retry-After": "2"} if status == 503 else None
        body = dump_json(_error_body(status, message))
        return Response(body, status, headers, media_type="application/json")

    def model_entry(self, name: str, created: int) -> Json:
        created_at = datetime.fromtimestamp(created, UTC).isoformat()
        return {"id": name, "type": "model", "display_name": name, "created_at": created_at}

    def model_list(self, entry: Json) -> Json:
        return {"data": [entry], "has_more": False, "first_id": entry["id"], "last_id": entry["id"]}


def _error_body(status: int, message: str) -> Json:
    usual_type = "api_error" if status >= 500 else "invalid_request_error"
    error = {"type": _ERROR_TYPES.get(status, usual_type), "message": message}
    return {"type": "error", "error": error}


def _usage_of(reply: Json) -> Json:
    tokens = TokenCounts.of(reply)
    # This API counts the cached tokens beside the prompt's, and not among them.
    return {
        "input_tokens": max(0, tokens.prompt - tokens.cached),
        "cache_read_input_tokens": tokens.cached,
        "output_tokens": tokens.completion,
    }


def _content_block(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    if block.kind == "call":
        # A call that the token limit has cut off has no input.
        given = block.arguments or {}
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": given}
    return {"type": "text", "text": block.text}


def _delta_event(index: int, delta: Json) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": delta}


class _Writer(BlockWriter):
    def __init__(self, call_id: str, body: Json) -> None:
        super().__init__(call_id)
        self._model = body["model"]
        self._shows_thinking = anthropic_request.asks_for_thinking(body)
        self._streamed_stop: Any = None

    def checked(self, reply: Json) -> Json:
        reply = super().checked(reply)
        if reply["choices"][0].get("finish_reason") == "length":
            return reply
        for block in blocks_of(reply):
            if block.kind == "call" and block.arguments is None:
                raise InferenceError(
                    f"The model called {block.name[:_MAX_QUOTED_NAME]} with arguments that are not "
                    "a JSON object, which this API cannot carry."
                )
        return reply

    def whole(self, reply: Json) -> Json:
        blocks = [block for block in blocks_of(reply) if self._is_shown(block)]
        content = [_content_block(block) for block in blocks]
        return self._message_body(content, reply) | self._ending(reply, blocks)

    def events(self, chunks: list[Json]) -> bytes:
        for chunk in chunks:
            for choice in chunk["choices"]:
                self._streamed_stop = choice.get("stop_reason") or self._streamed_stop
        return super().events(chunks)

    def error_events(self, status: int, message: str) -> bytes:
        return self._encode([_error_body(status, message)])

    def _is_shown(self, block: Block) -> bool:
        # An app that has not asked for thinking reads the first block as the answer.
        return block.kind != "reasoning" or self._shows_thinking

    def _start(self) -> list[Json]:
        # A chat stream gives its usage last, so the counts come with `message_delta`.
        return [{"type": "message_start", "message": self._message_body([], {})}]

    def _open(self, index: int, block: Block) -> list[Json]:
        content_block = _content_block(block)
        if block.kind == "reasoning":
            content_block["signature"] = ""
        return [{"type": "content_block_start", "index": index, "content_block": content_block}]

    def _grow(self, index: int, block: Block, piece: str) -> list[Json]:
        if block.kind == "reasoning":
            return [_delta_event(index, {"type": "thinking_delta", "thinking": piece})]
        if block.kind == "call":
            return [_delta_event(index, {"type": "input_json_delta", "partial_json": piece})]
        return [_delta_event(index, {"type": "text_delta", "text": piece})]

    def _close(self, index: int, block: Block, reply: Json | None) -> list[Json]:
        stop = {"type": "content_block_stop", "index": index}
        if block.kind != "reasoning":
            return [stop]
        return [_delta_event(index, {"type": "signature_delta", "signature": _SIGNATURE}), stop]

    def _end(self, reply: Json) -> list[Json]:
        ending = self._ending(reply, self._sent)
        return [
            {"type": "message_delta", "delta": ending, "usage": _usage_of(reply)},
            {"type": "message_stop"},
        ]

    def _message_body(self, content: list[Json], reply: Json) -> Json:
        return {
            "id": self._call_id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage_of(reply),
        }

    def _ending(self, reply: Json, blocks: list[Block]) -> Json:
        """Return why the reply ended. A stream that does not say so has no `stop_reason`."""
        choice = reply["choices"][0]
        finish_reason = choice.get("finish_reason")
        kinds = {block.kind for block in blocks}
        # vLLM names the stop sequence that it met, or gives the number of a token.
        stop = choice.get("stop_reason") or self._streamed_stop

        reason: str | None = "end_turn"
        if finish_reason == "length":
            reason = "max_tokens"
        elif reply.get("cut_off"):
            reason = None
        elif "call" in kinds:
            reason = "tool_use"
        elif finish_reason == "content_filter" or "refusal" in kinds:
            reason = "refusal"
        elif isinstance(stop, str):
            reason = "stop_sequence"
        return {"stop_reason": reason, "stop_sequence": stop if reason == "stop_sequence" else None}
