"""Finds an end user's id in text that has no known form, such as a record that was refused."""

import re
from collections.abc import Collection
from typing import Any

from learning.formats.entries import RawRecord
from learning.formats.otlp import raw_as_json
from learning.types.json_values import dump_json
from learning.types.records import DELETED
from webapp.privacy.user_traces import json_spellings

# An id of letters alone, or of digits alone, must be longer before it can mean nothing else.
_MIN_DISTINCTIVE_MIXED = 6
_MIN_DISTINCTIVE_PLAIN = 12

# These keep `ada@example.org` from being found in `nada@example.org.uk`. In JSON, it may follow
# a written-out line break.
_WORD_START = r"(?:(?<=\\[nrt])|(?<![\w.@+-]))"
_WORD_END = r"(?![\w@-]|\.(?!(?:csv|tsv|jsonl?|txt|xlsx|parquet)\b)\w)"
_CELL_START = r"""(?:^|(?<=["',;|=\t\n]))"""
_CELL_END = r"""(?=$|["',;|\\\t\r\n])"""
# What stands between a field's name and its value in JSON, in OTLP's JSON and in Python's repr.
_BETWEEN = r"""[\w. -]{0,30}[\\"'](?:[\\"':,{\s]|id|value|stringValue|intValue){1,40}"""
_USER_FIELD = rf"(?i:user|customer|client|safety_identifier){_BETWEEN}"
_VALUE_END = r"""(?:\\?["']|\s*[,}])"""
_SESSION_FIELD = re.compile(
    r"""(?i:session|conversation|trace)[._ -]?(?i:id)?\\?["'](?:[\\"':,{\s]|value|stringValue)++"""
    r"""([^\\"',}]{1,200})"""
)


def _is_distinctive(user_id: str) -> bool:
    """Say whether the id means the user wherever it stands, unlike `42` or `ada`."""
    is_plain = user_id.isalpha() or user_id.isdecimal()
    return len(user_id) >= (_MIN_DISTINCTIVE_PLAIN if is_plain else _MIN_DISTINCTIVE_MIXED)


def _any_spelling(user_id: str) -> str:
    spellings = {user_id, user_id.replace("@", "%40"), *json_spellings(user_id)}
    flags = "i" if "@" in user_id else ""
    return f"(?{flags}:{'|'.join(map(re.escape, sorted(spellings)))})"


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")


def text_of_record(raw: RawRecord) -> str:
    """Return a stored record as text, which need not be valid JSON."""
    data = raw.data if raw.format == "json" else dump_json(raw_as_json(raw))
    return data.decode(errors="replace")


def names_session(text: str, sessions: Collection[str]) -> bool:
    """Say whether a record's text names one of these sessions or OpenTelemetry traces."""
    return any(value.strip() in sessions for value in _SESSION_FIELD.findall(text))


class Mentions:
    """Finds one user's ids.

    A distinctive id, such as an email address, counts anywhere. A short word counts as the whole
    value of any field, and a short number only as that of a field about a user.
    """

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = set(ids)
        anywhere = []
        as_value = []
        for user_id in ids:
            spelled = _any_spelling(user_id)
            if _is_distinctive(user_id):
                anywhere.append(f"{_WORD_START}{spelled}{_WORD_END}")
            elif user_id.isdecimal():
                as_value.append(f"{_USER_FIELD}{spelled}{_VALUE_END}")
            else:
                as_value.append(f"{_CELL_START}{spelled}{_CELL_END}")
        self._anywhere = _any_of(anywhere)
        self._in_record = _any_of(anywhere + as_value)
        self._any_spelling = _any_of([_any_spelling(user_id) for user_id in ids])

    def in_record(self, text: str) -> bool:
        """Say whether the text of a record or of a file names the user."""
        # Nearly all text fails the first search, which is much the faster.
        return bool(self._any_spelling.search(text) and self._in_record.search(text))

    def in_prose(self, text: str) -> bool:
        """Say whether a text that a person typed names the user."""
        return text in self.ids or bool(self._anywhere.search(text))

    def blank(self, value: Any) -> Any:
        """Return a text or a JSON value with `DELETED` in the place of each distinctive id."""
        if isinstance(value, dict):
            return {key: self.blank(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.blank(item) for item in value]
        if isinstance(value, str) and self._any_spelling.search(value):
            return self._anywhere.sub(DELETED, value)
        return value
