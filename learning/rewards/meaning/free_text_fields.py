"""Decides which strings in a tool call or a JSON reply are free text. All others are exact."""

import re
from typing import Any

from learning.rewards.meaning.fields import Path
from learning.rewards.meaning.words import words_in

_COMMENTARY = re.compile(r"(thought|reason|explanation|rationale)s?|thinking|reasoning|summary")
_OTHER_FREE_TEXT = re.compile(
    r"(note|comment|message|description|question|instruction|detail|keyword|prompt)s?"
    r"|q|query|queries|search|text|body|content|subject|feedback"
)
_FEWEST_WORDS_IN_SENTENCE = 6
_CODE = re.compile(
    r"[=<>{}\\|`]|\w\(|\w:[^\s\d]|\s--?[a-z]"
    r"|(?i:^\s*(select\b.*\bfrom|insert into|delete from|drop table)\b)",
    re.DOTALL,
)
_ONE_PLAIN_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# "$ref" is among them because pydantic writes an enum as a reference to its definition.
_RESTRICTING_KEYWORDS = ("enum", "const", "format", "pattern", "$ref")


def is_free_text_argument(schema: Any, path: Path, text: str) -> bool:
    """Say whether a tool's argument may be reworded.

    The tool's schema decides where it restricts the value, and otherwise its name and shape do.
    """
    if _is_restricted(schema, path):
        return False

    is_one_word = len(text.split()) == 1
    if is_one_word and not _ONE_PLAIN_WORD.fullmatch(text.strip()):
        # It has digits or signs, as an id does.
        return False

    name = _last_word(path)
    if _COMMENTARY.fullmatch(name):
        return True
    # A "query" may be SQL, in which one changed character matters.
    if _CODE.search(text):
        return False

    is_sentence = _is_long(text) and text.rstrip().endswith((".", "!", "?"))
    return is_sentence or bool(_OTHER_FREE_TEXT.fullmatch(name))


def is_free_text_field(schema: Any, path: Path, text: str) -> bool:
    """Say whether a field of a JSON reply may be reworded.

    Such a reply is data for a program, so only the model's own commentary may be.
    """
    is_commentary = bool(_COMMENTARY.fullmatch(_last_word(path)))
    return is_commentary and _is_long(text) and not _is_restricted(schema, path)


def _is_long(text: str) -> bool:
    return len(text.split()) >= _FEWEST_WORDS_IN_SENTENCE


def _last_word(path: Path) -> str:
    """Return the word that says what a field is: "search_query" is a query, "query_id" an id."""
    name = " ".join(step for step in path if isinstance(step, str))
    words = words_in(_CAMEL_HUMP.sub(" ", name))
    return words[-1] if words else ""


def _is_restricted(schema: Any, path: Path) -> bool:
    """Return whether a JSON schema gives the value at `path` fixed choices or a fixed form."""
    if not isinstance(schema, dict):
        return False

    for keyword in ("anyOf", "oneOf", "allOf"):
        options = schema.get(keyword)
        if isinstance(options, list) and any(_is_restricted(option, path) for option in options):
            return True

    if not path:
        return any(keyword in schema for keyword in _RESTRICTING_KEYWORDS)

    step = path[0]
    rest = path[1:]
    if isinstance(step, int):
        return _is_restricted(schema.get("items"), rest)

    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return False
    return _is_restricted(properties.get(step), rest)
