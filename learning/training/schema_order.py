"""Writes a JSON reference as a server that enforces its schema would have to write it."""

import json
from dataclasses import replace
from typing import Any

from learning.types import Reply


def in_schema_order(reply: Reply, schema: dict[str, Any] | None) -> Reply:
    """Grammars allow keys only in the schema's order, so teaching another order would mislead."""
    if schema is None or reply.calls:
        return reply
    try:
        value = json.loads(reply.content)
        ordered = json.dumps(_ordered(value, schema, schema), ensure_ascii=False)
    except (ValueError, RecursionError):
        return reply
    unchanged = ordered == json.dumps(value, ensure_ascii=False)
    return reply if unchanged else replace(reply, content=ordered)


def _ordered(value: Any, schema: Any, root: dict[str, Any]) -> Any:
    schema = _resolved(schema, root)
    if isinstance(value, list):
        return [_ordered(item, schema.get("items"), root) for item in value]
    if isinstance(value, dict) and isinstance(properties := schema.get("properties"), dict):
        names = [name for name in properties if name in value]
        return {name: _ordered(value[name], properties[name], root) for name in names} | {
            name: item for name, item in value.items() if name not in properties
        }
    return value


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Follow a local reference, or the one choice beside null, as pydantic's schemas have them."""
    if not isinstance(schema, dict):
        return {}
    if str(schema.get("$ref")).startswith("#"):
        target: Any = root
        for name in schema["$ref"].split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        return _resolved(target, root)
    options = schema.get("anyOf")
    choices = (
        [own for own in options if own != {"type": "null"}] if isinstance(options, list) else []
    )
    return _resolved(choices[0], root) if len(choices) == 1 else schema
