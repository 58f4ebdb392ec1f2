"""Estimates the work of validating against a JSON schema, before any is done.

A definition that refers twice to the next, 40 times over, checks one value 2**40 times. The
validator has no timeout, and holds the interpreter's lock.
"""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from learning.types.json_size import values_by_level

MAX_CHECKS = 10_000
"""The most subschemas that a schema may apply to one value."""
_MAX_DEFINITIONS = 5_000
_HARMLESS_CHECKS = 1_000_000

_Schema = dict[str, Any]
_REFERENCES = ("$ref", "$dynamicRef")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
# The keywords whose subschemas check the value itself, and those that check the values in it.
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema")
_SAME_VALUE_BY_NAME = ("dependentSchemas", "dependencies")
_INNER_VALUES = ("items", "contains", "additionalProperties", "propertyNames", *_UNEVALUATED)


def cost_error(schema: _Schema) -> str | None:
    """Return why a schema is too costly whatever it validates, or None if it is not."""
    estimator = _estimator_for(schema)
    return estimator.error if estimator else None


def may_be_slow(schema: _Schema, value: Any) -> bool:
    """Assume the worst: that every branch is tried on every part of the value."""
    estimator = _estimator_for(schema)
    if estimator is None:
        return False
    counts = list(values_by_level(value))
    return sum(counts) * estimator.checks_per_value(depth=len(counts) - 1) > _HARMLESS_CHECKS


def _estimator_for(schema: _Schema) -> "_Estimator | None":
    """Return None for a schema that applies each of its parts to a value once at most."""
    text = json.dumps(schema)
    if any(f'"{keyword}"' in text for keyword in (*_REFERENCES, *_UNEVALUATED)):
        return _cached_estimator(text)
    return None


@lru_cache(64)
def _cached_estimator(schema_text: str) -> "_Estimator":
    return _Estimator(json.loads(schema_text))


class _Estimator:
    """Counts how often one schema's subschemas can be applied to a single value."""

    def __init__(self, root: _Schema) -> None:
        self._root = root
        self._objects = list(_objects_in(root))
        self._checks: dict[tuple[int, int], float] = {}
        self._anchors = {f"#{part['$anchor']}": part for part in self._objects if "$anchor" in part}
        # An inner `$id` changes what the references below it mean.
        self._follows_all = not any("$id" in part for part in self._objects if part is not root)
        self.error = self._find_error()

    def checks_per_value(self, depth: int) -> float:
        """Return the most checks of any value in JSON that is nested `depth` levels deep."""
        with suppress(RecursionError):
            if self._follows_all:
                return self._count(self._root, depth)
        return math.inf

    def _find_error(self) -> str | None:
        targets = {id(target) for part in self._objects for target in self._targets(part)}
        if len(targets) > _MAX_DEFINITIONS:
            return f"it refers to more than {_MAX_DEFINITIONS:,} definitions"
        try:
            most_checks = max(self._count(part, depth=0) for part in self._objects)
        except RecursionError:
            return "its references go round in a circle, or form too long a chain"
        if most_checks > MAX_CHECKS:
            return f"its references would check one value more than {MAX_CHECKS:,} times"
        return None

    def _count(self, schema: _Schema, depth: int) -> float:
        key = (id(schema), depth)
        if key in self._checks:
            return self._checks[key]

        same_value = [
            *self._targets(schema),
            *_subschemas(schema, *_SAME_VALUE),
            *_named_subschemas(schema, *_SAME_VALUE_BY_NAME),
        ]
        checks = 1 + sum(self._count(part, depth) for part in same_value)
        if depth:
            checks += self._count_inside(schema, depth - 1)
        if any(keyword in schema for keyword in _UNEVALUATED):
            # To find what was left unevaluated, the validator applies the rest again.
            checks *= 2
        self._checks[key] = checks
        return checks

    def _count_inside(self, schema: _Schema, depth: int) -> float:
        shared = _subschemas(schema, *_INNER_VALUES)
        shared += _named_subschemas(schema, "patternProperties")
        # An inner value has one name or position, so only one of these applies to it.
        exclusive = _named_subschemas(schema, "properties") + _subschemas(schema, "prefixItems")
        costliest = max((self._count(part, depth) for part in exclusive), default=0)
        return costliest + sum(self._count(part, depth) for part in shared)

    def _targets(self, schema: _Schema) -> list[_Schema]:
        """Return what a schema refers to, and note any reference that cannot be followed."""
        reference = schema.get("$ref")
        target = self._resolve(reference) if isinstance(reference, str) else True
        if target is None or "$dynamicRef" in schema:
            self._follows_all = False
        return [target] if isinstance(target, dict) else []

    def _resolve(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return self._anchors.get(reference)

        target: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target[int(name) if isinstance(target, list) else name]
        except (LookupError, TypeError, ValueError):
            return None
        return target


def _objects_in(root: _Schema) -> Iterator[_Schema]:
    """Yield every object in a schema, since a reference can point at any."""
    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)


def _subschemas(schema: _Schema, *keywords: str) -> list[_Schema]:
    """Return the subschemas of keywords that each take one, or a list of them."""
    found: list[Any] = []
    for keyword in keywords:
        value = schema.get(keyword)
        found += value if isinstance(value, list) else [value]
    return [part for part in found if isinstance(part, dict)]


def _named_subschemas(schema: _Schema, *keywords: str) -> list[_Schema]:
    """Return the subschemas of keywords that each take an object of them."""
    found: list[Any] = []
    for keyword in keywords:
        if isinstance(schema.get(keyword), dict):
            found += schema[keyword].values()
    return [part for part in found if isinstance(part, dict)]
