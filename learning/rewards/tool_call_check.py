"""Checks a tool call against the tools that were offered."""

from typing import Any

from learning.rewards.patterns import check_validation_time, schema_validator
from learning.types.tool_calls import ToolCall, functions_in

_LONGEST_NAME = 100
_LONGEST_CAUSE = 200


def tool_call_error(call: ToolCall, tools: list[dict[str, Any]]) -> str:
    """Return what to tell the model about a malformed call, or "" if the call is valid.

    A schema that was inferred from traffic, or that cannot be used, refuses nothing.
    """
    schemas: dict[str, object] = {}
    for tool in tools:
        for function in functions_in([tool]):
            name = function["name"]
            if tool.get("inferred"):
                schemas[name] = None
            else:
                schemas[name] = function.get("parameters")

    if call.name not in schemas:
        return f"There is no tool named {call.name[:_LONGEST_NAME]}."
    if not isinstance(call.arguments, dict):
        return "The arguments must be a JSON object."

    schema = schemas[call.name]
    if not isinstance(schema, dict):
        return ""
    try:
        validator = schema_validator(schema)
        check_validation_time(schema, call.arguments, explain=True)
        if validator.is_valid(call.arguments):
            return ""
        error = next(validator.iter_errors(call.arguments), None)
    except (ValueError, TimeoutError):
        return ""

    if error is None:
        return ""
    return f"The arguments do not fit the tool: {error.message[:_LONGEST_CAUSE]}."
