"""Reads production's JSON reply for the shape of its fields, and for which of them are copied.

Production may be wrong, so its values are never compared with a reply's.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, TypeAlias

from learning.rewards.grounding.names import is_listed
from learning.rewards.grounding.prose import word_support
from learning.rewards.grounding.sources import Sources
from learning.rewards.grounding.values import is_sentence, may_be_worked_out, occurs_in
from learning.rewards.leaves import leaves_of
from learning.rewards.meaning.fields import Path
from learning.rewards.meaning.json_replies import is_json, parse_json_reply
from learning.rewards.score import PASS_MARK
from learning.types.json_values import MAX_DEPTH, as_text

Field: TypeAlias = tuple[str | None, ...]
"""A path with None for each position in a list, so that a list's items share one field."""


class Shape(Enum):
    """What a field holds."""

    OBJECT = auto()
    LIST = auto()
    BOOLEAN = auto()
    TEXT_OR_NUMBER = auto()


class Origin(Enum):
    """Where production took a field's value from."""

    INPUT = auto()
    CHOICE = auto()
    """It is a boolean, or an option that the prompt lists."""
    UNKNOWN = auto()
    """It may be a class, a computed value or an invention. Nothing tells these apart."""


class RecordedJson:
    """Production's reply. It has no fields where that is not known, or is not JSON."""

    def __init__(self, content: str, sources: Sources) -> None:
        self._sources = sources
        self.is_fenced = content.startswith("```")
        self.shapes: dict[Field, set[Shape]] = {}
        """The shapes of each field. One that is only ever null has none."""
        self.values = defaultdict[Field, list[Any]](list)
        if not is_json(content.strip()):
            return

        reply, _ = parse_json_reply(content)
        for field, value in _nodes_of(reply):
            shapes = self.shapes.setdefault(field, set())
            if value is not None:
                shapes.add(shape_of(value))
        for path, value in leaves_of(reply):
            self.values[field_of(path)].append(value)

    @property
    def value_count(self) -> int:
        return sum(len(values) for values in self.values.values())

    def draws_on_the_input(self) -> bool:
        """Say whether any field is taken from the input."""
        return any(self.origin_of(field) == Origin.INPUT for field in self.values)

    def origin_of(self, field: Field) -> Origin:
        """Return the origin of at least half of a field's values."""
        origins = [self._origin_of_value(value) for value in self.values[field]]
        for origin in (Origin.INPUT, Origin.CHOICE):
            if 2 * origins.count(origin) >= len(origins):
                return origin
        return Origin.UNKNOWN

    def _origin_of_value(self, value: Any) -> Origin:
        sources = self._sources
        if isinstance(value, bool):
            return Origin.CHOICE

        text = as_text(value)
        if is_listed(text, sources.instructions.text) and not occurs_in(value, sources.inputs):
            return Origin.CHOICE
        if occurs_in(value, sources.inputs) or may_be_worked_out(value, sources.inputs):
            return Origin.INPUT
        if sources.has_long_instructions and occurs_in(value, sources.instructions):
            return Origin.INPUT
        if is_sentence(text) and word_support(text, sources.inputs) >= PASS_MARK:
            return Origin.INPUT
        return Origin.UNKNOWN


def field_of(path: Path) -> Field:
    """Return the field that a path leads to."""
    return tuple(step if isinstance(step, str) else None for step in path)


def shape_of(value: Any) -> Shape:
    """Return the shape of a JSON value that is not null."""
    if isinstance(value, dict):
        return Shape.OBJECT
    if isinstance(value, list):
        return Shape.LIST
    return Shape.BOOLEAN if isinstance(value, bool) else Shape.TEXT_OR_NUMBER


def _nodes_of(value: Any, field: Field = ()) -> Iterator[tuple[Field, Any]]:
    """Yield the value and all that it holds, nulls and empty lists too."""
    yield field, value
    if len(field) >= MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _nodes_of(child, (*field, key))
    elif isinstance(value, list):
        for child in value:
            yield from _nodes_of(child, (*field, None))
