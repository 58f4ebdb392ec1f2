"""Rewrites a list of any SDK's messages as OpenAI chat messages, and keeps every turn."""

import re
from typing import Any

from learning.formats.errors import UnknownShape
from learning.formats.messages import langchain, pydantic_ai, response_items
from learning.formats.messages.content import (
    OPENAI_ROLES,
    are_parts,
    as_one_reply,
    messages_from,
    openai_role,
)
from learning.formats.messages.plain_parts import reasoning_in
from learning.formats.messages.tool_links import with_linked_tools
from learning.formats.messages.tool_parts import read_tool_call, signature_fields
from learning.formats.native_messages import is_chat_message
from learning.formats.parts import (
    EMPTY_VALUES,
    Json,
    first_present,
    is_list_of_objects,
    without_keys,
)
from learning.types.json_values import parse_if_json

_CONTENT_FIELDS = ("parts", "content", "value", "text", "message")
_CALL_FIELDS = ("tool_calls", "toolCalls")
_RESULT_ID_FIELDS = ("tool_call_id", "toolCallId", "id")
_FIELDS_IN_PLACE_OF_CONTENT = ("function_call", "refusal", "reasoning_content", "audio")
_BODY_FIELDS = frozenset({*_CONTENT_FIELDS, *_CALL_FIELDS, *_FIELDS_IN_PLACE_OF_CONTENT})
_PARTS_AS_TEXT = re.compile(r'\[\s*\{\s*"(type|text|id|citations)"')
# An SDK's own bookkeeping. Any other field may be one that the provider wants back.
_SDK_FIELDS = frozenset(
    {
        *("role", "from", "type", "id", "index", "status", "finish_reason", "toolCallId"),
        *("model", "usage", "stop_reason", "stop_sequence", "createdAt", "toolInvocations"),
        *("additional_kwargs", "response_metadata", "usage_metadata", "example", "artifact"),
        *("invalid_tool_calls", "tool_call_chunks", "chunk_position", "reasoning"),
        *("providerOptions", "providerMetadata", "providerData", "event.name"),
        *_CONTENT_FIELDS,
        *_CALL_FIELDS,
    }
)


def read_messages(items: list[Any], *, verbatim: bool = False, link: bool = True) -> list[Json]:
    """Rewrite messages as chat messages, or raise a RecordError at one of an unknown shape.

    With `verbatim`, a message that the chat API would take is kept exactly as it came. Turn
    `link` off for the end of a conversation, and call `with_linked_tools` on the whole of it.
    """
    if verbatim and all(map(is_chat_message, items)):
        return items
    messages, _ = read_with_positions(items, verbatim=verbatim)
    return with_linked_tools(messages) if link else messages


def read_with_positions(items: list[Any], *, verbatim: bool) -> tuple[list[Json], list[int]]:
    """Return the chat messages, not yet linked, and the position of each item's last message."""
    groups: list[list[Json]] = []
    positions = []
    follows_piece = False
    for number, item in enumerate(items):
        # The Responses API lists the reasoning, text and calls of one turn as separate items.
        is_piece = response_items.recognises(item) or response_items.is_message(item)
        for message in _read_item(item, number, verbatim):
            is_same_turn = groups and groups[-1][0]["role"] == message["role"] == "assistant"
            if is_same_turn and (is_piece or follows_piece):
                groups[-1].append(message)
            else:
                groups.append([message])
        follows_piece = is_piece
        positions.append(len(groups) - 1)

    messages = [group[0] if len(group) == 1 else as_one_reply(group) for group in groups]
    return messages, positions


def role_of(item: Any) -> str | None:
    """Return the chat API's role for an item that is plainly a message, and None for any other."""
    if pydantic_ai.recognises(item):
        return str(pydantic_ai.with_roles(item, is_first=False)[-1]["role"])
    if response_items.recognises(item):
        return "tool" if "output" in item else "assistant"

    message = langchain.with_role(item) or item
    if not isinstance(message, dict) or _BODY_FIELDS.isdisjoint(message):
        return None
    speaker = first_present(message, "role", "from")
    if speaker is None:
        # Gemini lets a lone message leave out its role.
        return "user" if message.keys() <= {"parts", "role"} else None
    role = openai_role(speaker)
    return role if role in OPENAI_ROLES else None


