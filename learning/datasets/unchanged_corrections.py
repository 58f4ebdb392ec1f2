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
from learning.types.json_values import as_text, unwrap
from learning.types.tool_calls import ToolCall, functions_in

_LINE_END = re.compile(r"\r\n?")
_EMPTY = ("", "null", "[]", "{}")


def without_repeats(
    recorded: Reply, text: str, call: ToolCall | None, tools: Sequence[dict[str, Any]]
) -> tuple[str, ToolCall | None]:
    """Return a correction's text and call, without what only repeats the recorded reply.

    The reply's own text stays beside a changed call, and its own call beside changed text. The text
    also stays where the reply had calls and the correction has none: that says no call was due.
    """
    same_text = _trimmed(Reply.of_content(text).content) == _trimmed(recorded.content)
    if call is None:
        return ("" if same_text and not recorded.calls else text), None
    same_call = any(_repeats(call, made, tools) for made in recorded.calls)
    if same_call and (same_text or not text):
        return "", None
    return text, call


def _repeats(corrected: ToolCall, made: ToolCall, tools: Sequence[dict[str, Any]]) -> bool:
    if corrected.name != made.name:
        return False
    # Arguments that cannot be read leave the form empty.
    recorded = made.arguments if isinstance(made.arguments, dict) else {}
    properties = _properties_of(made.name, tools)
    for name in recorded | corrected.arguments:
        given = corrected.arguments.get(name)
        if _is_same_value(given, recorded.get(name)):
            continue
        if name in corrected.arguments or _has_place(properties, name, recorded[name]):
            return False
    return True


def _is_same_value(given: Any, recorded: Any) -> bool:
    if _as_field(given) in _EMPTY and _as_field(recorded) in _EMPTY:
        return given is None or _as_field(given) == _as_field(recorded)
    if isinstance(recorded, str) and not isinstance(given, str):
        # The form has read the text as JSON, so that "1.50" came back as 1.5.
        with suppress(ValueError, RecursionError):
            recorded = json.loads(recorded)
    return _as_field(given) == _as_field(recorded)


def _as_field(value: Any) -> str:
    """Return a value as text, with one spelling for each JSON object or list."""
    value = unwrap(value)
    return _trimmed(value) if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _trimmed(text: str) -> str:
    return _LINE_END.sub("\n", text).strip()


def _properties_of(tool: str, tools: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the schemas of a tool's arguments, or None if the tool came with no definition."""
    definitions = {function["name"]: function for function in functions_in(tools)}
    if tool not in definitions:
        return None
    parameters = definitions[tool].get("parameters")
    properties = parameters.get("properties") if isinstance(parameters, dict) else None
    return properties if isinstance(properties, dict) else {}


def _has_place(properties: dict[str, Any] | None, name: str, value: Any) -> bool:
    """Say whether the form can show this value, so that only a reviewer can have removed it."""
    if properties is None:
        return True
    if name not in properties:
        return False
    schema = properties[name] if isinstance(properties[name], dict) else {}
    choices = schema.get("enum") or ([True, False] if schema.get("type") == "boolean" else None)
    return not isinstance(choices, list) or as_text(value) in map(as_text, choices)
