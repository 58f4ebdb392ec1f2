"""Recognises a correction that only repeats the reply, as a form gives it back unedited.

A form holds each argument as text. It trims that text, reads it as the schema's type, and has no
place for an argument or a choice that the schema lacks. None of that is a reviewer's edit.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from learning.types import Reply
from learning.types.json_values import as_text, parse_if_json
from learning.types.tool_calls import ToolCall, functions_in

_LINE_END = re.compile(r"\r\n?")
_EMPTY_FIELDS = ("", "null", "[]", "{}")


def without_repeats(
    recorded: Reply,
    text: str,
    call: ToolCall | None,
    tools: Sequence[dict[str, Any]],
) -> tuple[str, ToolCall | None]:
    """Return a correction's text and call, without what only repeats the recorded reply.

    The reply's own text stays beside a changed call, and its own call beside changed text. The text
    also stays where the reply had calls and the correction has none: that says no call was due.
    """
    corrected_content = Reply.of_content(text).content
    same_text = _trimmed(corrected_content) == _trimmed(recorded.content)
    if call is None:
        if same_text and not recorded.calls:
            return "", None
        return text, None

    same_call = any(_repeats(call, recorded_call, tools) for recorded_call in recorded.calls)
    if same_call and (same_text or not text):
        return "", None
    return text, call


def _repeats(corrected: ToolCall, recorded: ToolCall, tools: Sequence[dict[str, Any]]) -> bool:
    """Say whether a corrected call is only the recorded one, as the form gives it back."""
    if corrected.name != recorded.name:
        return False

    # Arguments that cannot be read leave the form empty.
    recorded_arguments = recorded.arguments if isinstance(recorded.arguments, dict) else {}
    properties = _properties_of(recorded.name, tools)
    for name in recorded_arguments | corrected.arguments:
        recorded_value = recorded_arguments.get(name)
        if _is_same_value(corrected.arguments.get(name), recorded_value):
            continue
        if name in corrected.arguments or _form_can_show(properties, name, recorded_value):
            return False
    return True


def _is_same_value(corrected: Any, recorded: Any) -> bool:
    corrected_text = _as_field(corrected)
    if corrected_text in _EMPTY_FIELDS and _as_field(recorded) in _EMPTY_FIELDS:
        return corrected is None or corrected_text == _as_field(recorded)

    if isinstance(recorded, str) and not isinstance(corrected, str):
        # The form has read the text as JSON, so that "1.50" came back as 1.5.
        with suppress(ValueError, RecursionError):
            recorded = json.loads(recorded)
    return corrected_text == _as_field(recorded)


def _as_field(value: Any) -> str:
    """Return a value as text, with one spelling for each JSON object or list."""
    value = parse_if_json(value)
    if isinstance(value, str):
        return _trimmed(value)
    return json.dumps(value, sort_keys=True)


def _trimmed(text: str) -> str:
    return _LINE_END.sub("\n", text).strip()


def _properties_of(tool: str, tools: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the schemas of a tool's arguments, or None if the tool came with no definition."""
    definitions = {function["name"]: function for function in functions_in(tools)}
    if tool not in definitions:
        return None
    parameters = definitions[tool].get("parameters")
    if not isinstance(parameters, dict):
        return {}
    properties = parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _form_can_show(properties: dict[str, Any] | None, name: str, value: Any) -> bool:
    """Say whether the form can show this value, so that only a reviewer can have removed it."""
    if properties is None:
        return True
    if name not in properties:
        return False
    schema = properties[name]
    if not isinstance(schema, dict):
        return True

    choices = schema.get("enum")
    if not choices and schema.get("type") == "boolean":
        choices = [True, False]
    if not choices or not isinstance(choices, list):
        return True
    return as_text(value) in [as_text(choice) for choice in choices]
