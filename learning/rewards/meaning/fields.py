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


@dataclass(frozen=True)
class Field:
    """One value of the reference, and what the reply has in its place."""

    path: Path
    expected: Any
    given: Any
    is_free_text: bool = False

    def is_right(self, texts_agree: TextTest) -> bool:
        if self.is_free_text:
            return texts_agree(self.expected, self.given)
        # Python holds that True equals 1, and JSON does not.
        same_type = isinstance(self.expected, bool) == isinstance(self.given, bool)
        return same_type and bool(self.expected == self.given)

    @property
    def difference(self) -> str:
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path]
        name = shortened("".join(steps).removeprefix(".")) or "the whole value"
        if self.given is _ABSENT:
            return f"{name} is missing"
        if self.expected is _ABSENT:
            return f"{name} is extra"
        return f"{name} should be {_shown(self.expected)}, not {_shown(self.given)}"


def pair_fields(
    expected: Any, given: Any, is_free_text: Callable[[Path, str], bool], path: Path = ()
) -> Iterator[Field]:
    """Yield each innermost value of the reference, and each extra one of the reply.

    Keys may come in any order. A list's items are paired by position, since their order can
    matter, as with the legs of a journey.
    """
    wanted = _children(expected)
    found = _children(given)
    can_descend = type(given) is type(expected) or given is _ABSENT
    if can_descend and (wanted or found) and len(path) < MAX_DEPTH:
        for key in wanted | found:
            yield from pair_fields(
                wanted.get(key, _ABSENT), found.get(key, _ABSENT), is_free_text, (*path, key)
            )
    else:
        is_reworded = isinstance(expected, str) and isinstance(given, str) and expected != given
        yield Field(path, expected, given, is_reworded and is_free_text(path, expected))


def differences_in(fields: Sequence[Field], texts_agree: TextTest) -> list[str]:
    return [field.difference for field in fields if not field.is_right(texts_agree)]


def share_right(fields: Sequence[Field], texts_agree: TextTest) -> float:
    return sum(field.is_right(texts_agree) for field in fields) / len(fields)


def summarise(differences: Sequence[str]) -> str:
    """Name the first two differences, and count the others."""
    others = [f"and {len(differences) - 2} more"] if len(differences) > 2 else []
    return "; ".join([*differences[:2], *others]) + "."


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _shown(value: Any) -> str:
    if _children(value):
        return "a list" if isinstance(value, list) else "an object"
    return shortened(json.dumps(value, ensure_ascii=False))
