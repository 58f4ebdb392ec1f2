"""OpenAI's old `functions` and `function_call`, rewritten as tools and tool calls."""

from typing import Any


def with_tool_calls(trace: dict[str, Any]) -> dict[str, Any]:
    functions = trace.get("functions")
    messages = trace.get("messages")
    if isinstance(functions, list) and all(isinstance(function, dict) for function in functions):
        tools = [{"type": "function", "function": function} for function in functions]
        if not trace.get("tools"):
            trace = {k: v for k, v in trace.items() if k != "functions"} | {"tools": tools}
    if isinstance(messages, list) and any(map(_calls_a_function, messages)):
        trace = trace | {"messages": _rewrite(messages)}
    return trace


def _calls_a_function(message: object) -> bool:
    return (
        isinstance(message, dict)
        and isinstance(message.get("function_call"), dict)
        and not message.get("tool_calls")
    )


def _rewrite(messages: list[Any]) -> list[Any]:
    rewritten = []
    call_id = ""
    for position, message in enumerate(messages):
        if _calls_a_function(message):
            call_id = f"call_{position}"
            call = {"id": call_id, "type": "function", "function": message["function_call"]}
            rest = {k: v for k, v in message.items() if k != "function_call"}
            message = {"content": None} | rest | {"tool_calls": [call]}
        elif call_id and isinstance(message, dict) and message.get("role") == "function":
            message = message | {"role": "tool", "tool_call_id": call_id}
        rewritten.append(message)
    return rewritten
