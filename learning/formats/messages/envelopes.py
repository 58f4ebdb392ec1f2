"""Tells an API's response, even an unknown one, from an answer that a model wrote in JSON."""

import re
from typing import Any

from learning.formats.parts import Json

# An answer in JSON has no reason to have these fields, in any spelling.
_ENVELOPE_FIELD = re.compile(
    r"(finish|stop|done|completion)_?reason|tool_?calls|(usage|response|provider)_?metadata"
    r"|(prompt|completion|input|output|total)_?tokens|\w*token_?count|generation_info"
    r"|additional_kwargs|llm_?output|prompt_?feedback|safety_?ratings",
    re.IGNORECASE,
)
_ENVELOPE_DEPTH = 4


def looks_like_envelope(value: Any, depth: int = _ENVELOPE_DEPTH) -> bool:
    """Tell whether a value has the marks of an API's response, such as token counts."""
    if depth == 0 or not isinstance(value, dict | list):
        return False
    if isinstance(value, list):
        return any(looks_like_envelope(item, depth - 1) for item in value)
    if has_envelope_field(value) or value.get("role") in ("assistant", "model"):
        return True
    return looks_like_envelope(list(value.values()), depth)


def has_envelope_field(fields: Json) -> bool:
    """Tell whether one of an object's own fields is the mark of a response."""
    if fields.get("object") in ("response", "chat.completion", "chat.completion.chunk"):
        return True
    if "model" in fields and isinstance(fields.get("usage"), dict):
        return True
    return any(_ENVELOPE_FIELD.fullmatch(str(name)) for name in fields)
