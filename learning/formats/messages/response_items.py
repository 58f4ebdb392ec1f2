"""The items of OpenAI's Responses API, and of its Agents SDK, that are not messages."""

from typing import Any

from learning.formats.messages.plain_parts import reasoning_in, signed_reasoning
from learning.formats.messages.tool_parts import read_tool_call, tool_result
from learning.formats.parts import Json, first_present

_CALLS = ("function_call", "custom_tool_call")
_RESULT_SUFFIXES = ("_call_output", "_call_result")
_PROVIDER_TOOL_SUFFIXES = ("_call", "_output", "_request", "_response", "_tools", "_reference")


def recognises(item: Any) -> bool:
    """Tell whether an item is a call, a result or reasoning that stands outside any message."""
    if not isinstance(item, dict) or "role" in item:
        return False
    kind = str(item.get("type"))
    if kind == "reasoning":
        return "text" not in item
    if kind in ("tool_call", "tool_call_response"):
        # These are parts of a message.
        return False
    has_id = first_present(item, "id", "call_id", "callId") is not None
    return kind in _CALLS or (has_id and kind.endswith(_RESULT_SUFFIXES + _PROVIDER_TOOL_SUFFIXES))


def is_message(item: Any) -> bool:
    """Tell whether an item is one of this API's messages, of which a turn may have several."""
    return isinstance(item, dict) and item.get("type") == "message"


def read(item: Json) -> Json:
    """Rewrite an item as a tool's message, or as a piece of the assistant's turn."""
    kind = item["type"]
    if kind in _CALLS:
        return {"role": "assistant", "content": None, "tool_calls": [read_tool_call(item)]}
    if kind.endswith(_RESULT_SUFFIXES):
        return tool_result(first_present(item, "call_id", "callId"), item.get("output"))
    if kind == "reasoning":
        reasoning = {"reasoning_content": reasoning_in(item)} | signed_reasoning(item)
        return {"role": "assistant", "content": None} | reasoning
    # Any other item is about one of the provider's own tools, such as web search.
    return {"role": "assistant", "content": [item]}
