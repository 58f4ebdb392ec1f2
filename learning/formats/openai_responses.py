"""OpenAI Responses: a request with its reply, whole or streamed."""

from itertools import groupby
from typing import Any

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.native import UNNAMED_CALL
from learning.formats.parts import (
    Json,
    as_one_reply,
    first,
    messages_from,
    tool_call,
    tool_definition,
    tool_result,
    usage_of,
)

NAME = "an OpenAI Responses call"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def recognises(response: Json) -> bool:
    kind = str(response.get("type"))
    return isinstance(response.get("output"), list) or kind.startswith("response.")


def read(request: Json, response: Json) -> ApiCall:
    instructions = request.get("instructions")
    system = messages_from("system", instructions) if instructions else []
    reply = as_one_reply([m for item in response["output"] for m in _messages_of(item)])
    conversation = request.get("conversation")
    if isinstance(conversation, dict):
        conversation = conversation["id"]
    return ApiCall(
        messages=[*system, *read_items(request["input"]), reply],
        tools=[tool_definition(tool) for tool in request.get("tools") or []],
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created_at"),
        user_id=request.get("user") or request.get("safety_identifier"),
        session_id=conversation,
        follows=request.get("previous_response_id") or (conversation and UNNAMED_CALL),
        metadata=request.get("metadata") or {},
        requests=[request],
    )


def assemble(events: list[Json]) -> Json:
    for event in reversed(events):
        if event.get("type") in _LAST_EVENTS:
            return dict(event["response"])
    raise RecordError("The streamed reply ends before its last event.")


def read_items(items: Any) -> list[Json]:
    if isinstance(items, str):
        return messages_from("user", items)
    messages: list[Json] = []
    pieces = (message for item in items for message in _messages_of(item))
    for from_assistant, group in groupby(pieces, lambda piece: piece["role"] == "assistant"):
        said = list(group)
        messages += [as_one_reply(said)] if from_assistant else said
    return messages


def _messages_of(item: Json) -> list[Json]:
    kind = item.get("type") or "message"
    if kind == "message":
        return messages_from(item["role"], item["content"])
    if kind in ("function_call", "custom_tool_call"):
        call = tool_call(item.get("call_id"), item["name"], first(item, "arguments", "input"))
        return [{"role": "assistant", "tool_calls": [call]}]
    if kind.endswith("_output"):
        return [tool_result(item.get("call_id"), item.get("output"))]
    if kind == "reasoning":
        thoughts = [part["text"] for part in item.get("content") or item.get("summary") or []]
        return [{"role": "assistant", "reasoning_content": "\n\n".join(thoughts)}]
    # The provider's own tools, such as web search.
    return [{"role": "assistant", "content": [item]}]
