"""Reads the JSON schemas that replies must follow."""

import json
import math
from itertools import product
from typing import Any

Schema = dict[str, Any]

# Enough to rank a group of eight on three levels.
_MAX_CHOICES = 3**8
_KEYWORDS_WITH_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_KEYWORDS_WITH_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf")
_COMBINING_KEYWORDS = ("anyOf", "oneOf", "$ref", "patternProperties")


def fixed_choices(schema: Schema) -> list[str]:
    """List the replies that have just the required properties, if those are all short enums."""
    try:
        enums = {name: list(schema["properties"][name]["enum"]) for name in schema["required"]}
    except (LookupError, TypeError):
        return []
    if math.prod(len(values) for values in enums.values()) > _MAX_CHOICES:
        return []

    replies = []
    for values in product(*enums.values()):
        reply = dict(zip(enums, values, strict=True))
        replies.append(json.dumps(reply))
    return replies


def is_verdict_schema(schema: Schema) -> bool:
    """Tell whether it is a judge's schema: fixed choices, and an optional `reason` in words."""
    properties = schema.get("properties")
    if not isinstance(properties, dict) or properties.get("reason") != {"type": "string"}:
        return False
    if not fixed_choices(schema):
        return False
    optional = properties.keys() - schema["required"]
    return bool(optional == {"reason"})


def without_unlisted_properties(schema: Any) -> Any:
    """Allow an object only the properties that it lists, unless it says otherwise, as vLLM does."""
    # Each part of an allOf would forbid the properties of the others.
    if '"allOf"' in json.dumps(schema):
        return schema
    return _close_objects(schema)


def _close_objects(schema: Any) -> Any:
    """Return a copy in which objects, at any depth, have `additionalProperties: false`."""
    if isinstance(schema, list):
        return [_close_objects(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    properties = schema.get("properties")
    # Such an object may take more properties from elsewhere.
    if properties and any(keyword in schema for keyword in _COMBINING_KEYWORDS):
        return schema

    closed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _KEYWORDS_WITH_SCHEMAS:
            closed[keyword] = _close_objects(value)
        elif keyword in _KEYWORDS_WITH_NAMED_SCHEMAS and isinstance(value, dict):
            closed[keyword] = {name: _close_objects(inner) for name, inner in value.items()}
    if _lists_its_required_properties(schema):
        closed.setdefault("additionalProperties", False)
    return closed


def _lists_its_required_properties(schema: Schema) -> bool:
    """Tell whether the object has properties, with all that it requires among them."""
    properties = schema.get("properties")
    required = schema.get("required", [])
    if not properties or not isinstance(properties, dict) or not isinstance(required, list):
        return False
    return all(str(name) in properties for name in required)
