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
    """Read each argument of the named tool by its schema, which alone can tell 7 from "7"."""
    properties = _properties_of(name, tools)
    arguments = {}
    for key, text in texts.items():
        allowed_types = _types_in(properties.get(key))
        arguments[key] = _parse_argument(text, allowed_types)
    return arguments


def _properties_of(name: str, tools: Sequence[Any]) -> dict[str, Any]:
    """Return the schema of each argument of the named tool."""
    for function in functions_in(tools):
        schema = function.get("parameters")
        if function["name"] == name and isinstance(schema, dict):
            properties = schema.get("properties")
            return properties if isinstance(properties, dict) else {}
    return {}


def _types_in(schema: Any) -> set[str]:
    """Return the names of the JSON types that a schema mentions."""
    if not isinstance(schema, dict):
        return set()

    declared = schema.get("type", [])
    if not isinstance(declared, list):
        declared = [declared]
    types = {str(name) for name in declared}

    choices = schema.get("enum")
    if isinstance(choices, list):
        for choice in choices:
            types |= _SCHEMA_TYPES.get(type(choice), {"string"})

    for keyword in ("anyOf", "oneOf", "allOf"):
        subschemas = schema.get(keyword)
        if isinstance(subschemas, list):
            for subschema in subschemas:
                types |= _types_in(subschema)
    return types


def _parse_argument(text: str, allowed_types: set[str]) -> Any:
    """Parse text as JSON, unless the schema wants a string and not what the text would become."""
    try:
        value = json.loads(_PYTHON_LITERALS.get(text.strip(), text))
    except (ValueError, RecursionError):
        return text

    value_types = _SCHEMA_TYPES.get(type(value), set())
    if "string" in allowed_types and allowed_types.isdisjoint(value_types):
        return text
    return value
