"""Works out from the references how each field of a JSON reply gets its value."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from learning.types.json_values import MAX_DEPTH, as_text

Path = tuple[str, ...]
"""The keys that lead to a value. Every item of a list has the key "[]"."""

_LIST_ITEM = "[]"
_EMPTY_VALUES: tuple[Any, ...] = (None, "", [], {})
_MIN_COPIED_SHARE = 0.6
_MAX_DISTINCT_SHARE = 0.5


class Leaf(NamedTuple):
    """An innermost value."""

    path: Path
    value: Any
    list_item: tuple[int, ...]
    """Its position in each list on its path."""

    @property
    def is_empty(self) -> bool:
        return self.value in _EMPTY_VALUES

    @property
    def json(self) -> str:
        return json.dumps(self.value)


def _leaves_by_field(
    value: Any, path: Path = (), list_item: tuple[int, ...] = ()
) -> Iterator[Leaf]:
    """Yield the innermost values, empty ones too. All items of a list share one path."""
    if not value or len(path) > MAX_DEPTH or not isinstance(value, dict | list):
        yield Leaf(path, value, list_item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves_by_field(item, (*path, key), list_item)
    else:
        for position, item in enumerate(value):
            yield from _leaves_by_field(item, (*path, _LIST_ITEM), (*list_item, position))


class Tag(NamedTuple):
    """What the words of a copied value are tagged as."""

    path: Path
    type_name: str
    kind: tuple[str, ...]
    """The choices beside it in a list's item, as "city" in {"type": "city", "text": "Leeds"}."""


class CopiedValue(NamedTuple):
    tag: Tag
    text: str


@dataclass(frozen=True)
class ParsedReply:
    """A reply's values, sorted by how each is checked."""

    copied: list[CopiedValue]
    choices: dict[Path, str]
    """For each other field, its values as one text. It says only "given" for free text."""
    strays: int
    """How many values have a place or a form that no reference has."""


@dataclass(frozen=True)
class Layout:
    """The fields that the references have."""

    copied_paths: frozenset[Path]
    """The fields whose values mostly occur in the input."""
    choice_paths: frozenset[Path]
    """Of the rest, those whose values repeat, as the names of classes do."""
    free_paths: frozenset[Path]
    empty_values: frozenset[tuple[Path, str]]
    """Each way in which a reference says that a field has no value, such as null."""
    required_keys: frozenset[Path]
    """The outermost keys that every reference has."""

    @classmethod
    def of(cls, queries: Sequence[str], references: Sequence[Any]) -> Self:
        """Return the layout of the references, each of which answers one of the queries."""
        values = defaultdict[Path, list[str]](list)
        times_copied = defaultdict[Path, int](int)
        empty_values = set()
        for query, reference in zip(queries, references, strict=True):
            for leaf in _leaves_by_field(reference):
                if leaf.is_empty:
                    empty_values.add((leaf.path, leaf.json))
                else:
                    values[leaf.path].append(leaf.json)
                    times_copied[leaf.path] += bool(find_all(as_text(leaf.value), query))

        copied_paths = set()
        choice_paths = set()
        for path, texts in values.items():
            if times_copied[path] >= _MIN_COPIED_SHARE * len(texts):
                copied_paths.add(path)
            elif len(set(texts)) <= _MAX_DISTINCT_SHARE * len(texts):
                choice_paths.add(path)

        keys = [_outermost_keys(reference) for reference in references]
        return cls(
            copied_paths=frozenset(copied_paths),
            choice_paths=frozenset(choice_paths),
            free_paths=frozenset(values.keys() - copied_paths - choice_paths),
            empty_values=frozenset(empty_values),
            required_keys=frozenset.intersection(*keys),
        )

    def parse(self, reply: Any) -> ParsedReply:
        """Sort the values of a JSON reply."""
        strays = len(self.required_keys - _outermost_keys(reply))
        leaves_by_item = defaultdict[object, list[Leaf]](list)
        for leaf in _leaves_by_field(reply):
            if leaf.is_empty:
                strays += (leaf.path, leaf.json) not in self.empty_values
            else:
                leaves_by_item[leaf.path[:-1], leaf.list_item].append(leaf)

        copied = []
        others = []
        for leaves in leaves_by_item.values():
            copied_leaves = [leaf for leaf in leaves if leaf.path in self.copied_paths]
            kind_leaves = []
            if copied_leaves and leaves[0].list_item:
                kind_leaves = [leaf for leaf in leaves if leaf.path in self.choice_paths]

            kind = tuple(sorted(leaf.json for leaf in kind_leaves))
            for leaf in leaves:
                if leaf.path in self.copied_paths:
                    tag = Tag(leaf.path, type(leaf.value).__name__, kind)
                    copied.append(CopiedValue(tag, as_text(leaf.value)))
                elif leaf not in kind_leaves:
                    others.append(leaf)

        chosen = defaultdict[Path, list[str]](list)
        for leaf in others:
            if leaf.path in self.choice_paths:
                chosen[leaf.path].append(leaf.json)
            elif leaf.path in self.free_paths:
                chosen[leaf.path] = ["given"]
            else:
                strays += 1

        choices = {path: ", ".join(sorted(texts)) for path, texts in chosen.items()}
        return ParsedReply(copied, choices, strays)


def _outermost_keys(value: Any) -> frozenset[Path]:
    if not isinstance(value, dict):
        return frozenset()
    return frozenset((key,) for key in value)


def find_all(text: str, query: str) -> list[re.Match[str]]:
    """Return the places where a text stands in the query, in any letter case.

    A text that begins or ends inside a word of Latin letters or digits does not count.
    """
    pattern = rf"(?<![a-z0-9]){re.escape(text)}(?![a-z0-9])"
    return list(re.finditer(pattern, query, re.IGNORECASE))
