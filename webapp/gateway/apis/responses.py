"""OpenAI's Responses API, and how a chat reply is written in it."""

import time
from itertools import count
from typing import Any

from learning.clients.openai_errors import error_body
from learning.formats.parts import Json, only_keys, without_nulls
from webapp.gateway.apis import responses_request
from webapp.gateway.apis.blocks import Block, BlockWriter, TokenCounts, blocks_of
from webapp.gateway.apis.protocol import Api, ReplyWriter, Translation

_REPEATED_DEFAULTS: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "model": None,
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "user": None,
}
"""The fields of its request that a response repeats."""
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ITEM_PREFIXES = {"reasoning": "rs", "text": "msg", "refusal": "msg", "call": "fc"}
_EVENT_NAMES = {
    "reasoning": "response.reasoning_text",
    "text": "response.output_text",
    "refusal": "response.refusal",
    "call": "response.function_call_arguments",
}
_TEXT_FIELDS = {"reasoning": "text", "text": "text", "refusal": "refusal", "call": "arguments"}


class Responses(Api):
    path = "/v1/responses"
    id_prefix = "resp_"
    is_translated = True

    def translate(self, body: Any) -> Translation:
        return responses_request.translate(body)

    def writer(self, call_id: str, body: Json) -> ReplyWriter:
        return _Writer(call_id, body)


def _incomplete_reason(reply: Json) -> str | None:
    return _INCOMPLETE_REASONS.get(str(reply["choices"][0].get("finish_reason")))


def _status_of(reply: Json) -> str:
    return "incomplete" if _incomplete_reason(reply) or reply.get("cut_off") else "completed"


def _usage_of(reply: Json) -> Json:
    tokens = TokenCounts.of(reply)
    return {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
        "output_tokens": tokens.completion,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.prompt + tokens.completion,
    }


def _content_part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


class _Writer(BlockWriter):
    """Writes each block as one item of the response's output."""

    def __init__(self, call_id: str, body: Json) -> None:
        super().__init__(call_id)
        self._repeated = _REPEATED_DEFAULTS | without_nulls(only_keys(body, _REPEATED_DEFAULTS))
        self._created_at = int(time.time())
        self._sequence_numbers = count()

    def whole(self, reply: Json) -> Json:
        return self._ended_response(reply, blocks_of(reply))

    def error_events(self, status: int, message: str) -> bytes:
        error = {"code": "server_error", "message": message}
        # The event's own fields are the documented ones. OpenAI's clients raise on `error`.
        error_event = {"type": "error", "param": None} | error | error_body(status, message)
        response = self._response("failed", self._items(self._sent, "incomplete"))
        failed_event = {"type": "response.failed", "response": response | {"error": error}}
        return self._encode([error_event, failed_event])

    def _encode(self, events: list[Json]) -> bytes:
        for event in events:
            event["sequence_number"] = next(self._sequence_numbers)
        return super()._encode(events)

    def _start(self) -> list[Json]:
        response = self._response("in_progress", [])
        return [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
        ]

    def _open(self, index: int, block: Block) -> list[Json]:
        item = self._item(index, block, "in_progress")
        added = {"type": "response.output_item.added", "output_index": index, "item": item}
        if block.kind == "call":
            return [added]
        item["content"] = []
        part_added = self._event("response.content_part.added", index, block)
        return [added, part_added | {"part": _content_part(block)}]

    def _grow(self, index: int, block: Block, piece: str) -> list[Json]:
        return [self._text_event("delta", index, block) | {"delta": piece}]

    def _close(self, index: int, block: Block, reply: Json | None) -> list[Json]:
        text_done = self._text_event("done", index, block) | {_TEXT_FIELDS[block.kind]: block.text}
        item = self._item(index, block, _status_of(reply) if reply else "completed")
        item_done = {"type": "response.output_item.done", "output_index": index, "item": item}
        if block.kind == "call":
            return [text_done | {"name": block.name}, item_done]
        part_done = self._event("response.content_part.done", index, block)
        return [text_done, part_done | {"part": _content_part(block)}, item_done]

    def _end(self, reply: Json) -> list[Json]:
        response = self._ended_response(reply, self._sent)
        return [{"type": f"response.{response['status']}", "response": response}]

    def _text_event(self, step: str, index: int, block: Block) -> Json:
        event = self._event(f"{_EVENT_NAMES[block.kind]}.{step}", index, block)
        return event | {"logprobs": []} if block.kind == "text" else event

    def _event(self, name: str, index: int, block: Block) -> Json:
        event = {"type": name, "item_id": self._item_id(index, block), "output_index": index}
        return event if block.kind == "call" else event | {"content_index": 0}

    def _item_id(self, index: int, block: Block) -> str:
        unique_part = self._call_id.removeprefix(Responses.id_prefix)
        return f"{_ITEM_PREFIXES[block.kind]}_{unique_part}{index}"

    def _item(self, index: int, block: Block, status: str) -> Json:
        item: Json = {"id": self._item_id(index, block), "status": status}
        if block.kind == "call":
            call = {"call_id": block.call_id, "name": block.name, "arguments": block.text}
            return item | {"type": "function_call"} | call

        item["content"] = [_content_part(block)]
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}

    def _items(self, blocks: list[Block], last_status: str) -> list[Json]:
        items = [self._item(index, block, "completed") for index, block in enumerate(blocks)]
        if items:
            items[-1]["status"] = last_status
        return items

    def _ended_response(self, reply: Json, blocks: list[Block]) -> Json:
        status = _status_of(reply)
        response = self._response(status, self._items(blocks, status))
        response["usage"] = _usage_of(reply)
        if status == "incomplete":
            response["incomplete_details"] = {"reason": _incomplete_reason(reply)}
        return response

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": self._call_id,
            "object": "response",
            "created_at": self._created_at,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": output,
            "usage": None,
            **self._repeated,
        }
