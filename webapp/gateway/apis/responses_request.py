"""Translates a request to OpenAI's Responses API into a chat request."""

from typing import Any

from pydantic import BaseModel

from learning.errors import RecordError
from learning.formats.messages.plain_parts import reasoning_in
from learning.formats.native import Name
from learning.formats.parts import Json, only_keys, text_part, tool_call, without_empty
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

_SETTINGS = (*SAMPLING_FIELDS, "max_output_tokens", "stop", "tool_choice", "parallel_tool_calls")
_HARMLESS = (
    "client_metadata",
    "context_management",
    "include",
    "max_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "service_tier",
    "store",
    "stream_options",
    "truncation",
)
_OFF_BY_DEFAULT = ("background", "top_logprobs")
_TOOL_FIELDS = ("type", "name", "description", "parameters", "strict")
_ITEMS = (
    "a message, a reasoning item, a function_call with its call_id, name and arguments, or a "
    "function_call_output with its call_id and output"
)


class _Request(BaseModel):
    model: str
    input: Any = []
    instructions: str = ""
    previous_response_id: Name = ""
    tools: Objects = []
    text: Json = {}
    reasoning: Json = {}
    stream: bool = False
    user: Name = ""
    safety_identifier: Name = ""
    metadata: Json = {}


def translate(body: Any) -> Translation:
    request = read_as(_Request, body)
    ignored = _check_fields(body, request)

    messages = _messages_in(request.input, ignored)
    if not messages and not request.previous_response_id:
        raise RecordError("input: this cannot be empty.")
    if request.instructions:
        messages.insert(0, {"role": "system", "content": request.instructions})

    tools = [_tool(tool, f"tools.{index}", ignored) for index, tool in enumerate(request.tools)]
    chat = chat_request(body, messages, tools)
    user = request.user or request.safety_identifier
    chat |= without_empty({"user": user, "metadata": request.metadata})
    if request.user and request.safety_identifier:
        # An erasure may name the user by either.
        chat["safety_identifier"] = request.safety_identifier
    if request.stream:
        chat["stream"] = True
    return Translation(
        chat=chat,
        ignored=ignored,
        previous_id=request.previous_response_id,
        has_instructions=bool(request.instructions),
    )


def _check_fields(body: Json, request: _Request) -> set[str]:
    """Refuse the fields that cannot be served, and return those that will have no effect."""
    if body.get("conversation"):
        raise RecordError(
            "conversation: Tracewheel keeps no Conversations. Send previous_response_id, or the "
            "whole conversation as the input."
        )
    switched_off = [name for name in _OFF_BY_DEFAULT if not body.get(name)]
    used = (*_Request.model_fields, *_SETTINGS, *switched_off)

    ignored = check_fields(body, "", used=used, harmless=_HARMLESS)
    ignored |= check_fields(request.text, "text.", used=["format"], harmless=["verbosity"])
    ignored |= check_fields(
        request.reasoning,
        "reasoning.",
        used=["effort"],
        harmless=["summary", "generate_summary", "context"],
    )
    return ignored


def _tool(tool: Json, where: str, ignored: set[str]) -> Json:
    has_schema = isinstance(tool.get("parameters"), dict | None)
    if tool.get("type") != "function" or not isinstance(tool.get("name"), str) or not has_schema:
        raise unserved(where, tool, "function tools, each with a name and a schema of parameters")
    ignored |= check_fields(tool, "tools.", used=_TOOL_FIELDS, harmless=["defer_loading"])
    return only_keys(tool, _TOOL_FIELDS)


def _messages_in(items: Any, ignored: set[str]) -> list[Json]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]

    history = _History()
    for where, item in parts_of(items, "input", "input_text"):
        match item:
            case {"role": "assistant", "content": content}:
                history.add_reply(content, f"{where}.content")
            case {"role": "user" | "system" | "developer" as role, "content": content}:
                history.add({"role": role, "content": _content(content, f"{where}.content")})
            case {"type": "function_call_output", "call_id": str(call_id), "output": output}:
                content = _content(output, f"{where}.output")
                history.add({"role": "tool", "tool_call_id": call_id, "content": content})
            case {"type": "function_call", "call_id": str(), "name": str(), "arguments": str()}:
                history.add_call(tool_call(item["call_id"], item["name"], item["arguments"]))
            case {"type": "reasoning"}:
                history.add_reasoning(reasoning_in(item))
                if item.get("encrypted_content"):
                    ignored.add("input.encrypted_content")
            case {"type": "item_reference"}:
                raise RecordError(
                    f"{where}: Tracewheel cannot look up an item_reference. Send the item itself, "
                    "as most clients do with store: false."
                )
            case _:
                raise unserved(where, item, _ITEMS)
    return history.messages()


def _content(content: Any, where: str) -> str | list[Json]:
    parts = []
    for place, part in parts_of(content, where, "input_text"):
        match part:
            case {"type": "input_text", "text": str(text)}:
                parts.append(text_part(text))
            case {"type": "input_image", "image_url": str(url)}:
                image = image_part(url)
                if part.get("detail") in ("low", "high"):
                    image["image_url"]["detail"] = part["detail"]
                parts.append(image)
            case _:
                raise unserved(place, part, "input_text, or an input_image with an image_url")
    return content_of(parts)


class _History:
    """Gathers items into messages. One reply is several items, which make one message again."""

    def __init__(self) -> None:
        self._entries: list[Json | AssistantTurn] = []
        self._ends_in_text = False

    def add(self, message: Json) -> None:
        self._entries.append(message)

    def add_call(self, call: Json) -> None:
        self._open_turn().calls.append(call)

    def add_reasoning(self, reasoning: str) -> None:
        if reasoning:
            self._open_turn().reasoning += reasoning

    def add_reply(self, content: Any, where: str) -> None:
        # Two messages with nothing between them are two turns.
        if self._ends_in_text and isinstance(self._entries[-1], AssistantTurn):
            self._entries.append(AssistantTurn())
        turn = self._open_turn()
        for place, part in parts_of(content, where, "output_text"):
            match part:
                case {"type": "output_text" | "input_text", "text": str(text)}:
                    turn.text += text
                case {"type": "refusal", "refusal": str(refusal)}:
                    turn.refusal += refusal
                case _:
                    raise unserved(place, part, "output_text or a refusal")
        self._ends_in_text = True

    def _open_turn(self) -> AssistantTurn:
        self._ends_in_text = False
        if self._entries and isinstance(self._entries[-1], AssistantTurn):
            return self._entries[-1]
        turn = AssistantTurn()
        self._entries.append(turn)
        return turn

    def messages(self) -> list[Json]:
        return [
            entry.as_message() if isinstance(entry, AssistantTurn) else entry
            for entry in self._entries
        ]
