"""Gives types to tool arguments that a model wrote as bare text."""

import json
from collections.abc import Sequence
from typing import Any

from learning.types.tool_calls import functions_in

# Some templates write these as Python does.
_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}
_SCHEMA_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
}


def typed_arguments(name: str, texts: dict[str, str], tools: Sequence[Any]) -> dict[str, Any]:
    """Read each argument by the tool's schema, which alone can tell 7 from "7"."""
    properties = _properties_of(name, tools)
    return {key: _typed(text, _types_in(properties.get(key))) for key, text in texts.items()}


def _properties_of(name: str, tools: Sequence[Any]) -> dict[str, Any]:
    for function in functions_in(tools):
        schema = function.get("parameters")
        if function["name"] == name and isinstance(schema, dict):
            properties = schema.get("properties")
            return properties if isinstance(properties, dict) else {}
    return {}


def _types_in(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    declared = schema.get("type", [])
    types = set(map(str, declared if isinstance(declared, list) else [declared]))
    choices = schema.get("enum")
    if isinstance(choices, list):
        for choice in choices:
            types |= _SCHEMA_TYPES.get(type(choice), {"string"})
    for keyword in ("anyOf", "oneOf", "allOf"):
        if isinstance(schema.get(keyword), list):
            types = types.union(*map(_types_in, schema[keyword]))
    return types


def _typed(text: str, types: set[str]) -> Any:
    try:
        value = json.loads(_PYTHON_LITERALS.get(text.strip(), text))
    except (ValueError, RecursionError):
        return text
    is_declared = types & _SCHEMA_TYPES.get(type(value), set())
    return text if "string" in types and not is_declared else value
