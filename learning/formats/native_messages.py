"""Checks the messages of a native record, and brings them into the form that is stored."""

from learning.formats.parts import Json, is_list_of_objects
from learning.types.json_values import as_text

ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def normalise_message(message: Json) -> Json:
    """Return a message with its role in lower case, and its calls' arguments as text.

    It is a pydantic validator, and so raises a ValueError for a message that is not valid.
    """
    role = str(message.get("role")).strip().lower()
    if role not in ROLES:
        raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role[:30]!r}")

    content = message.get("content")
    if not isinstance(content, str | None) and not is_list_of_objects(content):
        raise ValueError("content must be text, a list of parts, or null")
    if not isinstance(message.get("refusal"), str | None):
        raise ValueError("refusal must be text or null")

    normalised = message | {"role": role}
    if calls := message.get("tool_calls"):
        if not is_list_of_objects(calls):
            raise ValueError("tool_calls must be a list of objects")
        normalised["tool_calls"] = [_with_arguments_as_text(call) for call in calls]
    return normalised


def _with_arguments_as_text(call: Json) -> Json:
    function = call.get("function")
    if not (isinstance(function, dict) and "arguments" in function):
        return call
    function = function | {"arguments": as_text(function["arguments"])}
    return call | {"function": function}
