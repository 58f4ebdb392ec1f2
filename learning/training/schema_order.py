"""Writes a JSON reference as a server that enforces its schema would have to write it."""

import json
from dataclasses import replace
from typing import Any

from learning.types import Reply


def in_schema_order(reply: Reply, schema: dict[str, Any] | None) -> Reply:
    """Return the reply with its JSON's keys in the schema's order.

    A server's grammar allows only that order, so training on another would mislead the model.
    """
    if schema is None or reply.calls:
        return reply

    try:
        value = json.loads(reply.content)
        ordered = json.dumps(_ordered(value, schema, root=schema), ensure_ascii=False)
    except (ValueError, RecursionError):
        return reply

    # A reply whose order is right keeps its own spacing.
    if ordered == json.dumps(value, ensure_ascii=False):
        return reply
    return replace(reply, content=ordered)


def _ordered(value: Any, schema: Any, root: dict[str, Any]) -> Any:
    """Order the keys at every depth. `root` is the whole schema, which references point into."""
    schema = _resolved(schema, root)
    if isinstance(value, list):
        return [_ordered(item, schema.get("items"), root) for item in value]

    properties = schema.get("properties")
    if not isinstance(value, dict) or not isinstance(properties, dict):
        return value

    ordered = {}
    for name, property_schema in properties.items():
        if name in value:
            ordered[name] = _ordered(value[name], property_schema, root)
    # Keys that the schema does not name come last.
    for name, item in value.items():
        ordered.setdefault(name, item)
    return ordered


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Follow a local reference, or the one choice beside null, as pydantic's schemas have them."""
    if not isinstance(schema, dict):
        return {}

    pointer = schema.get("$ref")
    if isinstance(pointer, str) and pointer.startswith("#"):
        return _resolved(_follow_pointer(pointer, root), root)

    options = schema.get("anyOf")
    if isinstance(options, list):
        not_null = [option for option in options if option != {"type": "null"}]
        if len(not_null) == 1:
            return _resolved(not_null[0], root)
    return schema


def _follow_pointer(pointer: str, root: dict[str, Any]) -> Any:
    """Return the part of the schema at a pointer such as "#/$defs/Address", or None."""
    target: Any = root
    for name in pointer.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(name)
    return target
