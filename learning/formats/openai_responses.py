"""OpenAI Responses: a request with its reply, whole or streamed."""

from itertools import groupby
from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.native import UNNAMED_CALL
from learning.formats.parts import (
    Json,
    as_one_reply,
    first_present,
    messages_from,
    tool_call,
    tool_definitions,
    tool_result,
    usage_of,
)
from learning.formats.streams.openai_responses import assemble as assemble

NAME = "an OpenAI Responses call"


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first event of a stream, is from this API."""
    if isinstance(response.get("output"), list):
        return True
    return str(response.get("type")).startswith("response.")


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response."""
    messages = []
    if instructions := request.get("instructions"):
        messages += messages_from("system", instructions)
    reply = as_one_reply(_messages_of_items(response["output"]))

    conversation_id = request.get("conversation")
    if isinstance(conversation_id, dict):
        conversation_id = conversation_id["id"]
    # The provider keeps a conversation's history, and the request does not say where it ends.
    implied_predecessor = UNNAMED_CALL if conversation_id else conversation_id

    messages += read_items(request["input"])
    messages.append(reply)
    return ApiCall(
        messages=messages,
        tools=tool_definitions(request.get("tools")),
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created_at"),
        user_id=request.get("user") or request.get("safety_identifier"),
        session_id=conversation_id,
        follows=request.get("previous_response_id") or implied_predecessor,
        metadata=request.get("metadata") or {},
        incomplete=response.get("status") not in (None, "completed"),
        requests=[request],
    )


def read_items(items: Any) -> list[Json]:
    """Rewrite a request's input as chat messages. The assistant's neighbouring items become one."""
    if isinstance(items, str):
        return messages_from("user", items)

    messages: list[Json] = []
    for is_assistant, neighbours in groupby(_messages_of_items(items), key=_is_from_assistant):
        if is_assistant:
            messages.append(as_one_reply(list(neighbours)))
        else:
            messages += neighbours
    return messages


def _is_from_assistant(message: Json) -> bool:
    return bool(message["role"] == "assistant")


def _messages_of_items(items: Any) -> list[Json]:
    messages = []
    for item in items:
        messages += _messages_of_item(item)
    return messages


def _messages_of_item(item: Json) -> list[Json]:
    """Rewrite one item as chat messages. The assistant's are pieces of a turn, not yet merged."""
    kind = item.get("type") or "message"
    if kind == "message":
        return messages_from(item["role"], item["content"])

    if kind in ("function_call", "custom_tool_call"):
        call = tool_call(
            call_id=item.get("call_id"),
            name=item["name"],
            arguments=first_present(item, "arguments", "input"),
        )
        return [{"role": "assistant", "tool_calls": [call]}]

    if kind.endswith("_output"):
        return [tool_result(item.get("call_id"), item.get("output"))]

    if kind == "reasoning":
        parts = item.get("content") or item.get("summary") or []
        reasoning = "\n\n".join(part["text"] for part in parts)
        return [{"role": "assistant", "reasoning_content": reasoning}]

    # Any other item is a call to one of the provider's own tools, such as web search.
    return [{"role": "assistant", "content": [item]}]
