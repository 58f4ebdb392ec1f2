"""LangChain's messages, in each of the ways in which it writes them."""

from typing import Any

from learning.formats.messages.content import OPENAI_ROLES
from learning.formats.parts import Json, only_keys, without_empty, without_keys

_TYPES = ("system", "human", "ai", "tool", "function")
_PROVIDER_FIELDS = (
    "tool_calls",
    "function_call",
    "tool_call_id",
    "reasoning_content",
    "refusal",
    "extra_content",
)
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"


def with_role(item: Any) -> Json | None:
    """Return a message that names its speaker in LangChain's way as one with a `role`, or None."""
    match item:
        case [str(speaker), str() | list() as content] if speaker in OPENAI_ROLES:
            return {"role": speaker, "content": content}
        case {"id": [*_, str(class_name)], "kwargs": dict(fields)}:
            return _message(class_name, fields)
        case {"type": str(kind), "data": {"content": _} as fields}:
            return _message(kind, fields)
        case {"type": str(kind), "content": _} if "role" not in item:
            return _message(kind, item)
    return None


def is_chunk(item: Any) -> bool:
    """Tell whether an item is a piece of a streamed message."""
    match item:
        case {"type": "AIMessageChunk"} | {"id": [*_, "AIMessageChunk"]}:
            return True
    return False


def with_provider_fields(message: Json) -> Json:
    """Move into a message what LangChain keeps beside it, such as the provider's own tool calls."""
    if invalid_calls := message.get("invalid_tool_calls"):
        message = message | {"tool_calls": [*(message.get("tool_calls") or []), *invalid_calls]}
    provider_fields = message.get("additional_kwargs")
    if not provider_fields:
        return message

    message = message | without_empty(only_keys(provider_fields, _PROVIDER_FIELDS))
    if not message.get("tool_calls"):
        return message
    signatures = provider_fields.get(_GEMINI_SIGNATURES) or {}
    calls = []
    for call in message["tool_calls"]:
        if signature := signatures.get(call.get("id")):
            call = call | {"extra_content": {"google": {"thought_signature": signature}}}
        calls.append(call)
    # Some integrations repeat the last call as a function call.
    return without_keys(message, ("function_call",)) | {"tool_calls": calls}


def _message(kind: str, fields: Json) -> Json | None:
    """Build a message from its type or class, such as "ai" or "AIMessageChunk"."""
    speaker = kind.lower().removesuffix("chunk").removesuffix("message")
    if speaker == "chat" and "role" in fields:
        return fields
    if speaker in _TYPES:
        return fields | {"role": speaker}
    return None
