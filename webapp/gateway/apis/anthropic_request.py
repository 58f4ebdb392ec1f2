"""Translates a request to Anthropic's Messages API into a chat request."""

from typing import Any

from pydantic import BaseModel, Field

from learning.errors import RecordError
from learning.formats.native import Name
from learning.formats.parts import Json, only_keys, text_part, tool_call
from learning.formats.validation import read_as
from webapp.gateway.apis.protocol import Translation
from webapp.gateway.apis.requests import (
    SAMPLING_FIELDS,
    AssistantTurn,
    Objects,
    chat_request,
    check_fields,
    content_of,
    image_part,
    parts_of,
    unserved,
)

_THINKING_ON = ("enabled", "adaptive")
_SETTINGS = (*SAMPLING_FIELDS, "stop_sequences", "tool_choice")
_HARMLESS = ("cache_control", "context_management", "inference_geo", "service_tier", "speed")
_TOOL_FIELDS = ("name", "description", "input_schema", "strict")
_HARMLESS_IN_TOOLS = ("cache_control", "defer_loading", "eager_input_streaming", "input_examples")
_USER_BLOCKS = "text, an image by url or base64, or in a user's message a tool_result with its id"
_ASSISTANT_BLOCKS = "text, thinking, or a tool_use with its id, name and input"


class _Metadata(BaseModel):
    user_id: Name = ""


class _Request(BaseModel):
    model: str
    max_tokens: int = Field(ge=1)
    messages: Objects = Field(min_length=1)
    system: Any = ""
    tools: Objects = []
    thinking: Json = {}
    output_config: Json = {}
    output_format: Json = {}
    stream: bool = False
    metadata: Json = {}


def asks_for_thinking(body: Json) -> bool:
    return (body.get("thinking") or {}).get("type") in _THINKING_ON


def translate(body: Any) -> Translation:
    request = read_as(_Request, body)
    ignored = _check_fields(body, request)

    messages = []
    if request.system:
        messages.append({"role": "system", "content": _content(request.system, "system")})
    messages += _history(request.messages, ignored)
    if messages[-1]["role"] == "assistant":
        # The model would have to continue that message, which training cannot reproduce.
        raise RecordError(
            "messages: Tracewheel cannot continue a prefilled reply. End with a user's message, "
            "and ask for JSON with output_config.format."
        )

    tools = [_tool(tool, f"tools.{index}", ignored) for index, tool in enumerate(request.tools)]
    chat = chat_request(body, messages, tools)
    if request.thinking:
        # The request's own arguments for the template would otherwise replace this one.
        switch = {"enable_thinking": asks_for_thinking(body)}
        chat["chat_template_kwargs"] = switch | chat["chat_template_kwargs"]
    if user := read_as(_Metadata, request.metadata).user_id:
        chat["user"] = user
    if request.stream:
        chat["stream"] = True
    return Translation(chat=chat, ignored=ignored)


def _check_fields(body: Json, request: _Request) -> set[str]:
    """Refuse the fields that cannot be served, and return those that will have no effect."""
    if request.thinking and request.thinking.get("type") not in (*_THINKING_ON, "disabled"):
        raise RecordError("thinking.type: this must be enabled, adaptive or disabled.")

    ignored = check_fields(body, "", used=(*_Request.model_fields, *_SETTINGS), harmless=_HARMLESS)
    ignored |= check_fields(request.metadata, "metadata.", used=["user_id"])
    ignored |= check_fields(
        request.thinking, "thinking.", used=["type"], harmless=["budget_tokens", "display"]
    )
    ignored |= check_fields(
        request.output_config,
        "output_config.",
        used=["format", "effort"],
        harmless=[] if asks_for_thinking(body) else ["effort"],
    )
    return ignored


def _tool(tool: Json, where: str, ignored: set[str]) -> Json:
    is_defined = isinstance(tool.get("name"), str) and isinstance(tool.get("input_schema"), dict)
    if tool.get("type") not in (None, "custom") or not is_defined:
        raise unserved(where, tool, "your own tools, each with a name and an input_schema")
    used = ("type", *_TOOL_FIELDS)
    ignored |= check_fields(tool, "tools.", used=used, harmless=_HARMLESS_IN_TOOLS)
    return only_keys(tool, _TOOL_FIELDS)


def _history(messages: list[Json], ignored: set[str]) -> list[Json]:
    entries: list[Json | AssistantTurn] = []
    for index, message in enumerate(messages):
        where = f"messages.{index}.content"
        content = message.get("content")
        match message.get("role"):
            case "user":
                entries += _user_messages(content, where)
            case "assistant":
                _add_turn(entries, _assistant_turn(content, where, ignored))
            case "system":
                entries.append({"role": "system", "content": _content(content, where)})
            case _:
                raise RecordError(f"messages.{index}.role: this must be user, assistant or system.")
    return [entry.as_message() if isinstance(entry, AssistantTurn) else entry for entry in entries]


def _add_turn(entries: list[Json | AssistantTurn], turn: AssistantTurn) -> None:
    """Join the pieces of one reply, since a chat request has nothing between calls and results."""
    earlier = entries[-1] if entries else None
    # Text after a plain reply is the app's own, and that reply must stay as it was recorded.
    if not isinstance(earlier, AssistantTurn) or (earlier.text and turn.text and not earlier.calls):
        entries.append(turn)
        return
    earlier.text += turn.text
    earlier.reasoning += turn.reasoning
    earlier.calls += turn.calls


def _user_messages(content: Any, where: str) -> list[Json]:
    """Return a message for each tool's result, and then one with the user's own words."""
    results = []
    parts = []
    for place, block in parts_of(content, where, "text"):
        match block:
            case {"type": "tool_result", "tool_use_id": str(call_id)}:
                returned = _content(block.get("content") or "", f"{place}.content")
                result: Json = {"role": "tool", "tool_call_id": call_id, "content": returned}
                if block.get("is_error"):
                    result["is_error"] = True
                results.append(result)
            case _:
                parts.append(_part(block, place))

    if results and not parts:
        return results
    return [*results, {"role": "user", "content": content_of(parts)}]


def _assistant_turn(content: Any, where: str, ignored: set[str]) -> AssistantTurn:
    turn = AssistantTurn()
    for place, block in parts_of(content, where, "text"):
        match block:
            case {"type": "text", "text": str(text)}:
                turn.text += text
            case {"type": "thinking", "thinking": str(thinking)}:
                turn.reasoning += thinking
            case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": dict(given)}:
                turn.calls.append(tool_call(call_id, name, given))
            case {"type": "redacted_thinking"}:
                # Only the provider that wrote it can read it.
                ignored.add("messages.redacted_thinking")
            case _:
                raise unserved(place, block, _ASSISTANT_BLOCKS)
    return turn


def _content(content: Any, where: str) -> str | list[Json]:
    return content_of([_part(block, place) for place, block in parts_of(content, where, "text")])


def _part(block: Any, where: str) -> Json:
    match block:
        case {"type": "text", "text": str(text)}:
            return text_part(text)
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return image_part(url)
        case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
            return image_part(f"data:{media_type};base64,{data}")
    raise unserved(where, block, _USER_BLOCKS)