def are_messages(value: Any) -> bool:
    """Tell whether a value is a list with a message in it."""
    return isinstance(value, list) and any(map(role_of, value))


def _read_item(item: Any, number: int, verbatim: bool) -> list[Json]:
    if verbatim and is_chat_message(item):
        return [item | {"role": openai_role(item["role"])}]
    if response_items.recognises(item):
        return [response_items.read(item)]
    if pydantic_ai.recognises(item):
        sent = pydantic_ai.with_roles(item, is_first=number == 0)
        return [message for fields in sent for message in _read_message(fields)]

    fields = langchain.with_role(item) or item
    if not isinstance(fields, dict):
        raise UnknownShape(f"Message {number + 1}", item)
    has_speaker = first_present(fields, "role", "from") or role_of(fields)
    has_only_unknown_fields = _BODY_FIELDS.isdisjoint(fields) and _provider_fields(fields)
    if not has_speaker or has_only_unknown_fields:
        raise UnknownShape(f"Message {number + 1}", item)
    return _read_message(langchain.with_provider_fields(fields))


def _read_message(fields: Json) -> list[Json]:
    """Read a message that names its speaker. Tool results in it become messages of their own."""
    speaker = first_present(fields, "role", "from") or "user"
    content = _content_of(fields)
    calls = parse_if_json(first_present(fields, *_CALL_FIELDS))
    if not calls and _holds_calls(speaker, content):
        calls = parse_if_json(content)
        speaker = "assistant"
        content = None

    messages = messages_from(speaker, content)
    # A tool's result may follow the assistant's own message.
    own_messages = [message for message in messages if message["role"] == openai_role(speaker)]
    if not own_messages:
        return messages
    own = own_messages[-1]

    for name, value in _provider_fields(fields).items():
        own.setdefault(name, value)
    if reasoning := reasoning_in(fields.get("reasoning")):
        own.setdefault("reasoning_content", reasoning)
    if calls:
        # LangChain has the same calls among the content's parts, which this replaces.
        listed = calls if isinstance(calls, list) else [calls]
        own["tool_calls"] = [read_tool_call(call) | signature_fields(call) for call in listed]
    if own["role"] == "tool" and not own.get("tool_call_id"):
        own["tool_call_id"] = first_present(fields, *_RESULT_ID_FIELDS) or ""
        own["content"] = own["content"] or ""
    return messages


def _content_of(fields: Json) -> Any:
    content = fields.get("parts") or first_present(fields, *_CONTENT_FIELDS[1:])
    if isinstance(content, str) and _PARTS_AS_TEXT.match(content):
        # A span's attribute cannot hold a list of objects.
        parts = parse_if_json(content)
        content = parts if are_parts(parts) and role_of(fields) != "tool" else content

    invocations = fields.get("toolInvocations")
    if invocations and not fields.get("parts"):
        # Early versions of Vercel's AI SDK list these beside the text that follows them.
        parts = [{"type": "tool-invocation", "toolInvocation": call} for call in invocations]
        return [*parts, content] if content else parts
    return content


def _holds_calls(speaker: Any, content: Any) -> bool:
    """Tell whether the content is tool calls as JSON, as ShareGPT and Koog write them."""
    if str(speaker).strip().lower() in ("function_call", "tool_call"):
        return True
    if isinstance(content, str) and '"function"' not in content:
        return False
    calls = parse_if_json(content)
    if openai_role(speaker) == "user" or not (is_list_of_objects(calls) and calls):
        return False
    return all(call.keys() == {"id", "type", "function"} for call in calls)


def _provider_fields(fields: Json) -> Json:
    """Return the fields that are kept as they came, such as `name` or a thought signature."""
    return {
        name: value
        for name, value in without_keys(fields, _SDK_FIELDS).items()
        if value not in EMPTY_VALUES and not name.startswith("gen_ai.")
    }
