"""Tells which fields a JSON reply may have, by the schema, the prompt and production's reply."""

import re
from collections.abc import Iterator
from typing import Any

from learning.rewards.grounding.names import is_called_a_list, is_listed, is_mentioned, lists_names
from learning.rewards.grounding.recorded import Field, RecordedJson, Shape, shape_of
from learning.rewards.grounding.sources import Sources
from learning.rewards.meaning.words import quoted
from learning.types.json_values import MAX_DEPTH

_ASKS_FOR_BOOLEAN = re.compile(r"\b(true|false|bool|boolean|whether)\b", re.IGNORECASE)
_ASKS_FOR_MANY = re.compile(r"\b(lists?|arrays?|all|every)\b", re.IGNORECASE)
_ASKS_FOR_WHOLE = {
    Shape.OBJECT: re.compile(r"\bJSON object\b", re.IGNORECASE),
    Shape.LIST: re.compile(r"\bJSON (list|array)\b", re.IGNORECASE),
}


class Layout:
    """The keys and shapes that one task asks for."""

    def __init__(self, schema: dict[str, Any], recorded: RecordedJson, sources: Sources) -> None:
        self._recorded = recorded
        self._sources = sources
        self._declared: set[str] = set()
        self._has_free_keys = False
        for part in _objects_in(schema):
            properties = part.get("properties")
            if isinstance(properties, dict):
                self._declared.update(properties)
            elif part is not schema and part.get("type") == "object":
                self._has_free_keys = True

    def spells_out_keys(self, fields: list[Field]) -> bool:
        """Say whether the keys are set. If not, a reply with these fields may choose its own."""
        if self._declared or self._recorded.shapes or lists_names(self._sources.format_text):
            return True
        return any(self._is_named(key_of(field)) for field in fields)

    def key_fault(self, field: Field) -> str:
        """Name a key on the way to the field that nothing asks for, if there is one."""
        for depth, key in enumerate(field):
            if key is not None and not self._allows_key(field[:depth], key):
                return f"Nothing asks for the field {quoted(key)}."
        return ""

    def shape_fault(self, field: Field, value: Any) -> str:
        """Say how the value, or what holds it, has a shape that nothing asks for, if it does."""
        if self._is_declared(field):
            # The schema has been enforced, and outranks production.
            return ""

        shapes = [Shape.LIST if step is None else Shape.OBJECT for step in field]
        for depth, shape in enumerate([*shapes, shape_of(value)]):
            place = field[:depth]
            recorded = self._recorded.shapes.get(place, set())
            is_new = shape not in recorded and (recorded or shape == Shape.BOOLEAN)
            if is_new and not self._asks_for_shape(place, shape):
                subject = f"The field {quoted(key_of(place))}" if key_of(place) else "It"
                return f"{subject} has a shape that nothing asks for."
        return ""

    def is_established(self, field: Field) -> bool:
        """Say whether the schema or production's reply has the field."""
        return self._is_declared(field) or field in self._recorded.shapes

    def counts_each_item(self, field: Field) -> bool:
        """Say whether the field is in no list, or in one that the task calls for."""
        if None not in field or self._is_declared(field):
            return True

        holder = field[: field.index(None)]
        if Shape.LIST in self._recorded.shapes.get(holder, set()):
            return True
        if not self._recorded.shapes and _ASKS_FOR_MANY.search(self._sources.format_text):
            return True
        return self._asks_for_shape(holder, Shape.LIST)

    def _is_declared(self, field: Field) -> bool:
        return next((key for key in field if key is not None), None) in self._declared

    def _allows_key(self, parent: Field, key: str) -> bool:
        if key in self._declared or (*parent, key) in self._recorded.shapes or self._is_named(key):
            return True
        if self._has_free_keys and self._is_declared(parent):
            return True
        return self._is_keyed_by_input(parent) and self._sources.inputs.has_phrase(key)

    def _is_keyed_by_input(self, parent: Field) -> bool:
        """Say whether production's keys here are data, as in {"apples": 2, "pears": 3}."""
        keys = [field[-1] for field in self._recorded.shapes if field and field[:-1] == parent]
        return bool(keys) and all(
            key and self._sources.inputs.has_phrase(key) and not self._is_named(key) for key in keys
        )

    def _is_named(self, key: str) -> bool:
        """Look for the key in the prompt. In a text that holds data, not every word is a key."""
        sources = self._sources
        if not sources.has_long_instructions and is_mentioned(key, sources.instructions.text):
            return True
        return is_listed(key, sources.format_text)

    def _asks_for_shape(self, field: Field, shape: Shape) -> bool:
        text = self._sources.format_text
        if not field:
            return _ASKS_FOR_WHOLE[shape].search(text) is not None
        if shape == Shape.LIST:
            return is_called_a_list(key_of(field), text)
        if shape == Shape.BOOLEAN and is_listed(key_of(field), text):
            return not self._recorded.shapes or _ASKS_FOR_BOOLEAN.search(text) is not None
        return False


def key_of(field: Field) -> str:
    """Return the innermost name of a field."""
    names = [step for step in field if step is not None]
    return names[-1] if names else ""


def _objects_in(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield each object of a schema, which finds the properties behind any `$ref`."""
    if depth >= MAX_DEPTH:
        return
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _objects_in(child, depth + 1)
