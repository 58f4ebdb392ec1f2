"""Writes JSON for people to read."""

import json
from typing import Any

from learning.types.json_size import values_by_level

_INDENT = 2
_MAX_GROWTH = 4
_HARMLESS_SPACES = 4000


def indented_json(value: Any, *, sort_keys: bool = False) -> str:
    """Return JSON with indents, or on one line if those would multiply its length."""
    one_line = json.dumps(value, ensure_ascii=False, sort_keys=sort_keys)
    spaces = sum(_INDENT * depth * count for depth, count in enumerate(values_by_level(value)))
    if spaces > _HARMLESS_SPACES + _MAX_GROWTH * len(one_line):
        return one_line
    return json.dumps(value, indent=_INDENT, ensure_ascii=False, sort_keys=sort_keys)
