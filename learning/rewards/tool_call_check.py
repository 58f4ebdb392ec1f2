"""Checks a tool call against the tools that were offered."""

from typing import Any

from learning.rewards.patterns import validator_of
from learning.types.tool_calls import ToolCall, functions_in


def fault_in(call: ToolCall, tools: list[dict[str, Any]]) -> str:
    """What to tell the model about a malformed call. An inferred schema refuses nothing."""
    offered = {
        function["name"]: (tool, function) for tool in tools for function in functions_in([tool])
    }
    if call.name not in offered:
        return f"There is no tool named {call.name[:100]}."
    if not isinstance(call.arguments, dict):
        return "The arguments must be a JSON object."
    tool, function = offered[call.name]
    if tool.get("inferred") or not isinstance(schema := function.get("parameters"), dict):
        return ""
    try:
        error = next(validator_of(schema).iter_errors(call.arguments), None)
    except ValueError:
        return ""
    return f"The arguments do not fit the tool: {error.message[:200]}." if error else ""
