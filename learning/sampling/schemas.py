"""Reads the JSON schemas that replies must follow."""

import json
import math
from itertools import product
from typing import Any

Schema = dict[str, Any]

# Enough to rank a group of eight on three levels.
_MOST_CHOICES = 3**8
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf")
_COMBINING = ("anyOf", "oneOf", "$ref", "patternProperties")


def fixed_choices(schema: Schema) -> list[str]:
    """List the replies that have just the required properties, if those are all short enums."""
    try:
        enums = {name: list(schema["properties"][name]["enum"]) for name in schema["required"]}
    except (LookupError, TypeError):
        return []
    if math.prod(map(len, enums.values())) > _MOST_CHOICES:
        return []
    return [
        json.dumps(dict(zip(enums, values, strict=True))) for values in product(*enums.values())
    ]


def is_verdict(schema: Schema) -> bool:
    """Tell whether it is a judge's schema: fixed choices, and an optional `reason` in words."""
    properties = schema.get("properties")
    if not (isinstance(properties, dict) and properties.get("reason") == {"type": "string"}):
        return False
    return bool(fixed_choices(schema)) and properties.keys() - schema["required"] == {"reason"}


def without_unlisted_properties(schema: Any) -> Any:
    """Allow an object only the properties that it lists, unless it says otherwise, as vLLM does."""
    # Each part of an allOf would forbid the properties of the others.
    return schema if '"allOf"' in json.dumps(schema) else _closed(schema)


def _closed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    properties = schema.get("properties")
    if properties and any(keyword in schema for keyword in _COMBINING):
        return schema

    closed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            closed[keyword] = _closed(value)
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            closed[keyword] = {name: _closed(inner) for name, inner in value.items()}
    required = schema.get("required", [])
    lists_properties = properties and isinstance(properties, dict) and isinstance(required, list)
    if lists_properties and all(str(name) in closed["properties"] for name in required):
        closed.setdefault("additionalProperties", False)
    return closed
