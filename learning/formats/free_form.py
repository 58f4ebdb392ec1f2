"""Messages in a tracing tool's free-form input and output fields."""

from contextlib import suppress
from typing import Any

from learning.errors import RecordError
from learning.formats import openai_responses, pairs
from learning.formats.api_call import ApiCall
from learning.formats.parts import (
    Json,
    as_one_reply,
    first_present,
    has_typed_parts,
    messages_from,
    tool_definitions,
)
from learning.types.json_values import as_text, parse_if_json

_OPENAI_FIELDS = (
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
    "reasoning_content",
    "refusal",
)


def read_free_form(input_field: Any, output_field: Any) -> ApiCall:
    """Read a call from fields that may hold a request and its response, messages, or anything else.

    What is not recognised as messages is taken as the user's or the assistant's text.
    """
    request = parse_if_json(input_field)
    response = parse_if_json(output_field)
    if isinstance(request, dict) and isinstance(response, dict):
        with suppress(RecordError):
            return pairs.read_pair(request, response)

    call = ApiCall(messages=[])
    items = request
    tools: Any = None
    if isinstance(request, dict):
        items = first_present(request, "messages", "input")
    has_messages = _are_messages(items)

    if has_messages and isinstance(request, dict):
        call.requests.append(request)
        tools = request.get("tools")
        if system := first_present(request, "system", "instructions"):
            call.messages += messages_from("system", system)

    if has_messages:
        listed_tools, items = _separate_tools(items)
        tools = tools or listed_tools
        call.messages += read_messages(items)
    elif input_field not in (None, ""):
        call.messages += messages_from("user", as_text(input_field))

    call.messages.append(_read_reply(response, output_field))
    if isinstance(tools, list):
        call.tools = tool_definitions(tools)
    return call


def read_messages(items: list[Json]) -> list[Json]:
    """Rewrite any SDK's messages, or the Responses API's items, as OpenAI chat messages."""
    if not all("role" in item for item in items):
        return openai_responses.read_items(items)

    messages = []
    for item in items:
        # LangChain keeps tool calls in `additional_kwargs`.
        item = item | (item.get("additional_kwargs") or {})
        messages += messages_from(item["role"], first_present(item, "parts", "content"))
        for name in _OPENAI_FIELDS:
            if item.get(name):
                messages[-1][name] = item[name]
    return messages


def _separate_tools(items: list[Json]) -> tuple[list[Json], list[Json]]:
    """Return the tool definitions among the items, and the messages.

    Langfuse's LangChain handler lists them together.
    """
    tools = []
    messages = []
    for item in items:
        content = item.get("content")
        holds_function = isinstance(content, dict) and "function" in content
        if holds_function and item.get("role") == "tool":
            tools.append(item["content"])
        else:
            messages.append(item)
    return tools, messages


def _are_messages(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return all(map(_is_message, value))


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return "role" in item or "call_id" in item or item.get("type") == "reasoning"


def _read_reply(response: Any, output_field: Any) -> Json:
    """Find the assistant's message in the parsed output, or else make one of the output's text."""
    if isinstance(response, dict):
        choices = response.get("choices")
        if isinstance(choices, list) and choices:
            response = choices[0]["message"]

    items = [response] if isinstance(response, dict) else response
    if has_typed_parts(items):
        return as_one_reply(messages_from("assistant", items)[-1:])
    if _are_messages(items):
        replies = [message for message in read_messages(items) if message["role"] == "assistant"]
        if replies:
            return as_one_reply(replies[-1:])
    return {"role": "assistant", "content": as_text(output_field)}
