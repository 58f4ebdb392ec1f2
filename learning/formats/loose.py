"""Messages in a tracing tool's free-form input and output fields."""

from typing import Any

from learning.errors import RecordError
from learning.formats import openai_responses, pairs
from learning.formats.api_call import ApiCall
from learning.formats.parts import (
    Json,
    as_one_reply,
    first,
    has_typed_parts,
    messages_from,
    tool_definition,
)
from learning.types.json_values import as_text, unwrap

_OPENAI_FIELDS = (
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
    "reasoning_content",
    "refusal",
)


def read_loosely(asked: Any, answered: Any) -> ApiCall:
    """What is not recognised as messages is a user's or an assistant's text."""
    request = unwrap(asked)
    response = unwrap(answered)
    if isinstance(request, dict) and isinstance(response, dict):
        try:
            return pairs.read_pair(request, response)
        except RecordError:
            pass
    tools = list[Any]()
    system = None
    requests = []
    if isinstance(request, dict) and _are_messages(listed := first(request, "messages", "input")):
        tools = request.get("tools") or []
        system = first(request, "system", "instructions")
        requests.append(request)
        request = listed
    messages = messages_from("system", system) if system else []
    if _are_messages(request):
        # Langfuse's LangChain handler lists tool definitions among the messages.
        tools = tools or [it["content"] for it in request if _defines_a_tool(it)]
        messages += read_messages([it for it in request if not _defines_a_tool(it)])
    elif asked not in (None, ""):
        messages += messages_from("user", as_text(asked))
    listed_tools = tools if isinstance(tools, list) else []
    return ApiCall(
        messages=[*messages, _reply(response, answered)],
        tools=[*map(tool_definition, listed_tools)],
        requests=requests,
    )


def read_messages(items: list[Json]) -> list[Json]:
    if not all("role" in item for item in items):
        return openai_responses.read_items(items)
    messages = []
    for item in items:
        # LangChain's place for tool calls.
        item = item | (item.get("additional_kwargs") or {})
        *results, message = messages_from(item["role"], first(item, "parts", "content"))
        messages += [*results, message | {k: item[k] for k in _OPENAI_FIELDS if item.get(k)}]
    return messages


def _defines_a_tool(item: Json) -> bool:
    content = item.get("content")
    return item.get("role") == "tool" and isinstance(content, dict) and "function" in content


def _are_messages(value: Any) -> bool:
    def is_message(item: Any) -> bool:
        return isinstance(item, dict) and (
            "role" in item or "call_id" in item or item.get("type") == "reasoning"
        )

    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def _reply(response: Any, as_sent: Any) -> Json:
    if isinstance(response, dict) and isinstance(response.get("choices"), list):
        response = response["choices"][0]["message"] if response["choices"] else response
    items = [response] if isinstance(response, dict) else response
    if has_typed_parts(items):
        return as_one_reply(messages_from("assistant", items)[-1:])
    if _are_messages(items):
        said = [message for message in read_messages(items) if message["role"] == "assistant"]
        if said:
            return as_one_reply(said[-1:])
    return {"role": "assistant", "content": as_text(as_sent)}
