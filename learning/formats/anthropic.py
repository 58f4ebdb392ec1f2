"""Anthropic Messages: a request with its reply, whole or streamed."""

from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.messages.content import messages_from
from learning.formats.messages.requests import read_request
from learning.formats.parts import Json, text_part, usage_of
from learning.formats.streams.anthropic import assemble as assemble

NAME = "an Anthropic Messages call"

_CACHED_TOKEN_COUNTS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first event of a stream, is from this API."""
    if response.get("type") in ("message", "message_start"):
        return True
    return "stop_reason" in response and "content" in response


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response."""
    sent = read_request(request)
    messages = sent.messages
    reply_blocks = list(response["content"])
    if messages and messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls"):
        # A request that ends in an assistant message has begun the reply.
        prefill = messages.pop()["content"] or []
        reply_blocks = _with_prefill(prefill, reply_blocks)
    messages += messages_from("assistant", reply_blocks)

    usage = _usage_in(response)
    metadata = request.get("metadata") or {}
    call = ApiCall(
        messages=messages,
        tools=sent.tools,
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage,
        user_id=metadata.get("user_id"),
        incomplete=bool(response.get("cut_off")),
        requests=[request],
    )
    call.mark_if_filtered(response.get("stop_reason"))
    return call


def _usage_in(response: Json) -> Json:
    """Return the token counts as OpenAI gives them, with the cached tokens inside the prompt's."""
    usage = usage_of(response.get("usage"))
    if "prompt_tokens" in usage:
        cached_tokens = sum(usage.get(name, 0) for name in _CACHED_TOKEN_COUNTS)
        usage["prompt_tokens"] += cached_tokens
    return usage


def _with_prefill(prefill: Any, blocks: list[Json]) -> list[Json]:
    """Put the prefill before the reply's blocks, and join the text where they meet."""
    if isinstance(prefill, str):
        prefill = [text_part(prefill)]
    if prefill and blocks:
        before = prefill[-1]
        after = blocks[0]
        if before["type"] == after["type"] == "text":
            joined = text_part(before["text"] + after["text"])
            return [*prefill[:-1], joined, *blocks[1:]]
    return [*prefill, *blocks]
