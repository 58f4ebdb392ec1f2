"""OpenAI's old `functions` and `function_call`, rewritten as tools and tool calls."""

from typing import Any

from learning.formats.parts import Json, is_list_of_objects, without_keys


def with_tool_calls(trace: Json) -> Json:
    """Return a trace's fields with functions as tools, and function calls as tool calls."""
    functions = trace.get("functions")
    if is_list_of_objects(functions) and not trace.get("tools"):
        trace = without_keys(trace, ("functions",))
        trace["tools"] = [{"type": "function", "function": function} for function in functions]

    messages = trace.get("messages")
    if isinstance(messages, list) and any(map(_calls_a_function, messages)):
        trace = trace | {"messages": _rewrite_messages(messages)}
    return trace


def _calls_a_function(message: object) -> bool:
    return (
        isinstance(message, dict)
        and isinstance(message.get("function_call"), dict)
        and not message.get("tool_calls")
    )


def _rewrite_messages(messages: list[Any]) -> list[Any]:
    """Give each function call an id, and give that id to the results that follow it."""
    rewritten = []
    call_id = ""
    for position, message in enumerate(messages):
        if _calls_a_function(message):
            call_id = f"call_{position}"
            call = {"id": call_id, "type": "function", "function": message["function_call"]}
            other_fields = without_keys(message, ("function_call",))
            message = {"content": None, **other_fields, "tool_calls": [call]}
        elif call_id and isinstance(message, dict) and message.get("role") == "function":
            message = message | {"role": "tool", "tool_call_id": call_id}
        rewritten.append(message)
    return rewritten
