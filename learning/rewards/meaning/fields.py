"""Sets two JSON values side by side, field by field."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from learning.rewards.meaning.words import shortened
from learning.types.json_values import MAX_DEPTH

Path: TypeAlias = tuple[str | int, ...]
TextTest: TypeAlias = Callable[[str, str], bool]
"""Takes the expected and the given text of a free-text field, and says whether they agree."""

_ABSENT = object()
_DIFFERENCES_NAMED = 2


@dataclass(frozen=True)
class Field:
    """One value of the reference, and what the reply has in its place."""

    path: Path
    expected: Any
    given: Any
    is_free_text: bool = False

    def is_right(self, texts_agree: TextTest) -> bool:
        """Say whether the reply's value is the expected one, or free text that agrees with it."""
        if self.is_free_text:
            return texts_agree(self.expected, self.given)

        # Python holds that True equals 1, and JSON does not.
        same_type = isinstance(self.expected, bool) == isinstance(self.given, bool)
        return same_type and bool(self.expected == self.given)

    @property
    def difference(self) -> str:
        """Say in words how a wrong field differs."""
        name = _path_name(self.path)
        if self.given is _ABSENT:
            return f"{name} is missing"
        if self.expected is _ABSENT:
            return f"{name} is extra"

        expected = _describe(self.expected)
        given = _describe(self.given)
        return f"{name} should be {expected}, not {given}"


def pair_fields(
    expected: Any, given: Any, is_free_text: Callable[[Path, str], bool], path: Path = ()
) -> Iterator[Field]:
    """Yield each innermost value of the reference, and each extra one of the reply.

    Keys may come in any order. A list's items are paired by position, since their order can
    matter, as with the legs of a journey.
    """
    expected_children = _children(expected)
    given_children = _children(given)
    keys = list(expected_children | given_children)
    can_descend = type(given) is type(expected) or given is _ABSENT

    if can_descend and keys and len(path) < MAX_DEPTH:
        for key in keys:
            yield from pair_fields(
                expected=expected_children.get(key, _ABSENT),
                given=given_children.get(key, _ABSENT),
                is_free_text=is_free_text,
                path=(*path, key),
            )
    elif isinstance(expected, str) and isinstance(given, str) and expected != given:
        yield Field(path, expected, given, is_free_text(path, expected))
    else:
        yield Field(path, expected, given)


def differences_in(fields: Sequence[Field], texts_agree: TextTest) -> list[str]:
    """Describe each field that is wrong."""
    return [field.difference for field in fields if not field.is_right(texts_agree)]


def share_right(fields: Sequence[Field], texts_agree: TextTest) -> float:
    """Return the share of the fields that are right."""
    right_fields = [field for field in fields if field.is_right(texts_agree)]
    return len(right_fields) / len(fields)


def summarise(differences: Sequence[str]) -> str:
    """Name the first two differences, and count the others."""
    parts = list(differences[:_DIFFERENCES_NAMED])
    unnamed = len(differences) - len(parts)
    if unnamed:
        parts.append(f"and {unnamed} more")
    return "; ".join(parts) + "."


def _path_name(path: Path) -> str:
    """Write a path as code would, such as "legs[1].to"."""
    name = ""
    for step in path:
        if isinstance(step, int):
            name += f"[{step}]"
        else:
            name += f".{step}"
    return shortened(name.removeprefix(".")) or "the whole value"


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _describe(value: Any) -> str:
    if _children(value):
        return "a list" if isinstance(value, list) else "an object"
    return shortened(json.dumps(value, ensure_ascii=False))
