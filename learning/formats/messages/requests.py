"""Finds the messages and tools in the input of a call."""

from dataclasses import dataclass, field
from typing import Any, cast

from learning.formats.errors import UnknownShape
from learning.formats.messages.content import are_parts, messages_from
from learning.formats.messages.turns import are_messages, read_messages, role_of
from learning.formats.parts import Json, first_present, without_empty
from learning.formats.request_settings import SETTING_FIELDS
from learning.formats.tools import tools_in
from learning.types import Message, text_of
from learning.types.json_values import parse_if_json

_MESSAGE_FIELDS = ("messages", "contents")
_PROMPT_FIELDS = ("input", "prompt", "prompts", "user_prompt", "question", "query", "message")
_HISTORY_FIELDS = ("message_history", "chat_history", "history")
_SYSTEM_FIELDS = (
    "system",
    "instructions",
    "system_prompt",
    "systemInstruction",
    "system_instruction",
    "preamble",
)
_REQUEST_FIELDS = frozenset(
    {*_HISTORY_FIELDS, *_SYSTEM_FIELDS, *SETTING_FIELDS, "tools", "stream", "previous_response_id"}
)


@dataclass
class Request:
    """What a model was given."""

    messages: list[Json]
    tools: list[Json] = field(default_factory=list)


def read_request(body: Json, *, verbatim: bool = False) -> Request:
    """Read the body of a request to any provider or SDK. `verbatim` is as in `read_messages`."""
    name = _prompt_field(body)
    if name is None:
        raise KeyError("messages")

    history = first_present(body, *_HISTORY_FIELDS) if name in _PROMPT_FIELDS else None
    items = []
    listed_tools = []
    for item in [*(history or []), *_items_of(body[name], name)]:
        if tools := _tools_listed_as(item):
            listed_tools += tools
        else:
            items.append(item)

    messages = read_messages([*system_messages(body, items), *items], verbatim=verbatim)
    return Request(messages, tools_in(body) or tools_in({"tools": listed_tools}))


def request_body_in(value: Any) -> Json:
    """Return a tracing tool's input as the body of a request, or raise an UnknownShape."""
    if not isinstance(value, dict):
        return {"messages": value}
    if role_of(value) and _prompt_field(value) in (None, "message"):
        return {"messages": [value]}

    fields = without_empty(value)
    match fields:
        # A decorator logs the arguments of the function that it wraps.
        case {"args": [argument], **others} if not others:
            return request_body_in(argument)
        case {"kwargs": dict(arguments), **others} if not others:
            return request_body_in(arguments)

    name = _prompt_field(fields)
    if name in _MESSAGE_FIELDS or (name and are_messages(fields[name])):
        return value
    # Beside a text, an unknown field may be a template's variable, and so a part of the prompt.
    if name and ("model" in fields or fields.keys() - {name} <= _REQUEST_FIELDS):
        is_nested = isinstance(fields[name], dict) and len(fields) == 1
        return request_body_in(fields[name]) if is_nested else value
    raise UnknownShape("The input", value)


def system_messages(body: Json, items: list[Any]) -> list[Json]:
    """Return the system prompt that stands beside the messages, unless they hold it already."""
    config = body.get("config")
    if isinstance(config, dict):
        body = config | body
    prompt = first_present(body, *_SYSTEM_FIELDS)
    if not prompt:
        return []

    if isinstance(prompt, dict):
        # Gemini's is a message, whose role may be anything.
        prompt = first_present(prompt, "parts", "content", "text") or prompt
    system = read_messages(prompt) if are_messages(prompt) else messages_from("system", prompt)

    listed = read_messages([item for item in items if role_of(item) == "system"])
    # Gateways log Anthropic's `system` beside the message that they made of it.
    if listed and body.get("system"):
        return []
    if _texts_of(listed[: len(system)]) == _texts_of(system):
        return []
    return system


def _texts_of(messages: list[Json]) -> list[str]:
    return [text_of(cast(Message, message)) for message in messages]


def _prompt_field(body: Json) -> str | None:
    """Name the field that holds the messages, or the user's text."""
    for name in _MESSAGE_FIELDS + _PROMPT_FIELDS:
        if body.get(name) is not None:
            return name
    return None


def _items_of(prompt: Any, name: str) -> list[Any]:
    """Return a prompt as a list of messages, though it may be a text, parts or one message."""
    if name in _MESSAGE_FIELDS and are_messages(parse_if_json(prompt)):
        prompt = parse_if_json(prompt)
    match prompt:
        case []:
            return []
        case [list(batch)] if are_messages(batch):
            # LangChain sends a batch of conversations, which nearly always holds one.
            return batch
        case [{"role": _}, *_]:
            return list(prompt)
        case list() if are_messages(prompt):
            return prompt
        case dict() if role_of(prompt):
            return [prompt]
        case [str()] if name != "messages":
            return [{"role": "user", "content": prompt}]
        case list() if are_parts(prompt) or name in ("contents", "user_prompt"):
            return [{"role": "user", "content": prompt}]
        case list() | dict():
            raise UnknownShape("The input", prompt)
    return [{"role": "user", "content": prompt}]


def _tools_listed_as(item: Any) -> list[Json]:
    """Return the tool definitions that an item holds in place of a message."""
    match item:
        case {"role": "tool", "content": dict(tool)} if "tool_call_id" not in item:
            # Langfuse's LangChain handler lists them after the messages.
            is_tool = "function" in tool or {"name", "description"} < tool.keys()
            return [tool] if is_tool or "toolSpec" in tool else []
        case {"type": "additional_tools", "tools": list(tools)}:
            return tools
    return []
